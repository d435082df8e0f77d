import csv
from random import Random

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.stats import norm

from streamcp import Outcome, ValidityMonitor
from streamcp.monitors.detectors import inputs
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.sample import Sample
from streamcp.monitors.explain.two_samples import total_variation
from tests.engine.driving import Pipeline
from tests.support.data import data_file

NAMES = [f"f{number}" for number in range(20)]
QUIET = 1000


def first_alert(seed, shift=0.0, noise=1.0, effect=0.0):
    """The first alert after feature 7 shifts, or the noise grows. `effect` is the shift's on the label."""
    rng, monitor = default_rng(seed), ValidityMonitor(seed=seed, learning_events=0)
    later = np.arange(2 * QUIET) >= QUIET
    features = rng.normal(size=(2 * QUIET, 20))
    features[:, 7] += shift * later
    residuals = rng.normal(size=2 * QUIET) * np.where(later, noise, 1) + effect * later
    for seq, (row, residual) in enumerate(zip(features.tolist(), residuals.tolist(), strict=True)):
        outcome = Outcome(
            seq, residual, abs(residual), missed=(0.1,) * (abs(residual) > 1.645), residual=residual
        )
        alerts = monitor.update_inputs(dict(zip(NAMES, row, strict=True))) + monitor.update(outcome)
        if alerts and seq >= QUIET:
            return alerts[0]
    raise AssertionError("no alert")


@pytest.mark.long
def test_the_feature_that_shifts_comes_first():
    alerts = [first_alert(seed, shift=1) for seed in range(200)]
    first = [alert for alert in alerts if [f.name for f in alert.explanation.features[:1]] == ["f7"]]
    assert len(first) >= 190
    assert all("f7" in alert.message for alert in first)
    assert np.median([abs(alert.since_seq - QUIET) for alert in alerts]) <= 5


def test_an_alert_on_the_labels_names_that_feature_too():
    alerts = [first_alert(seed, shift=1, effect=1) for seed in range(30)]
    named = [a.explanation.features[0].name for a in alerts if a.kind == "bias" and a.explanation.features]
    assert len(named) >= 15 and set(named) == {"f7"}


@pytest.mark.long
def test_noise_alone_names_no_feature_and_is_measured():
    explanations = [first_alert(seed, noise=2).explanation for seed in range(200)]
    assert sum(bool(why.features) for why in explanations) <= 10
    crossing = np.sqrt(8 * np.log(2) / 3)
    truth = 2 * (norm.cdf(crossing) - norm.cdf(crossing / 2))
    assert np.mean([why.total_variation_lower <= truth for why in explanations]) >= 0.95
    assert all(why.kl_lower >= 2 * why.total_variation_lower**2 * 0.999 for why in explanations)
    assert np.median([why.spread.after / why.spread.before for why in explanations]) == pytest.approx(
        2, abs=0.5
    )


def test_rare_flags_and_text_are_not_named_by_chance():
    rng, named = Random(0), 0
    for _ in range(200):
        sample = Sample()
        for number in range(10):
            sample.add_column(number, is_text=number < 3)
        for seq in range(220):
            texts = {n: str(int(rng.paretovariate(1))) for n in range(3)}
            sample.add(seq, texts | {n: (rng.random() < 0.02) * rng.random() for n in range(3, 10)})
        named += bool(changed_features(sample, 205))
    assert named <= 10


@pytest.mark.parametrize("ordered", [True, False])
def test_small_samples_of_one_distribution_show_little_variation(ordered):
    rng = default_rng(0)
    found = [
        total_variation(rng.integers(8, size=300), rng.integers(8, size=20), ordered) for _ in range(200)
    ]
    assert np.median(found, axis=0).tolist() == [0, 0]


def test_a_change_of_text_or_of_presence_is_an_incident_in_words():
    rng, pipeline = Random(0), Pipeline({"features": ["shop", "size"]})
    for seq in range(4000):
        shop = rng.choices(["mall", "web", "corner"], [5, 4, 1] if seq < 1500 else [1, 1, 8])[0]
        pipeline.send({"shop": shop, "size": rng.random() if seq < 1700 else None})
    firing, of_size, resolved, _ = pipeline.alerts_of("input_drift")
    assert "How often it is missing" in of_size["message"]
    assert (firing["kind"], resolved["status"]) == (
        "input_drift",
        "resolved",
    ) and "explanation" not in resolved
    (feature,) = firing["explanation"]["features"]
    assert feature["name"] == "shop" and feature["after"]["corner"] > 0.6 > 0.2 > feature["before"]["corner"]
    assert '"corner" went from' in firing["message"]


@pytest.mark.parametrize(("chosen", "alerts"), [(None, ["x"]), (["X"], ["x"]), (["day"], ["day"]), ([], [])])
def test_inputs_choose_the_fields(chosen, alerts):
    rng, pipeline = Random(1), Pipeline(monitor={"inputs": chosen})
    pipeline.send(*({"x": rng.random() + seq // 900, "day": seq // 600} for seq in range(1000)))
    assert [alert["input"] for alert in pipeline.alerts_of("input_drift")] == alerts


def test_the_false_alarm_budget_covers_the_inputs(monkeypatch):
    monkeypatch.setattr(inputs, "HOLD", 1)  # so that each alarm is an incident
    monitor, alarms = ValidityMonitor(events_between_false_alarms=100), 0
    for row in default_rng(2).normal(size=(60_000, 3)).round(1).tolist():
        alerts = monitor.update_inputs({"a": row[0], "b": max(row[1], 0), "c": str(row[2])})
        alarms += sum(alert.is_opening for alert in alerts)
    assert 20 < alarms <= 0.15 * 60_000 / 100


def test_the_sample_stays_small():
    sample = Sample()
    sample.add_column("x", is_text=False)
    for seq in range(300_000):
        sample.add(seq, {"x": 1})
    assert len(sample.rows) <= 2048 and len(sample.split(30_000)[0]) >= 5


def wines(colour):
    with data_file(f"winequality-{colour}.csv").open() as lines:
        return [
            {name: value for name, value in row.items() if name != "Quality"} for row in csv.DictReader(lines)
        ]


def test_red_wine_after_white_is_noticed_without_labels():
    rng, white, red = Random(0), wines("white"), wines("red")
    joined = Pipeline().send(*rng.sample(white, len(white)), *rng.sample(red, len(red)))
    first = joined.alerts_of("input_drift")[0]
    assert 0 <= first["seq"] - len(white) < 50
    assert Pipeline().send(*rng.sample(white + red, len(white + red))).alerts_of("input_drift") == []
