"""The built-in models on data that ruins a plain river pipeline."""

import msgspec
import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import Prediction
from streamcp.engine.models.auto.models import AutoClassifier, AutoRegressor
from streamcp.engine.models.linear import LinearClassifier, LinearRegressor
from streamcp.engine.models.tree import TreeClassifier, TreeRegressor
from streamcp.features import Features

REGRESSORS = (AutoRegressor, LinearRegressor, TreeRegressor)
CLASSIFIERS = (AutoClassifier, LinearClassifier, TreeClassifier)
EVENTS = 1500


def examples(make):
    """Features in wildly different units, and text. The noise has a mean size of 80."""
    rng, made = default_rng(0), []
    for a, b, c, noise in rng.normal(size=(EVENTS, 4)).tolist():
        x = {"large": 1e9 + 1e6 * a, "small": 1e-6 * b, "shop": "north" if c > 0 else "south"}
        signal = 2 * a - b + (0.5 if c > 0 else -0.5) + 0.1 * noise
        made.append([x, 5e4 + 1e3 * signal if make in REGRESSORS else "up" if signal > 0 else "down"])
    return made


def predict(model, x):
    if isinstance(model, REGRESSORS):
        return model.predict(Features.of(x), 0)[0]
    chances = model.predict(Features.of(x), 0)[0]
    return max(chances, key=chances.get, default=None)


def learn(model, x, y):
    point, memo = model.predict(Features.of(x), 0)
    model.learn(Features.of(x), y, Prediction(point, (), False, 0, memo=memo))


def assert_learns(make, stream):
    model, losses = make(), []
    for x, y in stream:
        guess = predict(model, x)
        losses.append(abs(guess - y) if make in REGRESSORS else guess != y)
        learn(model, x, y)
    # Ignoring the features loses about 1,800, or half of the classes.
    assert np.mean(losses[-500:]) < (400 if make in REGRESSORS else 0.15)


@pytest.mark.parametrize("make", REGRESSORS + CLASSIFIERS)
def test_unscaled_features(make):
    assert_learns(make, examples(make))


@pytest.mark.parametrize("at", [0, 1, 8, 700])
@pytest.mark.parametrize("make", REGRESSORS + CLASSIFIERS)
def test_a_feature_spike(make, at):
    stream = examples(make)
    stream[at][0] |= {"large": 1e99, "small": -1e12}
    assert_learns(make, stream)


@pytest.mark.parametrize("at", [0, 1, 8, 700])
@pytest.mark.parametrize("make", REGRESSORS)
def test_one_wild_label(make, at):
    stream = examples(make)
    stream[at][1] = 1e15
    assert_learns(make, stream)


@pytest.mark.parametrize("at", [3, 20])
@pytest.mark.parametrize("make", REGRESSORS)
def test_a_wild_value_after_a_constant_start(make, at):
    first, *rest = examples(make)
    wild = [first[0] | {"large": 1e99}, 1e15]
    assert_learns(make, [first] * at + [wild] + [first] * at + rest)


@pytest.mark.parametrize("make", REGRESSORS + CLASSIFIERS)
def test_predicting_changes_nothing_and_state_restores(make):
    stream, model, twin = examples(make), make(), make()
    for x, y in stream[:300]:
        learn(model, x, y)
    state = msgspec.msgpack.encode(model.parts(None))
    predict(model, {"unknown": 1.0, "shop": "west"})
    assert msgspec.msgpack.encode(model.parts(None)) == state
    twin.load(msgspec.msgpack.decode(state), None)
    for x, y in stream[300:400]:
        assert predict(twin, x) == predict(model, x)
        learn(twin, x, y)
        learn(model, x, y)


def test_categories_are_bounded():
    model = LinearRegressor(most_categories=5)
    for number in range(50):
        learn(model, {"id": str(number)}, 1.0)
    assert len(model.parts(None)["model"]["rows"]) == 5


@pytest.mark.parametrize("make", REGRESSORS + CLASSIFIERS)
def test_features_may_come_and_go(make):
    stream = examples(make)
    for at, (x, _) in enumerate(stream):
        if at % 50 == 0:
            x.clear()
        elif at > 600 and at % 3 == 0:
            x |= {"extra": float(at % 7), "town": f"town {at // 300}"}
    assert_learns(make, stream)
