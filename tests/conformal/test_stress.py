"""Adaptive intervals on streams that are far from exchangeable."""

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import RegressionCalibrator
from tests.conformal.driving import error_rate

EVENTS = 30_000
STEPS = np.arange(EVENTS)
LATER = STEPS >= EVENTS // 2
BEST_WIDTH = 2 * 1.6449
STRESSES = {
    "noise x3": lambda noise, rng: noise * np.where(LATER, 3, 1),
    "noise x1e6": lambda noise, rng: noise * np.where(LATER, 1e6, 1),
    "noise x1e-6": lambda noise, rng: noise * np.where(LATER, 1e-6, 1),
    "level shift": lambda noise, rng: noise + 10 * LATER,
    "Cauchy": lambda noise, rng: rng.standard_cauchy(EVENTS),
    "mostly zeros": lambda noise, rng: noise * (rng.random(EVENTS) > 0.85),
    "one outlier": lambda noise, rng: np.where(STEPS == 10_000, 1e12, noise),
}


def stressed(name):
    rng = default_rng(0)
    return STRESSES[name](rng.normal(size=EVENTS), rng)


def scheduled(labels, due):
    """The outcomes by event, when label i comes just after prediction due[i]."""
    calibrator, predictions, outcomes = RegressionCalibrator(), [], [None] * len(labels)
    for at in np.argsort(due, kind="stable").tolist():
        while len(predictions) <= min(due[at], len(labels) - 1):
            predictions.append(calibrator.predict_region(0.0))
        outcomes[at] = calibrator.observe(predictions[at], float(labels[at]))
    return outcomes


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("name", STRESSES)
@pytest.mark.slow
def test_the_error_rate_holds(name, delay):
    batch = RegressionCalibrator().run(np.zeros(EVENTS), stressed(name), delay=delay)
    assert batch.missed[300:].mean() == pytest.approx(0.1, abs=0.003)
    assert np.isfinite(batch.upper[300:]).all()


@pytest.mark.parametrize("name", STRESSES)
@pytest.mark.slow
def test_one_straggler_does_not_slow_adaptation(name):
    outcomes = scheduled(stressed(name), np.where(STEPS == 1000, 13_000, STEPS))
    assert error_rate(outcomes) == pytest.approx(0.1, abs=0.003)
    assert outcomes[EVENTS // 2].delay < 1


@pytest.mark.parametrize("shift", [10, 1000])
def test_a_model_that_is_off_for_good_gets_narrow_intervals_again(shift):
    batch = RegressionCalibrator().run(
        np.zeros(6000), default_rng(4).normal(size=6000) + shift * (STEPS[:6000] > 2000), delay=100
    )
    assert (batch.upper - batch.lower)[5000:].mean() < 1.3 * BEST_WIDTH


def test_one_outlier_is_soon_forgotten():
    batch = RegressionCalibrator().run(np.zeros(EVENTS), stressed("one outlier"))
    assert (batch.upper - batch.lower)[10_200:11_000].mean() < 1.15 * BEST_WIDTH


@pytest.mark.parametrize("name", ["noise x3", "level shift", "Cauchy"])
def test_a_label_outage(name):
    outcomes = scheduled(stressed(name), np.where((STEPS >= 8000) & (STEPS < 11_000), 11_000, STEPS))
    assert 0.05 <= error_rate(outcomes) <= 0.12


@pytest.mark.parametrize("size", [24, 1000, 10_000])
def test_batches_of_labels_do_not_swing_the_interval(size):
    calibrator, misses, widths = RegressionCalibrator(), [], []
    for labels in default_rng(1).normal(size=(150_000 // size, size)).tolist():
        prediction = calibrator.predict_region(0.0)
        misses.append(error_rate([calibrator.observe(prediction, y) for y in labels]))
        widths.append(prediction.region.size)
    assert np.mean(misses[1:]) == pytest.approx(0.1, abs=0.005)
    assert np.mean(widths[1:]) == pytest.approx(BEST_WIDTH, rel=0.03)


def test_a_stream_that_opens_with_zeros_leaves_warm_up_and_recovers():
    labels = np.concatenate([np.zeros(500), default_rng(2).normal(size=3000)])
    batch = RegressionCalibrator().run(np.zeros(len(labels)), labels)
    assert batch.warming_up.sum() == 9
    assert batch.missed[500:].mean() == pytest.approx(0.1, abs=0.015)


def test_exact_predictions_shrink_the_interval():
    labels = np.concatenate([default_rng(3).normal(size=1000), np.zeros(2000)])
    batch = RegressionCalibrator().run(np.zeros(len(labels)), labels)
    assert batch.upper[-1, 0] - batch.lower[-1, 0] < 1e-6
    assert batch.missed[1000:].mean() <= 0.1


def test_adaptation_speeds_up_again_after_an_outage():
    outcomes = scheduled(stressed("noise x3"), np.where((STEPS >= 1000) & (STEPS < 4000), 4000, STEPS))
    assert outcomes[3999].delay > 2000
    assert outcomes[9000].delay < 1


def correlated(noise, memory):
    return np.convolve(noise, np.ones(memory), "valid") / np.sqrt(memory)


def test_errors_that_can_be_forecast_give_narrow_intervals():
    labels = correlated(default_rng(4).normal(size=EVENTS), 24)
    batch = RegressionCalibrator().run(np.zeros(len(labels)), labels)
    # The ideal is 0.29 of a fixed width. Inputs are clipped against outliers, which gives up some of that.
    assert (batch.upper - batch.lower)[1000:].mean() < BEST_WIDTH / 2
    assert batch.missed[1000:].mean() == pytest.approx(0.1, abs=0.003)


def test_steady_overlapping_errors_in_batches_do_not_widen_the_interval():
    labels = correlated(default_rng(5).normal(size=EVENTS), 24)
    outcomes = scheduled(labels, (np.arange(len(labels)) + 24) // 24 * 24 + 23)[1000:]
    assert np.mean([outcome.prediction.region.size for outcome in outcomes]) < 1.1 * BEST_WIDTH
    assert error_rate(outcomes) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("delay", [0, 100])
def test_a_constant_error_is_learnt_and_a_change_in_it_survived(delay):
    labels = np.where(LATER, default_rng(6).normal(size=EVENTS), 5.0)
    batch = RegressionCalibrator().run(np.zeros(EVENTS), labels, delay=delay)
    assert np.isfinite(batch.upper[300:]).all()
    assert batch.missed[300:].mean() < 0.11
    assert (batch.upper - batch.lower)[-5000:].mean() < 1.1 * BEST_WIDTH
