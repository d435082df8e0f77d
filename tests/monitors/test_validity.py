import math
from functools import partial

import msgspec
import numpy as np
import pytest
from msgspec import structs
from numpy.random import default_rng

from benchmarks.monitors import CHANGES, NULLS, behind_batches, fired, fixed_interval, missing_at
from streamcp import ClassificationCalibrator, Outcome, RegressionCalibrator, ValidityMonitor
from streamcp.engine import Settings
from streamcp.engine.key_monitor import KeyMonitor
from tests.conformal.driving import one_by_one


def steps(*parts, seed=0):
    """Gaussian residuals, from (count, scale) pairs."""
    rng = default_rng(seed)
    return np.concatenate([rng.normal(0, scale, count) for count, scale in parts])


def watched(residuals, kind=None, **options):
    alerts = ValidityMonitor(**options).run(fixed_interval(residuals))
    return [alert for alert in alerts if kind in (None, alert.kind)]


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(("delay", "tolerance"), [(0, 0.0), (0, "auto"), (40, 0.01), (40, "auto")])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_single_calls_equal_the_batch_call(task, delay, tolerance, stride):
    noise, levels = steps((1500, 1), (1000, 4), (2000, 1)), [0.1, 0.3]
    if task == "regression":
        make, inputs, labels = RegressionCalibrator, np.zeros(len(noise)), noise
        singles = inputs
    else:
        sure = np.exp(-np.abs(noise) / 4)
        make, inputs, labels = ClassificationCalibrator, np.column_stack([sure, 1 - sure]), [0] * len(sure)
        singles = [dict(enumerate(row)) for row in inputs.tolist()]
    single, batched = (ValidityMonitor(levels, tolerance=tolerance, stride=stride) for _ in "ab")
    outcomes = one_by_one(make(levels), singles, labels, delay)
    alerts = [alert for outcome in outcomes for alert in single.update(outcome)]
    assert alerts
    assert alerts == batched.run(make(levels).run(inputs, labels, delay=delay))
    assert single.evidence() == batched.evidence()


def test_a_snapshot_in_an_open_incident_changes_no_alert():
    residuals = steps((2000, 1), (1000, 2), (6000, 1))
    first, second = (KeyMonitor(Settings(), (0.1,), seed=0) for _ in range(2))
    alerts = first.run(fixed_interval(residuals[:2500]))
    second.restore(msgspec.msgpack.decode(msgspec.msgpack.encode(first.state())))
    assert second.open_incidents
    assert alerts + second.run(fixed_interval(residuals[2500:], 2500)) == watched(residuals)


