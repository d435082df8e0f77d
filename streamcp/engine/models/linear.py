"""Linear models: on standardised and clipped features, learnt by bounded steps.

A built-in model must take raw features with no tuning, and plain gradient descent diverges on unscaled features or
one spike. So each number is standardised by running moments and clipped (`moments.py`), and each text value
is a feature of its own that counts as 1.

`table` has a row of moments for each feature, and row 0 for the label. `weights` has a column for each of
those rows, with the intercept in the label's place, and a row for each output: one for a number, or one for
each class. An example comes as `rows` and `values`, with one of each for a feature. A feature that is missing, or
has no row yet, is left out, which for a number is the same as being at its mean.

Predicting changes nothing. Learning updates the moments, then takes one gradient step: on the Huber loss of
the standardised label, or on the softmax loss. Inputs, gradient and step size are all bounded, so no example
can move a weight far. The step size never falls to 0, so the model keeps following drift.

Nothing here promises accuracy. The calibrator holds the error rate, and a poor fit gets wide regions.
"""

from array import array
from typing import Any

import numpy as np

from streamcp.conformal import Prediction
from streamcp.conformal.compiled import Array, Direct, grown, inlined, kernel, matrix, pack, unpack, vector
from streamcp.engine.models import moments
from streamcp.engine.models.own_model import NO_ROW, TABLE, TARGET, OwnModel
from streamcp.features import Features, Shape

INTERCEPT = TARGET
WEIGHTS = TABLE + 1
NUMBER_RATE = 0.01  # the step size in the long run: larger follows drift sooner, with noisier weights
CLASS_RATE = 0.03  # the same trade, for the softmax loss
EARLY_LABELS = 10  # the n-th step is larger by 1/(10 + n), so that a new model learns quickly
MOST_CORRECTION = 0.5  # one step removes at most this share of a number's error, so it never overshoots
HUBER = 1.0  # in standard deviations of the label: a larger error pulls no harder
MOST_MIXES = 32  # of text values whose rows a model keeps at hand


@inlined
def arrays(block: int) -> tuple[Array, Array]:
    return vector(block, TABLE, moments.MOMENTS), matrix(block, WEIGHTS, np.float64)


@inlined
def _example(block: int, rows: bytes, values: bytes) -> tuple[Array, Array, Array, Array]:
    table, weights = arrays(block)
    return table, weights, np.frombuffer(rows, np.int64), np.frombuffer(values, np.float64)


@inlined
def activation(table: Array, weights: Array, output: int, rows: Array, values: Array) -> float:
    total: float = weights[output, INTERCEPT]
    for at, row in enumerate(rows):
        if row != NO_ROW:
            total += weights[output, row] * moments.standardised(table, row, values[at])
    return total


@inlined
def _learn_moments(table: Array, rows: Array, values: Array, final_rate: float) -> float:
    """Return the step size: larger at first, and never enough to overshoot this example."""
    norm = 1.0
    for at, row in enumerate(rows):
        if row != NO_ROW:
            moments.learn(table, row, values[at])
            norm += moments.standardised(table, row, values[at]) ** 2
    return float(min(final_rate + 1.0 / (EARLY_LABELS + table[TARGET].count), MOST_CORRECTION / norm))


@inlined
def _step(table: Array, weights: Array, output: int, rows: Array, values: Array, step: float) -> None:
    weights[output, INTERCEPT] += step
    for at, row in enumerate(rows):
        if row != NO_ROW:
            weights[output, row] += step * moments.standardised(table, row, values[at])


@kernel
def softmax(table: Array, weights: Array, rows: Array, values: Array) -> Array:
    odds = np.empty(len(weights))
    for output in range(len(weights)):
        odds[output] = activation(table, weights, output, rows, values)
    odds = np.exp(odds - odds.max())
    probabilities: Array = odds / odds.sum()
    return probabilities


@kernel
def point(table: Array, weights: Array, rows: Array, values: Array) -> float:
    return float(table[TARGET].mean + table[TARGET].spread * activation(table, weights, 0, rows, values))


@kernel
def fit(table: Array, weights: Array, rows: Array, values: Array, y: float) -> None:
    moments.learn(table, TARGET, y)
    rate, target = _learn_moments(table, rows, values, NUMBER_RATE), table[TARGET]
    if target.spread > 0:
        error = (y - target.mean) / target.spread - activation(table, weights, 0, rows, values)
        _step(table, weights, 0, rows, values, rate * min(max(error, -HUBER), HUBER))


