import csv
import gzip

import pytest

from tests.support.data import data_file


@pytest.mark.parametrize("late", [[], ["--delay", "100"]])
@pytest.mark.slow
def test_bike_demand(replay, late):
    ignore = "instant,dteday,casual,registered"
    summary = replay(data_file("bike_hour.csv.gz"), "--target", "cnt", "--ignore", ignore, *late).summary
    assert (summary["records"], summary["labelled"], summary["rejected"]) == (17_379, 17_379, 0)
    assert summary["levels"][0]["error_rate"] == pytest.approx(0.1, abs=0.005)


def electricity_error_rate(replay, *options):
    run = replay(data_file("elec2.csv.gz"), "--target", "class", "--task", "classification", *options)
    assert run.summary["labelled"] == 45_312
    return run.summary["levels"][0]["error_rate"]


@pytest.mark.slow
def test_electricity_classes_where_sets_may_be_empty(replay):
    rate = electricity_error_rate(replay, "--set", "conformal.allow_empty=true")
    assert rate == pytest.approx(0.1, abs=0.005)


@pytest.mark.slow
def test_electricity_classes_by_default(replay):
    """At 0.1 the rate would be lower, as the likeliest class alone is right more often than nine times in ten."""
    assert electricity_error_rate(replay, "--epsilon", "0.05") == pytest.approx(0.05, abs=0.005)


@pytest.mark.slow
def test_taxi_fares_by_borough_with_labels_at_drop_off(replay):
    log = data_file("taxis.csv.gz")
    options = (
        "--target fare --ignore tip,total --key pickup_borough --time pickup --label-time dropoff --sort"
    )
    run = replay(log, *options.split())
    with gzip.open(log, "rt") as file:
        trips = list(csv.DictReader(file))
    for channel, time in ("predictions", "pickup"), ("outcomes", "dropoff"):
        assert [trips[int(event["id"])][time] for event in run.events(channel)] == sorted(
            t[time] for t in trips
        )
    assert {key["key"] for key in run.summary["keys"]} == {trip["pickup_borough"] or None for trip in trips}
    assert run.summary["levels"][0]["error_rate"] == pytest.approx(0.1, abs=0.01)
