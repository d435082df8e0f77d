"""A least-squares fit to a queue of examples, which cannot drift.

The fit is a triangular factor R of the design, with the label as its last column, built by Givens rotations.
Nothing is ever subtracted from it. The queue is split in two. The older part has a factor for every few
suffixes, the newer part has one that grows, and the fit merges the two. So an example that has left leaves
no trace, and the fit is a function of the examples and the place of the split. No kernel calls BLAS.

Column 0 is the intercept. With one, examples are measured from a recent `origin`, so epoch times lose no digits.

A new column is 0 in every earlier example, so with 0 as its origin no rotation so far would have touched it. A wide
fit therefore takes it as a row and a column of zeros, with the penalty where they cross, and is not made anew.
"""

import math
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, OwnsArrays, inlined, kernel
from streamcp.conformal.exact.rows import Rows

# A column is collinear if the earlier ones explain all but this share of it, or all but its own rounding.
COLLINEAR, ROUNDING = 1e-10, 1e-15
# Up to this size of factor, a new column refits: that is cheap, and it renews the origin.
LARGEST_REFIT = 32


@inlined
def _rotate_in(factor: Array, row: Array) -> None:
    for j in range(len(row)):
        if row[j] != 0.0:
            length = math.sqrt(factor[j, j] ** 2 + row[j] ** 2)
            if not 1e-150 < length < 1e150:
                length = math.hypot(factor[j, j], row[j])
            cos, sin = factor[j, j] / length, row[j] / length
            factor[j, j] = length
            for k in range(j + 1, len(row)):
                factor[j, k], row[k] = cos * factor[j, k] + sin * row[k], cos * row[k] - sin * factor[j, k]


@kernel
def _absorb(factor: Array, table: Array, start: int, stop: int, origin: Array, one: float) -> None:
    row = np.empty(len(factor))
    for at in range(start, stop):
        row[0] = one
        for j in range(len(table)):
            row[j + 1] = table[j, at] - origin[j]
        _rotate_in(factor, row)


@kernel
def _merge(factor: Array, other: Array) -> None:
    for j in range(len(other)):
        _rotate_in(factor, other[j].copy())


@inlined
def _negligible(factor: Array, j: int, origin: Array, count: int) -> float:
    largest = 0.0
    for i in range(j + 1):
        largest = max(largest, abs(factor[i, j]))
    return COLLINEAR * largest + (ROUNDING * abs(origin[j - 1]) * math.sqrt(count) if j else 0.0)


@kernel
def _drop_collinear(factor: Array, origin: Array, count: int) -> None:
    """Zero the row of each collinear column, and pass what it held to the later ones."""
    for j in range(len(factor) - 1):
        if factor[j, j] <= _negligible(factor, j, origin, count):
            row = factor[j].copy()
            row[j] = 0.0
            factor[j] = 0.0
            _rotate_in(factor, row)


@inlined
def back_substitute(factor: Array, values: Array) -> None:
    """Solve R·v = values in place. Collinear columns get 0."""
    for j in range(len(values) - 1, -1, -1):
        rest = values[j]
        for k in range(j + 1, len(values)):
            rest -= factor[j, k] * values[k]
        values[j] = rest / factor[j, j] if factor[j, j] else 0.0


@kernel
def project(
    factor: Array, origin: Array, one: float, penalty: float, count: int, vector: Array
) -> tuple[float, float, int, Array]:
    """Return an object's fitted value, its leverage x'(X'X + λI)⁻¹x, the rank, and z with R'z = x.

    The leverage is infinite if the examples do not determine the fitted value.
    """
    width = len(factor) - 1
    z, point, leverage, rank = np.zeros(width), 0.0, 0.0, 0
    for j in range(width):
        rest = vector[j - 1] - origin[j - 1] if j else one
        size = abs(rest)
        for i in range(j):
            rest -= factor[i, j] * z[i]
            size += abs(factor[i, j] * z[i])
        if factor[j, j]:
            z[j] = rest / factor[j, j]
            point += z[j] * factor[j, width]
            leverage += z[j] ** 2
            rank += 1
        elif abs(rest) > COLLINEAR * size + _negligible(factor, j, origin, count):
            leverage = math.inf
    for value in vector[width - 1 :]:  # features that no example has had
        if value:
            leverage += value**2 / penalty
    if not (abs(point) < 1e150 and leverage < 1e150):
        leverage = math.inf
    return origin[-1] + (point if abs(point) < 1e150 else 0.0), leverage, rank, z


