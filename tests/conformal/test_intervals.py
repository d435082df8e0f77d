import math
from fractions import Fraction

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.stats import kstest

from streamcp import RegressionCalibrator
from tests.conformal.driving import one_by_one

both_methods = pytest.mark.parametrize("calibration", ["adaptive", "window"])


@both_methods
@pytest.mark.parametrize("delay", [0, 7, 1000])
def test_single_calls_equal_the_batch_call(calibration, delay):
    points, labels = default_rng(0).normal(size=(2, 600)).round(1)
    single, batched = (RegressionCalibrator([0.1, 0.3], calibration=calibration, window=50) for _ in range(2))
    outcomes, batch = one_by_one(single, points, labels, delay), batched.run(points, labels, delay=delay)
    for at, outcome in enumerate(outcomes):
        assert [region.lower for region in outcome.prediction.levels] == batch.lower[at].tolist()
        assert [region.upper for region in outcome.prediction.levels] == batch.upper[at].tolist()
        assert [level in outcome.missed for level in batch.epsilon] == batch.missed[at].tolist()
        assert (outcome.warming_up, outcome.delay) == (batch.warming_up[at], batch.delays[at])
    np.testing.assert_array_equal(np.array([o.p_value for o in outcomes], float), batch.p_values)
    assert single._state() == batched._state()


@pytest.mark.parametrize(("epsilon", "window"), [("0.1", 9), ("0.29", 99), ("0.05", 70), ("0.5", 1)])
def test_window_equals_its_definition(epsilon, window):
    calibrator, scores = (
        RegressionCalibrator(float(epsilon), calibration="window", window=window, smoothed=False),
        [],
    )
    for y in default_rng(1).normal(size=400).round(2).tolist():
        kept = sorted(scores[-window:])
        rank = math.ceil((1 - Fraction(epsilon)) * (len(kept) + 1))
        radius = kept[rank - 1] if rank <= len(kept) else math.inf
        prediction = calibrator.predict_region(0.0)
        assert prediction.region.intervals == ((-radius, radius),)
        at_least = 1 + sum(score >= abs(y) for score in kept)
        assert calibrator.observe(prediction, y).p_value == at_least / (len(kept) + 1)
        scores.append(abs(y))


def test_smoothed_p_values_are_uniform_despite_ties():
    labels = default_rng(2).integers(3, size=5000)
    batch = RegressionCalibrator(calibration="window").run(np.zeros(5000), labels)
    assert kstest(batch.p_values, "uniform").pvalue > 0.01


@both_methods
def test_levels_nest_and_keep_their_rates(calibration):
    labels = default_rng(3).standard_t(3, 30_000)
    batch = RegressionCalibrator([0.1, 0.05, 0.3], calibration=calibration).run(np.zeros(len(labels)), labels)
    for inner, outer in ((2, 0), (0, 1)):
        assert (batch.lower[:, outer] <= batch.lower[:, inner]).all()
        assert (batch.upper[:, outer] >= batch.upper[:, inner]).all()
    assert (batch.missed == ((labels[:, None] < batch.lower) | (labels[:, None] > batch.upper))).all()
    assert batch.missed.mean(axis=0) == pytest.approx(batch.epsilon, abs=0.005)


@both_methods
def test_lower_never_passes_upper(calibration):
    batch = RegressionCalibrator([0.1, 0.5, 0.9], calibration=calibration).run(
        np.zeros(400), [5, 0, 0, 0] * 100
    )
    assert (batch.lower <= batch.upper).all()


@both_methods
def test_eight_scores_are_too_few_and_nine_enough(calibration):
    calibrator = RegressionCalibrator(0.1, calibration=calibration)
    calibrator.run(np.zeros(8), np.arange(8))
    early = calibrator.predict_region(0.0)
    assert early.warming_up and early.region.unbounded and 1e99 in early.region
    calibrator.observe(early, 1.0)
    ready = calibrator.predict_region(0.0)
    assert not ready.warming_up and ready.region.size < math.inf


@both_methods
def test_an_unseen_category_is_unbounded(calibration):
    calibrator = RegressionCalibrator(0.1, calibration=calibration)
    for y in range(20):
        calibrator.observe(calibrator.predict_region(0.0, category="old"), y)
    assert not calibrator.predict_region(0.0, category="old").warming_up
    new = calibrator.predict_region(0.0, category="new")
    assert new.warming_up and new.region.intervals == ((-math.inf, math.inf),)


def test_the_right_score_is_ranked():
    batch = RegressionCalibrator(calibration="window", smoothed=False).run([0] * 6, [0.9] * 5 + [0.01])
    assert batch.p_values[-1] == 1


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e200])
def test_wild_numbers_are_refused_before_any_change(bad):
    calibrator = RegressionCalibrator()
    with pytest.raises(ValueError, match="prediction"):
        calibrator.predict_region(bad)
    with pytest.raises(ValueError, match="labels"):
        calibrator.run([0, 0], [1, bad])
    assert calibrator._state() == RegressionCalibrator()._state()


@pytest.mark.parametrize(
    "options", [{"epsilon": 1}, {"epsilon": [0.1, 0.1]}, {"calibration": "window", "window": 8}]
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValueError, match="epsilon"):
        RegressionCalibrator(**options)
