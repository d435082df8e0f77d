"""Incidents that follow the truth, also where errors come in runs."""

import numpy as np
import pytest
from numpy.random import default_rng

from benchmarks.monitors import fired, fixed_interval, missing_at
from streamcp import RegressionCalibrator, ValidityMonitor
from streamcp.engine import Settings
from streamcp.engine.key_monitor import KeyMonitor
from tests.monitors.test_validity import steps, watched


def overlapping(seed, count=12_000, horizon=24):
    return np.convolve(default_rng(seed).normal(size=count + horizon - 1), np.ones(horizon), "valid")


def calibrated(labels, delay=24):
    return ValidityMonitor().run(RegressionCalibrator().run(np.zeros(len(labels)), labels, delay=delay))


def test_each_short_fault_pages_and_ends():
    alerts = watched(steps(*[(1000, 1), (100, 5)] * 3, (1000, 1)), "under_coverage")
    assert [alert.status for alert in alerts] == ["firing", "resolved"] * 3
    for start, page, end in zip((1000, 2100, 3200), alerts[::2], alerts[1::2], strict=True):
        assert start < page.seq < start + 30 and start + 100 < end.seq < start + 300


@pytest.mark.parametrize("delay", [60, 300])
def test_a_monitor_that_starts_in_a_fault_pages_before_late_labels_have_mended_the_regions(delay):
    labels = default_rng(0).normal(size=3000) + 50 * (np.arange(3000) >= 2000)
    calibrator, monitor, issued, pages = RegressionCalibrator(), ValidityMonitor(), [], []
    for due in range(-delay, len(labels)):
        issued.append(calibrator.predict_region(0.0))
        outcome = calibrator.observe(issued[due], labels[due]) if due >= 0 else None
        if due >= 2000:
            pages += [alert for alert in monitor.update(outcome) if alert.kind == "under_coverage"]
    assert [page.status for page in pages] == ["firing", "resolved"] and pages[0].seq < 2060


def test_a_warning_ends_when_the_errors_are_back_to_normal():
    _, end = watched(steps((3000, 1), (100, 3), (2000, 1)), "scores_larger")
    assert (end.resolution, 3100 < end.seq < 3300) == ("back_to_normal", True)


def test_a_page_that_gets_much_worse_fires_again():
    rng = default_rng(0)
    parts = [
        missing_at(rate)(rng, count) for rate, count in ((0.1, 2000), (0.2, 2000), (0.8, 300), (0.1, 2000))
    ]
    first, again, *rest = watched(np.concatenate(parts), "under_coverage")
    assert (again.incident, again.status, again.worse, again.is_opening) == (
        first.incident,
        "firing",
        1,
        False,
    )
    assert 4000 < again.seq < 4060 and again.error_rate > 0.6
    assert [alert.status for alert in rest] == ["resolved"]


@pytest.mark.parametrize("kinds", [("under_coverage", "over_coverage"), ("scores_larger", "scores_smaller")])
def test_opposite_kinds_are_never_open_together(kinds):
    open_now, seen = set(), set()
    for alert in watched(steps((3000, 1), *[(300, 0.2), (60, 6)] * 4, (300, 0.2))):
        (open_now.add if alert.status == "firing" else open_now.discard)(alert.kind)
        seen |= open_now
        assert not open_now.issuperset(kinds)
    assert seen.issuperset(kinds)


def test_the_alerts_of_one_change_share_a_group():
    alerts = fired(
        watched(steps((3000, 1), (100, 1), (2000, 1), (100, 5)) + 3 * (np.arange(5200) // 100 == 30))
    )
    first, second = ({a.kind: a.group for a in alerts if (a.seq < 4000) == early} for early in (True, False))
    assert len(first) >= 3 and len(second) >= 2
    assert [
        len(set(story.values())) for story in (first, second, first | {"later": second["under_coverage"]})
    ] == [1, 1, 2]


def test_an_incident_from_elsewhere_ends_like_any_other():
    monitor = KeyMonitor(Settings(), (0.1,), seed=0)
    monitor.reopen(opened := fired(watched(steps((1000, 1), (100, 5)))))
    ends = monitor.run(fixed_interval(steps((1100, 1))))
    assert sorted(alert.incident for alert in ends) == sorted(alert.incident for alert in opened)
    assert next(alert.seq for alert in ends if alert.severity == "critical") < 300


@pytest.mark.parametrize("seed", range(8))
def test_errors_that_overlap_raise_no_page(seed):
    assert not [alert for alert in calibrated(overlapping(seed)) if alert.severity == "critical"]


def test_a_fault_among_them_still_does():
    labels = overlapping(0) + 35 * (np.arange(12_000) // 100 == 80)
    (page,) = [alert for alert in fired(calibrated(labels)) if alert.severity == "critical"]
    assert 8000 < page.seq < 8036


def test_independent_errors_are_not_tempered():
    monitor = ValidityMonitor(events_between_false_alarms=2000)
    assert len(fired(monitor.run(fixed_interval(steps((16_000, 1)))))) >= 3
    assert not monitor._watches[None].detectors["dependence"].any()
