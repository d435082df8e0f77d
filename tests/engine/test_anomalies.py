"""Flags at a stated rate of false alarms, without labels."""

import json

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import AnomalyCalibrator
from streamcp.cli import main
from streamcp.engine import Engine, Settings
from streamcp.errors import Refused
from tests.engine.driving import MODELS, Pipeline

ANOMALY = {"task": "anomaly"}


def flags(scores, **options):
    calibrator, found = AnomalyCalibrator(0.01, **options), []
    for score in scores.tolist():
        found.append(calibrator.judge(score))
        calibrator.learn(found[-1])
    return np.array([flag.flagged for flag in found])


@pytest.mark.parametrize("draw", ["standard_normal", "standard_cauchy", "poisson"])
def test_normal_events_are_flagged_at_epsilon(draw):
    assert flags(getattr(default_rng(0), draw)(size=30_000)).mean() == pytest.approx(0.01, abs=0.002)


def test_anomalies_do_not_hide_each_other():
    rng = default_rng(0)
    is_anomaly = (rng.random(12_000) < 0.07) & (np.arange(12_000) > 1500)
    scores = rng.normal(size=12_000) + 5 * is_anomaly
    assert flags(scores)[is_anomaly].mean() > 0.95
    assert flags(scores, calibration="window")[is_anomaly].mean() < 0.25
    assert flags(scores)[~is_anomaly].mean() < 0.02


@pytest.mark.parametrize("shift", [1, 20])
def test_a_lasting_change_becomes_normal(shift):
    assert flags(default_rng(0).normal(size=8000) + shift * (np.arange(8000) > 2000))[4500:].mean() < 0.015


def test_a_detector_flags_and_alerts_through_a_restart():
    pipeline = Pipeline(
        model=ANOMALY | {"kind": f"{MODELS}:detector"}, conformal={"epsilon": 0.05, "window": 100}
    )
    for at, (a, b) in enumerate(default_rng(0).normal(size=(1300, 2)).tolist()):
        pipeline.send({"a": a + 30 * (400 <= at < 440), "b": b, "y": "kept out of the features"})
        if at == 430:
            pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    assert list(pipeline.predictions[0]) == [
        "id",
        "key",
        "seq",
        "time",
        "score",
        "p_value",
        "flagged",
        "warming_up",
    ]
    assert all(event["flagged"] for event in pipeline.predictions[400:440])
    assert [alert["status"] for alert in pipeline.alerts_of("many_anomalies")] == ["firing", "resolved"]
    assert not pipeline.outcomes + pipeline.rejected + pipeline.alerts_of("monitoring_gap")


def test_a_served_score_is_replayed_without_a_target(tmp_path):
    (tmp_path / "log.csv").write_text("\n".join(["s", *map(str, default_rng(0).normal(size=3000).tolist())]))
    words = f"--task anomaly --prediction s --epsilon 0.05 --fail-on warning --out {tmp_path / 'out'}"
    assert main(["replay", str(tmp_path / "log.csv"), *words.split()]) == 0
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["verdict"], summary["levels"][0]["error_rate"]) == ("kept", pytest.approx(0.05, abs=0.01))


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({}, "needs scores"),
        ({"fields": {"prediction": "s"}, "conformal": {"epsilon": [0.1, 0.01]}}, "one conformal.epsilon"),
        ({"fields": {"prediction": "s", "lags": [1]}}, "fields.lags does not apply"),
        ({"fields": {"prediction": "s"}, "labels": {"mode": "joined"}}, "labels.mode does not apply"),
    ],
)
def test_settings_that_cannot_work_are_refused(tables, said):
    with pytest.raises(Refused, match=said):
        Settings.from_dict({"model": ANOMALY, **tables})
