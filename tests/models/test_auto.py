"""What the default model catches that a line does not."""

import msgspec
import numpy as np
import pytest
from numpy.random import default_rng

from streamcp.engine.models.auto.models import AutoClassifier, AutoRegressor
from streamcp.engine.models.linear import LinearClassifier, LinearRegressor
from tests.models.test_defaults import examples, learn, predict

LEVELS = default_rng(0).normal(size=(6, 6))
SHAPES = {
    "a curve": lambda a, b, shop, town: np.sin(3 * a),
    "an interaction": lambda a, b, shop, town: a * b,
    "a power": lambda a, b, shop, town: (a + 4) ** 4 * (1 + shop) / 1000,
    "a level for each pair of categories": lambda a, b, shop, town: LEVELS[shop, town],
}


def loss(model, label):
    rng, losses = default_rng(1), []
    for (a, b, c, noise), (shop, town) in zip(
        rng.normal(size=(2000, 4)), rng.integers(6, size=(2000, 2)), strict=True
    ):
        x = {"a": float(a), "b": float(b), "c": float(c), "shop": f"s{shop}", "town": f"t{town}"}
        y = label(a, b, shop, town, noise)
        losses.append(predict(model, x) != y if type(y) is str else abs(predict(model, x) - y))
        learn(model, x, y)
    return np.mean(losses[1000:])


@pytest.mark.parametrize("name", SHAPES)
def test_numbers(name):
    def label(*x):
        return float(SHAPES[name](*x[:4]) + 0.05 * x[4])

    assert loss(AutoRegressor(), label) < 0.5 * loss(LinearRegressor(), label)


def test_a_line_costs_little():
    def label(a, b, shop, town, noise):
        return float(2 * a - b + noise)

    assert loss(AutoRegressor(), label) < 1.02 * loss(LinearRegressor(), label)


def test_classes_with_a_bent_boundary():
    def label(a, b, shop, town, noise):
        return "in" if a**2 + b**2 < 1.4 else "out"

    assert loss(AutoClassifier(), label) < 0.3 * loss(LinearClassifier(), label)


@pytest.mark.parametrize(
    ("old", "new"), [(LinearRegressor, AutoRegressor), (LinearClassifier, AutoClassifier)]
)
def test_it_goes_on_from_a_linear_model(old, new):
    stream, linear, auto = examples(old), old(), new()
    for x, y in stream[:1000]:
        learn(linear, x, y)
    auto.load(msgspec.msgpack.decode(msgspec.msgpack.encode(linear.parts(None))), None)
    for x, y in stream[1000:1005]:
        assert predict(auto, x) == pytest.approx(predict(linear, x), abs=30)  # the labels' spread is 2,300
        learn(auto, x, y)
        learn(linear, x, y)


@pytest.mark.parametrize("make", [AutoRegressor, AutoClassifier])
def test_a_young_one_is_small_and_an_old_one_bounded(make):
    model, sizes = make(), []
    for x, y in examples(make):
        learn(model, x, y)
        sizes.append(len(model._block._data))
    assert sizes[30] < 4000
    assert sizes[1100] == sizes[-1] < 70_000
