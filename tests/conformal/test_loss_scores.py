import math
import pickle

import numpy as np
import pytest
from river import linear_model

from streamcp.binary.losses import ProperLoss
from streamcp.conformal import ClassificationCalibrator, ConformalClassifier

SKEWED = ProperLoss.cost_weighted(0.2)


@pytest.mark.parametrize(
    ("score", "chances", "y", "expected"),
    [
        ("square", {"a": 0.2, "b": 0.8}, "a", 0.64),
        ("log", {False: 0.2, True: 0.8}, False, -math.log(0.2)),
        ("log", {"a": 1.0}, "new", math.inf),
        ("boosting", {"a": 0.2, "b": 0.8}, "a", 2),
        ("zero_one", {False: 0.5, True: 0.5}, False, 1),
        (SKEWED, {False: 0.7, True: 0.3}, False, 0.2),
        (SKEWED, {0: 0.9, 1: 0.1}, 1, 0.8),
        (SKEWED, {0: 0.1, 1: 0.5, 2: 0.4}, 0, 0.8),
    ],
)
def test_the_score_is_the_loss(score, chances, y, expected):
    calibrator = ClassificationCalibrator(score=score)
    assert calibrator.observe(calibrator.predict_region(chances), y).score == pytest.approx(expected)


@pytest.mark.parametrize("score", ["log", "boosting", SKEWED])
@pytest.mark.slow
def test_arrays_agree_with_single_calls_and_keep_the_error_rate(score):
    rng = np.random.default_rng(0)
    p = rng.choice([0, 0.1, 0.4, 0.8, 1], 1500)
    labels = (rng.random(1500) < 0.2 + 0.6 * p).tolist()
    single, whole = (ClassificationCalibrator(score=score, allow_empty=True) for _ in range(2))
    batch = whole.run(np.c_[1 - p, p], labels, classes=[False, True])
    for at, y in enumerate(labels):
        outcome = single.observe(single.predict_region({False: 1 - p[at], True: p[at]}), y)
        assert (outcome.score, outcome.p_value) == (batch.scores[at], batch.p_values[at])
    assert batch.missed.mean() == pytest.approx(0.1, abs=0.02)


def test_a_wrapper_with_a_named_loss_pickles():
    model = pickle.loads(pickle.dumps(ConformalClassifier(linear_model.LogisticRegression(), score="log")))
    assert model.observe(model.predict_region({"x": 1}), True).score == pytest.approx(math.log(2))


def test_an_unknown_score_is_refused():
    with pytest.raises(ValueError, match=r"score must be .*'boosting'"):
        ClassificationCalibrator(score="hinge")
