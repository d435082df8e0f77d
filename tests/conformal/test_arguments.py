"""Arguments as they come from NumPy, pandas and slips of the hand."""

import math
import pickle

import numpy as np
import pytest
from river import linear_model

from streamcp import (
    ClassificationCalibrator,
    ConformalClassifier,
    ConformalRegressor,
    RegressionCalibrator,
    ValidityMonitor,
)
from streamcp.binary import LOSSES, ProperLoss
from streamcp.conformal.exact import NearestNeighbourClassifier, RidgeRegressor

X = {"a": 1.0}
PREDICTORS = {
    "regressor": lambda **options: ConformalRegressor(linear_model.LinearRegression(), **options),
    "classifier": lambda **options: ConformalClassifier(linear_model.LogisticRegression(), **options),
    "ridge": RidgeRegressor,
    "knn": NearestNeighbourClassifier,
}
each_predictor = pytest.mark.parametrize("make", PREDICTORS.values(), ids=PREDICTORS)


class NAType:
    """Behaves as pandas' NA does."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")


def taught(predictor, x=X, **options):
    for number in range(20):
        predictor.learn_one(x, number % 2, **options)
    return predictor


@each_predictor
@pytest.mark.filterwarnings("error")
def test_numpy_scalars_count_as_numbers(make):
    plain = taught(make(window=50, seed=5))
    numpy = taught(make(window=np.int64(50), seed=np.int64(5)), {"a": np.float32(1), "gone": None})
    assert numpy.predict_region(X).point == pytest.approx(plain.predict_region(X).point)
    assert numpy.observe(numpy.predict_region(X), np.float32(1)).y == 1


@each_predictor
def test_learn_one_teaches_the_category_that_it_is_given(make):
    predictor = taught(make(), category="north")
    assert not predictor.predict_region(X, category="north").warming_up
    assert predictor.predict_region(X).warming_up


@each_predictor
@pytest.mark.parametrize("missing", [math.nan, np.float32("nan"), NAType()], ids=["nan", "float32", "na"])
def test_a_missing_value_is_no_category_feature_or_label(make, missing):
    predictor = taught(make(), X | {"b": missing}, category=missing)
    prediction = predictor.predict_region(X | {"b": missing}, category=missing)
    assert (prediction.warming_up, prediction.category, prediction.x) == (False, None, X)
    with pytest.raises(ValueError, match="the label must be"):
        predictor.observe(prediction, missing)


@each_predictor
def test_slips_are_named(make):
    predictor = make()
    with pytest.raises(TypeError, match="a dict of features; got ndarray"):
        predictor.predict_region(np.ones(2))
    with pytest.raises(TypeError, match="`predict_region` returns; got dict"):
        predictor.observe(X, 1)
    with pytest.raises(TypeError, match="`observe` returns; got Prediction"):
        ValidityMonitor().update(predictor.predict_region(X))
    with pytest.raises(ValueError, match="other settings"):
        predictor.observe(make(epsilon=0.2).predict_region(X), 1)


def test_a_bare_probability_is_refused():
    with pytest.raises(TypeError, match="probabilities by class"):
        ClassificationCalibrator().predict_region(0.7)


@pytest.mark.parametrize(
    "loss",
    [
        LOSSES["log"],
        ProperLoss.cost_weighted(0.2),
        ProperLoss.from_divergence("kl"),
        ProperLoss.from_weight(abs),
    ],
    ids=repr,
)
def test_a_wrapper_with_a_loss_survives_pickling(loss):
    model = taught(PREDICTORS["classifier"](score=loss))
    assert pickle.loads(pickle.dumps(model)).predict_region(X) == model.predict_region(X)


def test_a_prediction_prints_without_its_ticket():
    assert repr(RegressionCalibrator().predict_region(2.0)) == (
        "Prediction(point=2.0, regions={0.1: Intervals(epsilon=0.1, intervals=((-inf, inf),), unbounded=True)}, "
        "warming_up=True, seq=0)"
    )
