"""The default models: linear, on standardised and clipped features, learnt by bounded steps.

A default must take raw features with no tuning, and plain gradient descent diverges on unscaled features or
one spike. So each number is standardised by running moments and clipped (`moments.py`), and each text value
is a feature of its own that counts as 1.

`table` has a row of moments for each feature, and row 0 for the label. `weights` has a column for each of
those rows, with the intercept in the label's place, and a row for each output: one for a number, or one for
each class. An example comes as `pairs`: a row's index, then its value, and so on. A missing feature is left
out, which for a number is the same as being at its mean.

Predicting changes nothing. Learning updates the moments, then takes one gradient step: on the Huber loss of
the standardised label, or on the softmax loss. Inputs, gradient and step size are all bounded, so no example
can move a weight far. The step size never falls to 0, so the model keeps following drift.

Nothing here promises accuracy. The calibrator holds the error rate, and a poor fit gets wide regions.
"""

from typing import Any

import numpy as np
from river import base

from streamcp.conformal.checks import LARGEST
from streamcp.conformal.compiled import Array, Direct, grown, inlined, kernel, pack, unpack
from streamcp.engine.predictors import moments
from streamcp.engine.predictors.own_model import TARGET, OwnModel

INTERCEPT = TARGET
NUMBER_RATE = 0.01  # the step size in the long run: larger follows drift sooner, with noisier weights
CLASS_RATE = 0.03  # the same trade, for the softmax loss
EARLY_LABELS = 10  # the n-th step is larger by 1/(10 + n), so that a new model learns quickly
MOST_CORRECTION = 0.5  # one step removes at most this share of a number's error, so it never overshoots
HUBER = 1.0  # in standard deviations of the label: a larger error pulls no harder


@inlined
def _activation(table: Array, weights: Array, output: int, pairs: Array) -> float:
    total: float = weights[output, INTERCEPT]
    for at in range(0, len(pairs), 2):
        row = int(pairs[at])
        total += weights[output, row] * moments.standardised(table, row, pairs[at + 1])
    return total


@inlined
def _learn_moments(table: Array, pairs: Array, final_rate: float) -> float:
    """Return the step size: larger at first, and never enough to overshoot this example."""
    norm = 1.0
    for at in range(0, len(pairs), 2):
        moments.learn(table, int(pairs[at]), pairs[at + 1])
        norm += moments.standardised(table, int(pairs[at]), pairs[at + 1]) ** 2
    return float(min(final_rate + 1.0 / (EARLY_LABELS + table[TARGET].count), MOST_CORRECTION / norm))


@inlined
def _step(table: Array, weights: Array, output: int, pairs: Array, step: float) -> None:
    weights[output, INTERCEPT] += step
    for at in range(0, len(pairs), 2):
        row = int(pairs[at])
        weights[output, row] += step * moments.standardised(table, row, pairs[at + 1])


@kernel
def _predict(table: Array, weights: Array, pairs: Array) -> float:
    return float(table[TARGET].mean + table[TARGET].spread * _activation(table, weights, 0, pairs))


@kernel
def _learn_number(table: Array, weights: Array, pairs: Array, y: float) -> None:
    moments.learn(table, TARGET, y)
    rate, target = _learn_moments(table, pairs, NUMBER_RATE), table[TARGET]
    if target.spread > 0:
        error = (y - target.mean) / target.spread - _activation(table, weights, 0, pairs)
        _step(table, weights, 0, pairs, rate * min(max(error, -HUBER), HUBER))


@kernel
def _run(table: Array, weights: Array, pairs: Array, values: Array, labels: Array) -> Array:
    points = np.empty(len(labels))
    for at in range(len(labels)):
        for feature in range(values.shape[1]):
            pairs[2 * feature + 1] = values[at, feature]
        points[at] = _predict(table, weights, pairs)
        _learn_number(table, weights, pairs, labels[at])
    return points


@kernel
def _softmax(table: Array, weights: Array, pairs: Array) -> Array:
    odds = np.empty(len(weights))
    for output in range(len(weights)):
        odds[output] = _activation(table, weights, output, pairs)
    odds = np.exp(odds - odds.max())
    probabilities: Array = odds / odds.sum()
    return probabilities


@kernel
def _learn_class(table: Array, weights: Array, pairs: Array, label: int) -> None:
    table[TARGET].count += 1
    rate = _learn_moments(table, pairs, CLASS_RATE)
    probabilities = _softmax(table, weights, pairs)
    for output in range(len(weights)):
        _step(table, weights, output, pairs, rate * ((output == label) - probabilities[output]))


_predict_one, _learn_one = Direct(_predict), Direct(_learn_number)


class _Linear(OwnModel):
    def __init__(self, most_categories: int = 1000) -> None:
        super().__init__(most_categories)
        self._weights = np.zeros((1, 1))
        self._classes: dict[Any, int] = {}

    def _prepare(self, x: dict[Any, Any]) -> Array:
        pairs = self._encode(x, learning=True)
        shape = (len(self._classes) or 1, len(self._table))
        if self._weights.shape != shape:
            self._weights = grown(self._weights, *shape)
        return pairs

    def state(self) -> dict[str, Any]:
        return super().state() | {"weights": pack(self._weights), "classes": list(self._classes)}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._weights = unpack(state["weights"], "f8")
        self._classes = {name: output for output, name in enumerate(state["classes"])}


class LinearRegressor(_Linear, base.Regressor):
    """Linear regression that survives unscaled features, spikes and a wild label."""

    def predict_one(self, x: dict[Any, Any]) -> float:
        return _predict_one.call(self._table, self._weights, self._encode(x, learning=False))

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        pairs = self._prepare(x)
        _learn_one.call(self._table, self._weights, pairs, float(y))

    def try_run(self, names: list[str], values: Array, labels: Array) -> tuple[Array, tuple[Array, Array]]:
        """Predict and learn each row in turn, on a copy. Returns the predictions, and what `keep` takes."""
        pairs = self._encode(dict.fromkeys(names, 0.0), learning=False)
        if len(pairs) < 2 * len(names):
            raise ValueError("a feature is new")
        table, weights = self._table.copy(), self._weights.copy()
        points = _run(table, weights, pairs, np.ascontiguousarray(values), labels)
        if not (np.abs(points) < LARGEST).all():
            raise ValueError("a prediction is out of range")
        return points, (table, weights)

    def keep(self, learnt: tuple[Array, Array]) -> None:
        self._table, self._weights = learnt


class LinearClassifier(_Linear, base.Classifier):
    """Softmax regression that survives unscaled features and spikes."""

    @property
    def _multiclass(self) -> bool:
        return True

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        probabilities = _softmax(self._table, self._weights, self._encode(x, learning=False))
        return dict(zip(self._classes, probabilities.tolist(), strict=False))

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        label = self._classes.setdefault(y, len(self._classes))
        pairs = self._prepare(x)
        _learn_class(self._table, self._weights, pairs, label)
