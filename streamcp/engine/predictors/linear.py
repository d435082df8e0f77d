"""The default models: linear, on standardised and clipped features, learnt by bounded steps."""

from typing import Any

import numpy as np
from river import base

from streamcp.conformal.checks import LARGEST
from streamcp.conformal.compiled import Array, Direct, grown, inlined, kernel, pack, unpack
from streamcp.engine.predictors import moments
from streamcp.engine.predictors.own_model import TARGET, OwnModel

INTERCEPT = TARGET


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
    return float(min(final_rate + 1.0 / (10 + table[TARGET].count), 0.5 / norm))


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
    rate, target = _learn_moments(table, pairs, 0.01), table[TARGET]
    if target.spread > 0:
        error = (y - target.mean) / target.spread - _activation(table, weights, 0, pairs)
        _step(table, weights, 0, pairs, rate * min(max(error, -1.0), 1.0))  # the Huber loss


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
    rate = _learn_moments(table, pairs, 0.03)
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
