from collections import Counter

import pytest


@pytest.mark.slow
def test_one_arrival_settles_every_eta_of_its_trip(consume):
    run = consume("arrival_times", "--trips 6000")
    arrivals = {event["trip"]: event["actual_minutes"] for event in run.inputs if "trip" in event}
    settled = Counter((outcome["id"], outcome["y"]) for outcome in run.events("outcomes"))
    assert settled == dict.fromkeys(arrivals.items(), 3) and len(arrivals) == 6000
    assert run.summary["levels"][0]["error_rate"] == pytest.approx(0.1, abs=0.01)
    assert (run.summary["rejected"], run.fired, run.summary["stride_hint"]) == (0, [], None)


@pytest.mark.long
def test_roadworks_alert_for_their_city_alone(consume):
    run = consume("arrival_times", "--trips 6000 --fault roadworks")
    assert {alert["key"] for alert in run.fired} == {"Lisbon"}
    assert "scores_larger" in run.summary["alerts_by_kind"]


@pytest.mark.slow
def test_labels_with_wrong_ids_raise_an_alert(consume):
    run = consume("arrival_times", "--trips 6000 --fault wrong-ids")
    assert {alert["kind"] for alert in run.fired} == {"labels_unmatched", "monitoring_gap"}
    assert run.summary["labelled"] == 3 * 4500