@Direct
@kernel
def _predict_number(block: int, packed_rows: bytes, packed_values: bytes) -> float:
    table, weights, rows, values = _example(block, packed_rows, packed_values)
    return point(table, weights, rows, values)


@Direct
@kernel
def _learn_number(block: int, packed_rows: bytes, packed_values: bytes, y: float) -> None:
    table, weights, rows, values = _example(block, packed_rows, packed_values)
    fit(table, weights, rows, values, y)


@Direct
@kernel
def _predict_classes(block: int, packed_rows: bytes, packed_values: bytes) -> Array:
    table, weights, rows, values = _example(block, packed_rows, packed_values)
    return softmax(table, weights, rows, values)


@kernel
def fit_class(table: Array, weights: Array, rows: Array, values: Array, label: int) -> None:
    table[TARGET].count += 1
    rate = _learn_moments(table, rows, values, CLASS_RATE)
    probabilities = softmax(table, weights, rows, values)
    for output in range(len(weights)):
        _step(table, weights, output, rows, values, rate * ((output == label) - probabilities[output]))


@Direct
@kernel
def _learn_class(block: int, packed_rows: bytes, packed_values: bytes, label: int) -> None:
    table, weights, rows, values = _example(block, packed_rows, packed_values)
    fit_class(table, weights, rows, values, label)


class Linear(OwnModel):
    def __init__(self, most_categories: int = 1000, *more: Array) -> None:
        super().__init__(most_categories, np.zeros((1, 1)), *more)
        self._classes: dict[Any, int] = {}
        self._shape: Shape | None = None
        self._known: dict[tuple[str, ...], bytes] = {}  # the places of examples of that shape, by their texts

    @property
    def handle(self) -> int:
        return self._block.handle

    def places_of(self, features: Features, learning: bool) -> bytes:
        """Where its features are in the arrays, packed for a kernel. Learning makes room for new ones."""
        shape = features.shape
        if shape is not self._shape:
            self._shape, self._known = shape, {}
        elif (packed := self._known.get(features.texts)) is not None:
            return packed
        before = self._sizes()
        places = self._places(features, learning)
        if learning and self._sizes() != before:
            self._make_room()
        packed = array("q", places).tobytes()
        if len(self._known) < MOST_MIXES and self._is_lasting(places):
            self._known[features.texts] = packed
        return packed

    def _places(self, features: Features, learning: bool) -> list[int]:
        texts, shape = iter(features.texts), features.shape
        return [
            self._row((name, next(texts)) if is_text else name, learning)
            for name, is_text in zip(shape.names, shape.is_text, strict=True)
        ]

    def _is_lasting(self, places: list[int]) -> bool:
        return NO_ROW not in places

    def _output(self, y: Any) -> int:
        if y not in self._classes:
            self._classes[y] = len(self._classes)
            self._make_room()
        return self._classes[y]

    def _sizes(self) -> tuple[int, ...]:
        return (self._capacity,)

    def _make_room(self) -> None:
        self._block.fill(*self._grown(self._block.arrays()))

    def _grown(self, arrays: list[Array]) -> list[Array]:
        arrays[WEIGHTS] = grown(arrays[WEIGHTS], len(self._classes) or 1, self._capacity)
        return arrays

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"weights": pack(self._block[WEIGHTS]), "classes": list(self._classes)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._block.replace({WEIGHTS: unpack(state["weights"], "f8")})
        self._shape = None
        self._classes = {name: output for output, name in enumerate(state["classes"])}


class LinearRegressor(Linear):
    """Linear regression that survives unscaled features, spikes and a wild label."""

    def predict(self, features: Features, seq: int) -> tuple[float, bytes]:
        return _predict_number.call(
            self._block.handle, self.places_of(features, False), features.numbers
        ), b""

    def learn(self, features: Features, y: float, issued: Prediction[Any]) -> None:
        rows = self.places_of(features, True)
        _learn_number.call(self._block.handle, rows, features.numbers, y)


class LinearClassifier(Linear):
    """Softmax regression that survives unscaled features and spikes."""

    def predict(self, features: Features, seq: int) -> tuple[dict[Any, float], bytes]:
        rows = self.places_of(features, False)
        probabilities = _predict_classes.call(self._block.handle, rows, features.numbers)
        return dict(zip(self._classes, probabilities.tolist())), b""  # noqa: B905 (there is a row before any class)

    def learn(self, features: Features, y: Any, issued: Prediction[Any]) -> None:
        output, rows = self._output(y), self.places_of(features, True)
        _learn_class.call(self._block.handle, rows, features.numbers, output)
