"""Conformal nearest-neighbour regression.

An example scores the distance from its label to the median label of its nearest neighbours, and its notes
keep that median ready. A new example changes an old one's score only by being as near as those neighbours, or
nearer. The score is then piecewise linear in the candidate label, so `sweep.py` finds the region without
trying labels.
"""

import math
from typing import Any

import numpy as np

from streamcp.conformal import checks
from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.conformal.exact.predictor import ExactPredictor
from streamcp.conformal.exact.rows import Rows
from streamcp.conformal.exact.sweep import intervals, spans_of_pieces
from streamcp.conformal.exact.ties import NOISE, count_against, tied
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals

# The notes on an example: how far its nearest neighbours are, the size of its features, whether the neighbours
# are odd in number, their median label, and the labels on either side of that median.
NEAREST, SIZE, ODD, MEDIAN, BELOW, ABOVE = range(6)


@kernel
def _distances(table: Array, start: int, stop: int, vector: Array) -> Array:
    squares = np.full(stop - start, np.sum(vector[len(table) - 1 :] ** 2))
    for j in range(len(table) - 1):
        values, own = table[j, start:stop], vector[j]
        for i in range(stop - start):
            squares[i] += (values[i] - own) ** 2
    return np.asarray(np.sqrt(squares))


@kernel
def _size(vector: Array) -> float:
    return float(np.abs(vector).max()) if len(vector) else 0.0


@kernel
def _neighbours(distances: Array, labels: Array, size: float) -> tuple[float, Array]:
    """The least distance, and the sorted labels at that distance."""
    nearest = distances.min() if len(distances) else math.inf
    found, count = np.empty(len(labels)), 0
    for i in range(len(labels)):
        if distances[i] < math.inf and tied(distances[i], nearest, size):
            found[count] = labels[i]
            count += 1
    return nearest, np.sort(found[:count])


@inlined
def _label(labels: Array, at: int, skipped: int) -> float:
    at += at >= skipped
    return -math.inf if at < 0 else math.inf if at >= len(labels) else float(labels[at])


@kernel
def _middle(labels: Array, skipped: int) -> tuple[float, float, float, float]:
    """ODD, MEDIAN, BELOW and ABOVE for sorted labels, less the one at `skipped`."""
    half, odd = divmod(len(labels) - (skipped < len(labels)), 2)
    below, above = _label(labels, half - 1, skipped), _label(labels, half + odd, skipped)
    median = _label(labels, half, skipped) if odd else (below + above) / 2 if half else 0.0
    return float(odd), median, below, above


@kernel
def _update(table: Array, notes: Array, start: int, stop: int, changed: int) -> None:
    """Renew the notes of the example that came or left, and of those that have it as a nearest neighbour."""
    vector, labels = table[:-1, changed].copy(), table[-1, start:stop]
    if changed >= start:
        notes[NEAREST, changed], notes[SIZE, changed] = math.inf, _size(vector)
    to_changed, done = _distances(table, start, stop, vector), np.zeros(stop - start, np.bool_)
    for i in range(stop - start):
        nearest, size = notes[NEAREST, start + i], notes[SIZE, start + i]
        if done[i] or not (to_changed[i] < nearest or tied(to_changed[i], nearest, size)):
            continue
        distances = _distances(table, start, stop, table[:-1, start + i].copy())
        twins = np.flatnonzero(distances == 0)
        if len(twins) == 1:
            distances[i] = math.inf
        nearest, found = _neighbours(distances, labels, size)
        for twin in twins:  # examples with the same features share one search
            skipped = int(np.searchsorted(found, labels[twin])) if len(twins) > 1 else len(found)
            at, done[twin] = start + twin, True
            notes[NEAREST, at] = nearest
            notes[ODD, at], notes[MEDIAN, at], notes[BELOW, at], notes[ABOVE, at] = _middle(found, skipped)


