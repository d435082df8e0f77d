import math

import pytest


@pytest.mark.slow
def test_silence_means_honest_and_each_class_keeps_its_error_rate(consume):
    run = consume("fraud", "--payments 50000 --per-day 500")
    outcomes = run.events("outcomes")
    assert [outcome["seq"] for outcome in outcomes] == list(range(len(outcomes)))
    reported = {event["payment"] for event in run.inputs if "payment" in event}
    assert all((outcome["y"] == "fraud") == (outcome["id"] in reported) for outcome in outcomes)
    cold = {event["id"] for event in run.events("predictions") if event["warming_up"]}
    for name in ("honest", "fraud"):
        misses = [bool(o["missed"]) for o in outcomes if o["y"] == name and o["id"] not in cold]
        assert len(misses) > 150
        assert sum(misses) / len(misses) == pytest.approx(0.05, abs=3 * math.sqrt(0.05 * 0.95 / len(misses)))
    honest = sum(outcome["y"] == "honest" for outcome in outcomes)
    assert run.summary["counters"]["defaulted"] == honest
    assert f"{honest:,} predictions got labels.default" in run.said
    assert (run.summary["rejected"], run.fired) == (0, [])


@pytest.mark.long
def test_evasion_alerts_for_the_fraud_class(consume):
    run = consume("fraud", "--payments 50000 --per-day 500 --fault evasion --fault-at 0.6")
    assert {alert["category"] for alert in run.fired} == {"fraud"}
    assert "under_coverage" in run.summary["alerts_by_kind"]
    assert min(alert["seq"] for alert in run.fired) > 30_000


@pytest.mark.slow
def test_deciding_by_cost_beats_any_constant_decision(consume):
    run = consume("fraud", "--payments 15000 --per-day 500")
    scores = {event["payment_id"]: event["score"] for event in run.inputs if "score" in event}
    events = run.events("predictions")
    chances = {event["id"]: event["probabilities"]["fraud"] for event in events}
    flagged = {event["id"] for event in events if event["decision"] == "fraud"}
    assert flagged == {id for id, chance in chances.items() if chance >= 0.05}
    first = list(chances)[:50]  # before any label, the model is taken at its word
    assert [chances[id] for id in first] == pytest.approx([scores[id] for id in first], abs=2e-4)
    decisions = run.summary["binary"]["decisions"]
    assert decisions["mean_cost"] < decisions["prior_cost"]
