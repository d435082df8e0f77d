"""Conformal ridge regression and least squares.

An exact p-value fits the model again with the new example among the old, and ranks its residual among theirs.
Each residual of that fit is linear in the candidate label. So `_lines` works out every line from the one fit
to the old examples, and `sweep.py` finds the region without trying labels.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from streamcp.conformal import checks
from streamcp.conformal.compiled import Array, kernel
from streamcp.conformal.exact.least_squares import LeastSquares, back_substitute
from streamcp.conformal.exact.predictor import ExactPredictor
from streamcp.conformal.exact.sweep import EVERYTHING, intervals, spans_of_lines
from streamcp.conformal.exact.ties import NOISE, RELATIVE
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals

ALONE = 1e-10  # an example whose leverage is this near 1 is fitted by itself alone


@kernel
def _lines(
    table: Array,
    start: int,
    stop: int,
    factor: Array,
    origin: Array,
    one: float,
    z: Array,
    leverage: float,
    deleted: bool,
) -> tuple[Array, Array, float, float]:
    """Return a, b, unit and the labels' size. Old examples score unit·|a + b·t|, and the new one unit·|t|."""
    count, width = stop - start, len(z)
    weights, pull = factor[:width, width].copy(), z.copy()
    back_substitute(factor, weights)
    back_substitute(factor, pull)
    labels, a, b, scale = table[-1, start:stop], np.empty(count), np.empty(count), 0.0
    for i in range(count):
        a[i], b[i] = labels[i] - origin[-1] - one * weights[0], -one * pull[0]
        scale = max(scale, abs(labels[i]))
    for j in range(1, width):
        values, centre, weight, slope = table[j - 1, start:stop], origin[j - 1], weights[j], pull[j]
        for i in range(count):
            a[i] -= weight * (values[i] - centre)
            b[i] -= slope * (values[i] - centre)
    unit = 1 / (1 + leverage)  # 0 if the new example is fitted by itself alone
    stretch = 1 + leverage if unit and not deleted else 1.0
    for i in range(count):
        a[i] = a[i] * stretch if abs(a[i]) > NOISE * scale else 0.0
    if not unit:
        b[:] = 0.0
    if not deleted:
        return a, b, unit, scale
    spare = 1 - _leverages(table, start, stop, factor, origin, one) + b * b * unit
    for i in range(count):
        a[i], b[i] = (a[i] / spare[i], b[i] * unit / spare[i]) if spare[i] > ALONE else (0.0, 0.0)
    return a, b, 1.0 if unit > ALONE else 0.0, scale


@kernel
def _leverages(table: Array, start: int, stop: int, factor: Array, origin: Array, one: float) -> Array:
    z, leverages = np.zeros((len(table), stop - start)), np.zeros(stop - start)
    for j in range(len(z)):
        if factor[j, j]:
            for i in range(stop - start):
                z[j, i] = table[j - 1, start + i] - origin[j - 1] if j else one
            for k in range(j):
                entry = factor[k, j]
                for i in range(stop - start):
                    z[j, i] -= entry * z[k, i]
            for i in range(stop - start):
                z[j, i] /= factor[j, j]
                leverages[i] += z[j, i] ** 2
    return leverages


@kernel
def _p_value(a: Array, b: Array, t: float, scale: float, share: float) -> float:
    """The rule of `ties.tied`, without branches so that the loop vectorises."""
    own, greater, equal = abs(t), 0, 1
    for i in range(len(a)):
        score = abs(a[i] + b[i] * t)
        slack = max(RELATIVE * min(score, own), NOISE * scale)
        greater += score - own > slack
        equal += abs(score - own) <= slack
    return (greater + share * equal) / (len(a) + 1)


class _Fit(NamedTuple):
    point: float
    a: Array
    b: Array
    unit: float
    scale: float
    saturated: bool