def _widened(factor: Array, size: int) -> Array:
    """With rows and columns of zeros before the label's."""
    wide, kept = np.zeros((size, size)), len(factor) - 1
    wide[:kept, :kept], wide[:kept, -1], wide[-1, -1] = factor[:-1, :-1], factor[:-1, -1], factor[-1, -1]
    return wide


class LeastSquares(OwnsArrays):
    """Adding an example costs O(d²) for d features, and once examples leave, a fit costs O(d³)."""

    def __init__(self, penalty: float, intercept: bool) -> None:
        self.rows = Rows()
        self.penalty, self.one = penalty, float(intercept)
        self.origin: Array = np.zeros(1)
        self._older = 0
        self._split_size = 2  # of the factor at the split, which the older part's factors keep
        self._newer: Array
        self._factor: Array | None = None
        self._rebuild()

    def add(self, x: dict[Any, Any], y: float, category: Any = None) -> None:
        rows = self.rows
        rows.add(x, y, category)
        self._factor = None
        wider = len(rows.table) > len(self.origin)
        # Five examples are enough for a sound origin.
        if len(rows) in (1, 5) or (wider and (len(rows) < 5 or len(self._newer) < LARGEST_REFIT)):
            self._split()
        else:
            if wider:
                self._extend(len(rows.table) + 1)
            _absorb(self._newer, rows.table, rows.stop - 1, rows.stop, self.origin, self.one)

    def drop_oldest(self) -> None:
        self.rows.drop_oldest()
        self._older -= 1
        self._factor = None
        if self._older <= 0:
            self._split()

    def factor(self) -> Array:
        if self._factor is None:
            rows, factor = self.rows, self._newer.copy()
            blocks, loose = divmod(self._older, self._block)
            if blocks:
                suffix = self._suffixes[blocks - 1]
                _merge(factor, suffix if len(suffix) == len(factor) else _widened(suffix, len(factor)))
            if loose:
                _absorb(factor, rows.table, rows.start, rows.start + loose, self.origin, self.one)
            if not self.penalty:
                _drop_collinear(factor, self.origin, len(rows))
            self._factor = factor
        return self._factor

    def project(self, x: dict[Any, Any]) -> tuple[float, float, int, Array]:
        vector = self.rows.columns.vector(x, learning=False)
        return project(self.factor(), self.origin, self.one, self.penalty, len(self.rows), vector)

    def state(self) -> list[Any]:
        extended = [self._split_size] if self._split_size < len(self._newer) else []
        return [self.rows.state(), self.origin.tolist(), self._older, *extended]

    def restore(self, state: list[Any]) -> None:
        rows, origin, self._older, *extended = state
        self._split_size = extended[0] if extended else len(origin) + 1
        self.rows.restore(rows)
        self.origin = np.array(origin)
        self._rebuild()

    def _extend(self, size: int) -> None:
        new = np.arange(len(self._newer) - 1, size - 1)
        self.origin = np.concatenate([self.origin[:-1], np.zeros(len(new)), self.origin[-1:]])
        self._newer = _widened(self._newer, size)
        self._newer[new, new] = math.sqrt(self.penalty)

    def _split(self) -> None:
        """Count every example as older, and move the origin to the median of the latest few."""
        rows = self.rows
        latest = np.sort(rows.table[:, max(rows.start, rows.stop - 5) : rows.stop])
        self.origin = latest[:, latest.shape[1] // 2] * self.one if len(rows) else np.zeros(len(latest))
        self._older, self._split_size = len(rows), len(self.origin) + 1
        self._rebuild()

    def _rebuild(self) -> None:
        rows, size = self.rows, len(self.origin) + 1
        split, suffix = rows.start + self._older, np.zeros((size, size))
        # So that the factors take about as much memory as the examples.
        self._block = max(8, self._split_size)
        kept = [*range(self._split_size - 1), size - 1]
        self._suffixes = []
        for stop in range(split, rows.start + self._block - 1, -self._block):
            _absorb(suffix, rows.table, stop - self._block, stop, self.origin, self.one)
            self._suffixes.append(suffix.take(kept, 0).take(kept, 1))
        # The penalty is a made-up example for each coefficient. The intercept's lies at the true zero.
        self._newer = np.diag([1.0] * (size - 1) + [0.0])
        self._newer[0, 1:] = -self.origin
        self._newer *= math.sqrt(self.penalty)
        _absorb(self._newer, rows.table, split, rows.stop, self.origin, self.one)
        self._factor = None