@pytest.mark.parametrize("name", NULLS)
@pytest.mark.parametrize("budget", [2000, 20_000])
def test_the_false_alarm_setting_means_what_it_says(name, budget):
    draw, bound = NULLS[name]
    monitor = ValidityMonitor(events_between_false_alarms=budget)
    alerts = monitor.run(fixed_interval(draw(default_rng(0), 100 * budget // 4), bound=bound))
    assert 0 < len(fired(alerts)) <= 100 // 4


@pytest.mark.parametrize("name", CHANGES)
def test_changes_are_found_in_good_time(name):
    draw, allowed = CHANGES[name]
    delays = []
    for rng in map(default_rng, range(25)):
        alerts = watched(np.concatenate([rng.normal(size=2000), draw(rng, 5000)]))
        delays.append(min((alert.seq - 2000 for alert in alerts if alert.seq >= 2000), default=math.inf))
    assert np.median(delays) < 1.3 * allowed  # few runs; the benchmark holds the bound itself


@pytest.mark.parametrize(
    ("mean", "scale", "kind", "severity", "word"),
    [
        (0, 2, "under_coverage", "critical", "too narrow"),
        (0, 2, "scores_larger", "warning", "larger"),
        (0, 0.4, "over_coverage", "info", "wider"),
        (0, 0.4, "scores_smaller", "info", "smaller"),
        (1, 1, "bias", "warning", "higher"),
        (-1, 1, "bias", "warning", "lower"),
    ],
)
def test_an_alert_says_what_changed_and_when(mean, scale, kind, severity, word):
    shift = mean * (np.arange(4000) >= 3000)
    alerts = [watched(steps((3000, 1), (1000, scale), seed=seed) + shift, kind)[0] for seed in range(15)]
    assert all(alert.severity == severity and word in alert.message for alert in alerts)
    assert np.median([abs(alert.since_seq - 3000) for alert in alerts]) <= 15


@pytest.mark.parametrize("rate", [0.15, 0.2, 0.3])
def test_a_long_fault_fires_once_and_resolves_once(rate):
    rng = default_rng(0)
    residuals = [rng.normal(size=2000), missing_at(rate)(rng, 50_000), rng.normal(size=6000)]
    firing, resolved = watched(np.concatenate(residuals), "under_coverage")
    assert (firing.status, resolved.status) == ("firing", "resolved")
    assert (resolved.incident, resolved.resolution) == (firing.incident, "back_to_normal")
    assert firing.seq < 4000 and 52_000 < resolved.seq < 55_000


def test_a_borderline_fault_does_not_flap():
    assert 1 <= len(fired(watched(missing_at(0.12)(default_rng(0), 50_000), "under_coverage"))) <= 3


def test_a_step_in_the_scores_resolves_at_a_new_level():
    _, resolved = watched(steps((3000, 1), (20_000, 2)), "scores_larger")
    assert resolved.resolution == "new_level"


@pytest.mark.parametrize("unit", [0.01, 1e6])
def test_units_change_no_alert(unit):
    labels = steps((3000, 1), (3000, 2))
    plain, rescaled = (
        ValidityMonitor().run(RegressionCalibrator().run(np.zeros(6000), labels * by)) for by in (1, unit)
    )
    assert plain[0].explanation.spread.after * unit == pytest.approx(
        rescaled[0].explanation.spread.after, rel=1e-3
    )
    plain, rescaled = (
        [structs.replace(a, message="", explanation=None) for a in side] for side in (plain, rescaled)
    )
    assert plain == rescaled


def test_a_long_quiet_spell_neither_ages_nor_overflows():
    monitor = ValidityMonitor()
    monitor.run(fixed_interval(steps((300_000, 1))))
    assert all(0 < share < 1 for share in monitor.evidence().values())
    assert fired(monitor.run(fixed_interval(steps((80, 2), seed=1), 300_000)))
    monitor.run(fixed_interval(np.full(50_000, 1e99)))
    assert all(0 <= share < 1 for share in monitor.evidence().values())


@pytest.mark.slow
def test_late_labels_need_the_tolerance_and_get_it():
    batch = RegressionCalibrator().run(np.zeros(2_000_000), steps((2_000_000, 1)), delay=10_000)
    strict, auto = (len(fired(ValidityMonitor(tolerance=value).run(batch))) for value in (0.0, "auto"))
    assert auto <= 2 < strict
    sooner = RegressionCalibrator().run(np.zeros(2_000_000), steps((2_000_000, 1)), delay=100)
    assert len(fired(ValidityMonitor().run(sooner))) <= 2


def test_large_batches_of_labels_stay_quiet():
    assert not behind_batches(steps((100_000, 1)), 10_000)


def test_warm_up_regions_feed_no_coverage_detector():
    monitor = ValidityMonitor()
    assert not any(monitor.update(Outcome(seq, 0.0, 1.0, warming_up=True)) for seq in range(1000))


def test_a_mondrian_alert_names_its_category():
    monitor, alerts = ValidityMonitor(), []
    for seq in range(400):
        category, missed = "ab"[seq % 2], seq % 2 or seq % 20 == 0
        alerts += monitor.update(Outcome(seq, 0.0, 1.0, missed=(0.1,) * missed, category=category))
    assert [(alert.kind, alert.category) for alert in alerts] == [("under_coverage", "b")]


def test_nan_and_unwatched_levels_are_refused():
    with pytest.raises(ValueError, match="NaN"):
        ValidityMonitor().update(Outcome(0, 0.0, math.nan))
    with pytest.raises(ValueError, match="NaN"):
        watched(np.array([math.nan]))
    with pytest.raises(ValueError, match="watches epsilon"):
        watched(np.zeros(1), epsilon=0.05)


def test_a_level_that_is_warming_up_does_not_silence_the_others():
    labels, levels = steps((450, 1), (450, 10)), [0.1, 0.001]
    make = partial(RegressionCalibrator, levels, calibration="window")
    monitor, batch = ValidityMonitor(levels), make().run(np.zeros(900), labels)
    alerts = [
        alert for outcome in one_by_one(make(), np.zeros(900), labels) for alert in monitor.update(outcome)
    ]
    assert batch.warming_up.all()
    assert [(alert.kind, alert.epsilon) for alert in fired(alerts) if alert.epsilon] == [
        ("under_coverage", 0.1)
    ]
    assert ValidityMonitor(levels).run(batch) == alerts


@pytest.mark.parametrize("levels", [[0.1], [0.1, 0.05]])
def test_late_labels_of_a_new_class_are_no_lapse(levels):
    calibrator, monitor = ClassificationCalibrator(levels, mondrian="label"), ValidityMonitor(levels)
    one_by_one(calibrator, [{"old": chance} for chance in default_rng(0).random(200)], ["old"] * 200)
    outcomes = one_by_one(calibrator, [{"old": 1.0}] * 50, ["new"] * 50, delay=50)
    assert all(outcome.missed == tuple(levels) for outcome in outcomes)
    assert [alert for outcome in outcomes for alert in monitor.update(outcome)] == []


@pytest.mark.parametrize("stride", [1, 3])
def test_the_batch_call_watches_each_label_apart(stride):
    rng, make = default_rng(0), partial(ClassificationCalibrator, calibration="window", mondrian="label")
    labels = (rng.random(6000) < 0.1).astype(int)
    own = rng.beta(np.where((labels == 1) & (np.arange(6000) > 4000), 1, 8), 2)
    ones = np.where(labels == 1, own, 1 - own)
    table, single = np.column_stack([1 - ones, ones]), ValidityMonitor(stride=stride)
    outcomes = one_by_one(make(), [dict(enumerate(row)) for row in table.tolist()], labels.tolist())
    alerts = [alert for outcome in outcomes for alert in single.update(outcome)]
    assert ("under_coverage", 1) in [(alert.kind, alert.category) for alert in alerts]
    assert ValidityMonitor(stride=stride).run(make().run(table, labels)) == alerts
