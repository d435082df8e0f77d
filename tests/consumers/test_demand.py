import pytest


@pytest.mark.long
def test_nightly_batches_settle_every_horizon_without_alarm(consume):
    run = consume("demand", "--days 250 --stores 2")
    summary = run.summary
    assert [key["key"] for key in summary["keys"]] == [f"s0{n}|{h}" for n in (0, 1) for h in (12, 24, 6)]
    assert summary["labelled"] == summary["predictions"] > 35_000
    assert summary["levels"][0]["error_rate"] == pytest.approx(0.1, abs=0.01)
    assert (summary["rejected"], run.fired, summary["stride_hint"]) == (0, [], None)


@pytest.mark.slow
def test_without_a_stride_the_overlap_is_found_and_allowed_for(consume):
    run = consume("demand", "--days 250 --stores 1", "monitor.stride=1")
    hint, severities = run.summary["stride_hint"], [alert["severity"] for alert in run.fired]
    assert (hint["key"], hint["keys"]) == ("s00|24", 3)
    assert hint["stride"] == pytest.approx(24, abs=6)
    assert severities.count("critical") <= 1.8 and severities.count("warning") <= 5.4  # 1 and 3 in 10,000


@pytest.mark.long
def test_doubled_noise_alerts_for_that_store_alone(consume):
    run = consume("demand", "--days 300 --stores 2 --fault noise --fault-at 0.6")
    assert {alert["key"].split("|")[0] for alert in run.fired} == {"s00"}
    assert min(alert["seq"] for alert in run.fired) > 24 * 179