@kernel
def _pieces(table: Array, notes: Array, start: int, stop: int, vector: Array) -> tuple[float, Array]:
    """The point prediction, and rows a, b, low, high: an old example scores |a + b·clip(t, low, high)|."""
    distances, labels = _distances(table, start, stop, vector), table[-1, start:stop]
    found = _neighbours(distances, labels, _size(vector))[1]
    point, pieces = _middle(found, len(found))[1], np.empty((4, stop - start))
    for i in range(stop - start):
        at, low, high = start + i, -math.inf, math.inf
        if tied(distances[i], notes[NEAREST, at], notes[SIZE, at]):
            low, high = notes[BELOW, at] - point, notes[ABOVE, at] - point
            fitted, slope = ((notes[MEDIAN, at] + point) / 2, 0.5) if notes[ODD, at] else (point, 1.0)
        elif distances[i] < notes[NEAREST, at]:
            fitted, slope = point, 1.0
        else:
            fitted, slope = notes[MEDIAN, at], 0.0
        pieces[0, i] = labels[i] - fitted if abs(labels[i] - fitted) > NOISE * abs(fitted) else 0.0
        pieces[1, i], pieces[2, i], pieces[3, i] = -slope, low, high
    return point, pieces


class NearestNeighbourRegressor(ExactPredictor):
    """Exact regions from the distance of a label to its nearest neighbour's (Shafer and Vovk 2008, section 5.1).

    If the examples are exchangeable, a region misses with probability at most ε, and exactly ε when smoothed.
    Distance is Euclidean, so scale the features. Of several nearest neighbours, the median label counts.
    With a category, neighbours come from all examples and the rank only from that category.

    Parameters
    ----------
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> neighbour = NearestNeighbourRegressor(0.25, smoothed=False)
    >>> for size, price in [(1, 10), (2, 12), (10, 50), (11, 53)]:
    ...     neighbour.learn_one({"size": size}, price)
    >>> prediction = neighbour.predict_region({"size": 14})
    >>> prediction.point, round(prediction.region.lower, 6), round(prediction.region.upper, 6)
    (53.0, 50.0, 56.0)
    """

    _regresses = True

    def __init__(
        self, epsilon: checks.Epsilon = 0.1, *, window: int = 10_000, smoothed: bool = True, seed: int = 0
    ) -> None:
        super().__init__(epsilon, window=window, smoothed=smoothed, seed=seed)
        self._rows = Rows(notes=6)

    def _fit(self, x: dict[Any, Any], category: Any) -> tuple[float, Array, float]:
        rows = self._rows
        vector = rows.columns.vector(x, learning=False)
        point, pieces = _pieces(rows.table, rows.notes, rows.start, rows.stop, vector)
        # A median, because one vast label must not make all the other scores tie.
        typical = np.partition(np.abs(rows.labels), len(rows) // 2)[len(rows) // 2] if len(rows) else 0.0
        return point, np.ascontiguousarray(pieces[:, rows.members(category)]), abs(point) + float(typical)

    def _predict(self, x: dict[Any, Any], category: Any, seq: int, tie_share: float) -> Prediction[Intervals]:
        point, (a, b, low, high), scale = self._fit(x, category)
        spans = spans_of_pieces(a, b, low, high, self.epsilons, tie_share, scale)
        levels = tuple([intervals(*level, point, scale) for level in zip(self.epsilons, spans, strict=True)])
        return Prediction(
            point, levels, len(a) < 2 or 1 / (len(a) + 1) > min(self.epsilons), seq, category, x=x
        )

    def _rank(self, x: dict[Any, Any], y: Any, category: Any, tie_share: float) -> tuple[float, float]:
        point, (a, b, low, high), scale = self._fit(x, category)
        t = y - point
        greater, equal = count_against(np.abs(a + b * np.clip(t, low, high)), abs(t), scale)
        return abs(t), (greater + tie_share * (equal + 1)) / (len(a) + 1)

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        rows = self._rows
        rows.add(x, y, category)
        _update(rows.table, rows.notes, rows.start, rows.stop, rows.stop - 1)
        if len(rows) > self.window:
            rows.drop_oldest()
            _update(rows.table, rows.notes, rows.start, rows.stop, rows.start - 1)

    def _examples_state(self) -> Any:
        return self._rows.state()

    def _restore_examples(self, state: Any) -> None:
        self._rows.restore(state)
