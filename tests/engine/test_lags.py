"""Lags that go by time."""

from random import Random

import pytest

from streamcp.engine import Engine
from streamcp.engine.lags import MOST_KEPT, History
from tests.engine.driving import MODELS, Pipeline, joined

START, HOUR = 1_700_000_000, 3600
FIELDS, ECHO = {"time": "at", "lags": ["24h"]}, {"kind": f"{MODELS}:Echo"}


def lags_of(hours, late=0, shift=lambda hour: 0, restores=False):
    """What each hour's example is given, where an hour's label is its number."""
    pipeline = joined(FIELDS, model=ECHO)
    for at, hour in enumerate(hours):
        pipeline.send({"id": hour, "at": START + HOUR * hour + shift(hour)})
        if at >= late:
            pipeline.send({"id": hours[at - late], "y": hours[at - late]})
        if restores and at % 7 == 0:
            pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    return {int(event["id"]): event["prediction"] for event in pipeline.predictions}


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize("late", [0, 5])
def test_a_gap_costs_only_the_lags_that_fall_in_it(late, restores):
    hours = [hour for hour in range(1, 120) if hour not in (40, 41, 42)]
    nearest = {40: 39, 41: 39, 42: 43}
    assert lags_of(hours, late, restores=restores) == {
        hour: max(nearest.get(hour - 24, hour - 24), 0) for hour in hours
    }


def test_times_need_not_be_exact():
    given = lags_of(range(1, 100), shift=lambda hour: Random(hour).randrange(-600, 600))
    assert all(given[hour] == hour - 24 for hour in range(26, 100))


def test_a_label_that_has_not_come_gives_way_to_the_latest_that_has():
    given = lags_of(range(1, 100), late=30)
    assert all(given[hour] == hour - 31 for hour in range(32, 100))


@pytest.mark.parametrize("years", [30, -30])
def test_wrong_clocks_cost_no_history(years):
    given = lags_of(range(1, 100), shift=lambda hour: years * 365 * 24 * HOUR * (50 <= hour < 53))
    assert all(given[hour] == hour - 24 for hour in range(53, 74))


def test_inline_labels_and_both_kinds_of_lag():
    pipeline = Pipeline(FIELDS | {"lags": [3, "24h"]}, model=ECHO)
    pipeline.send(*({"at": START + 12 * HOUR * n, "y": n} for n in range(6)), {"y": 6})
    assert [event["prediction"] for event in pipeline.predictions] == [0, 0, 0, 1, 102, 203, 300]


def test_a_busy_key_keeps_a_bounded_history():
    history = History()
    for n in range(60_000):
        history.add(n / 30, n, 1000.0)
    assert len(history.times) <= MOST_KEPT + 20 and abs(history.nearest(1500.0) - 45_000) <= 2