class RidgeRegressor(ExactPredictor):
    """Exact regions from the absolute residuals of ridge regression (Shafer and Vovk 2008, section 5.1).

    If the examples are exchangeable, a region misses with probability at most ε, and exactly ε when smoothed,
    whether or not the labels are linear. A region may have gaps, rays and single points.

    An example about which the others say nothing, as when least squares meets a new text value, scores 0.
    With a category, the fit uses all examples and the rank only that category.
    An event costs O(nd + d³) for n examples and d features, or O(nd² + d³) with `deleted`.

    Parameters
    ----------
    epsilon
        The error rate, or several.
    penalty
        Shrinks every coefficient, the intercept too. 0 is least squares.
    intercept
        Whether to fit a constant term.
    deleted
        Whether each example is scored by a fit that leaves it out.
    window
        How many of the latest examples are kept.
    smoothed
        Whether p-values break ties at random.
    seed
        Fixes the random draws.

    Examples
    --------
    >>> ridge = RidgeRegressor(0.2, penalty=0, smoothed=False)
    >>> for hour, load in enumerate([1.0, 3.2, 4.9, 7.1, 9.0, 10.8, 13.1, 15.0, 16.9]):
    ...     ridge.learn_one({"hour": hour}, load)
    >>> prediction = ridge.predict_region({"hour": 4})
    >>> round(prediction.point, 2), 9.1 in prediction.region, 9.5 in prediction.region
    (9.0, True, False)
    """

    _regresses = True

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        penalty: float = 1.0,
        intercept: bool = True,
        deleted: bool = False,
        window: int = 10_000,
        smoothed: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(epsilon, window=window, smoothed=smoothed, seed=seed)
        self.penalty = checks.number("penalty", penalty)
        if self.penalty < 0:
            raise ValueError(f"penalty must be 0 or more; got {penalty!r}")
        self.intercept, self.deleted = bool(intercept), bool(deleted)
        self._model = LeastSquares(self.penalty, self.intercept)
        self._latest: tuple[dict[Any, Any], Any, _Fit] | None = None

    def _fit(self, x: dict[Any, Any], category: Any) -> _Fit:
        """A label that comes straight after its prediction reuses that fit."""
        if self._latest and self._latest[0] == x and self._latest[1] == category:
            return self._latest[2]
        model, rows = self._model, self._model.rows
        point, leverage, rank, z = model.project(x)
        a, b, unit, scale = _lines(
            rows.table,
            rows.start,
            rows.stop,
            model.factor(),
            model.origin,
            model.one,
            z,
            leverage,
            self.deleted,
        )
        if unit:
            scale *= math.sqrt(1 + leverage)  # extrapolation magnifies the rounding
        members = rows.members(category)
        fit = _Fit(point, a[members], b[members], unit, scale, not self.penalty and len(rows) <= rank)
        self._latest = dict(x), category, fit
        return fit

    def _predict(self, x: dict[Any, Any], category: Any, seq: int, tie_share: float) -> Prediction[Intervals]:
        point, a, b, unit, scale, saturated = self._fit(x, category)
        if unit:
            spans = spans_of_lines(a, b, self.epsilons, tie_share, scale)
        else:
            p_value = _p_value(a, b, 0.0, scale, tie_share)
            spans = [EVERYTHING if p_value > epsilon else [] for epsilon in self.epsilons]
        levels = tuple([intervals(*level, point, scale) for level in zip(self.epsilons, spans, strict=True)])
        warming_up = saturated or 1 / (len(a) + 1) > min(self.epsilons)
        return Prediction(point, levels, warming_up, seq, category, x=x)

    def _rank(self, x: dict[Any, Any], y: Any, category: Any, tie_share: float) -> tuple[float, float]:
        point, a, b, unit, scale, _ = self._fit(x, category)
        t = y - point if unit else 0.0
        return unit * abs(t), _p_value(a, b, t, scale, tie_share)

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        self._model.add(x, y, category)
        self._latest = None
        if len(self._model.rows) > self.window:
            self._model.drop_oldest()

    def _options(self) -> list[Any]:
        return [self.penalty, self.intercept, self.deleted]

    def _examples_state(self) -> Any:
        return self._model.state()

    def _restore_examples(self, state: Any) -> None:
        self._model.restore(state)
        self._latest = None
