import math

import pytest
from numpy.random import default_rng
from river import base, checks, datasets, linear_model, preprocessing

from streamcp import ConformalClassifier, ConformalRegressor
from tests.conformal.driving import error_rate

WRAPPERS = (ConformalRegressor, ConformalClassifier)


def example(wrapper, **options):
    return wrapper(**next(wrapper._unit_test_params()), **options)


class Echo(base.Regressor):
    """Predicts the last label, and remembers all that it was shown."""

    def __init__(self):
        self.last, self.shown = 0.0, []

    def predict_one(self, x):
        self.shown += x.values()
        return self.last

    def learn_one(self, x, y):
        self.shown += [*x.values(), y]
        self.last = y


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.slow
def test_rivers_estimator_checks(wrapper):
    checks.check_estimator(example(wrapper))


def test_late_labels_are_scored_against_what_was_issued():
    model = ConformalRegressor(Echo(), calibration="window")
    for y in range(1, 21):
        model.learn_one({}, y)
    a, b = model.predict_region({}), model.predict_region({})
    second, first = model.observe(b, 100.0), model.observe(a, 20.5)
    assert (second.score, second.missed) == (80, (0.1,))
    assert (first.score, first.missed) == (0.5, ())


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_extra_predictions_change_nothing(wrapper):
    plain, pestered = example(wrapper), example(wrapper)
    for x, y in datasets.Phishing().take(200):
        pestered.predict_region(dict.fromkeys(x, 99.0), category="other")
        pestered.predict_one(x, with_interval=True)
        assert pestered.observe(pestered.predict_region(x), y) == plain.observe(plain.predict_region(x), y)


@pytest.mark.parametrize("bad", [math.inf, -math.inf, 1e200, 10**400], ids=["inf", "-inf", "1e200", "int"])
def test_wild_numbers_reach_neither_model_nor_calibrator(bad):
    model = ConformalRegressor(Echo())
    prediction = model.predict_region({})
    with pytest.raises(ValueError, match="feature 'a'"):
        model.learn_one({"b": 1.0, "a": bad}, 1.0)
    with pytest.raises(ValueError, match="label"):
        model.observe(prediction, bad)
    assert model.model.shown == []
    assert model.predict_region({}) == prediction


def test_nan_is_a_missing_feature_and_no_label():
    model = ConformalRegressor(Echo())
    model.learn_one({"a": math.nan, "b": None}, 1.0)
    with pytest.raises(ValueError, match="label"):
        model.learn_one({}, math.nan)
    assert model.model.shown == [1.0]


def test_mondrian_by_field_holds_the_rate_in_each_category():
    def noisy_rate(mondrian):
        rng, model, noisy = (
            default_rng(0),
            ConformalRegressor(Echo(), 0.1, calibration="window", mondrian=mondrian),
            [],
        )
        for step in range(8000):
            model.model.last, spread = 0.0, 1 if step % 4 else 10
            outcome = model.observe(model.predict_region({"spread": spread}), rng.normal(0, spread))
            noisy += [outcome] * (spread == 10)
        return error_rate(noisy)

    assert noisy_rate("spread") == pytest.approx(0.1, abs=0.02)
    assert noisy_rate(None) > 0.3


def test_classifier_takes_its_category_from_a_field():
    model = example(ConformalClassifier, mondrian="shop")
    for step in range(50):
        model.learn_one({"shop": 1, "a": step % 2}, bool(step % 2))
    assert not model.predict_region({"shop": 1, "a": 0}).warming_up
    assert model.predict_region({"shop": 2, "a": 0}).warming_up


def test_with_interval_gives_the_region():
    model = ConformalRegressor(preprocessing.StandardScaler() | linear_model.LinearRegression())
    for x, y in datasets.TrumpApproval().take(100):
        model.learn_one(x, y)
    interval = model.predict_one(x, with_interval=True)
    assert ((interval.lower, interval.upper),) == model.predict_region(x).region.intervals
