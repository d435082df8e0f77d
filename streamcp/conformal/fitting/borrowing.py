"""A warm start: a new key's regions come from a prior pooled over keys, until it has labels of its own.

For numbers, an error is measured in a unit that starts as what is usual for a prediction of its size, and moves to the
key's own errors as they come. The prior has the quantiles of that ratio for keys with as few labels, so it also knows
how poor a young model is. Once the key's own interval is bounded, the prior's weight falls to 0 over `FADE` labels.

For classes, a new window starts with scores that stand for the prior's, and the key's own push them out.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.conformal.tracker import allowed_misses
from streamcp.priors import AGES, SHARES, Pooled, Prior

FADE = 30  # labels: an adaptive interval takes about so many past its warm-up to find its scale
PRIOR_LABELS = 4.0  # what the pooled unit counts for beside the key's own errors
FEWEST_SEEDS, SEEDS_IN_TAIL = 50, 5
FLOORS = (
    0.001,
    0.01,
    0.1,
    0.3,
    1.0,
    3.0,
    10.0,
    1000.0,
)  # in typical predictions: from errors in proportion, to level ones
FEWEST_PER_KEY, ENOUGH = (
    10,
    2000,
)  # errors at each age. Thick keys must not drown the thin, which new ones resemble
Errors = Sequence[tuple[float, float, int]]
"""A key's first outcomes: each one's prediction and residual, and how many labels had come at its issue."""


def usual_error(prior: Prior, point: float) -> float:
    return prior.size * (abs(point) + prior.floor)


def weight(epsilon: float, settled: int) -> float:
    return min(max(1.0 - (settled - (math.ceil(1 / epsilon) - 2)) / FADE, 0.0), 1.0)


class Loan:
    """The prior's distribution for one label. `own` is the count and the sum of the key's errors, in usual errors."""

    def __init__(self, prior: Prior, point: float, own: Sequence[float]) -> None:
        unit = usual_error(prior, point) * (PRIOR_LABELS + own[1]) / (PRIOR_LABELS + own[0])
        pooled = prior.by_age[min(bisect_right(AGES, own[0]), len(prior.by_age)) - 1]
        self._shares, scores = _known(pooled)
        self._values = point + unit * scores

    def quantile(self, share: float) -> float:
        """Infinite where the prior has too few scores."""
        if not len(self._shares):
            return math.copysign(math.inf, share - 0.5)
        return float(np.interp(share, self._shares, self._values, -math.inf, math.inf))

    def exceeds(self, threshold: float) -> float | None:
        return 1.0 - float(np.interp(threshold, self._values, self._shares)) if len(self._shares) else None


def _known(pooled: Pooled) -> tuple[Array, Array]:
    values = np.array(pooled.quantiles, float)
    return np.array(SHARES)[~np.isnan(values)], values[~np.isnan(values)]


def seeds(prior: Prior, epsilon: float, window: int) -> Array:
    """Scores of classes, in an order in which any stretch is a fair sample."""
    pooled = prior.by_age[0]
    shares, scores = _known(pooled)
    count = min(max(FEWEST_SEEDS, math.ceil(SEEDS_IN_TAIL / epsilon)), window, pooled.count) * bool(
        len(shares)
    )
    order = np.argsort(np.arange(count) * (5**0.5 - 1) / 2 % 1)
    return np.interp((order + 1) / (count + 1), shares, scores) if count else np.zeros(0)


def pooled(scores: Sequence[float] | Array) -> Pooled:
    """Each quantile is the order statistic that a new score passes no more often than it should."""
    ordered, found = np.sort(np.clip(scores, -1e100, 1e100)).tolist(), []
    for at, share in enumerate(SHARES):
        rank = allowed_misses(SHARES[min(at, len(SHARES) - 1 - at)], len(ordered) + 1)
        found.append(ordered[rank - 1 if share <= 0.5 else -rank] if rank else None)
    return Pooled(len(ordered), tuple(found))


def prior_of_errors(keys: Sequence[Errors], is_served: bool) -> Prior:
    """A served model does not age with the key, so any of its errors can stand for one at any earlier age."""
    tables = [np.array(errors) for errors in keys]
    most = max(FEWEST_PER_KEY, ENOUGH // len(tables))
    size, floor = _unit(np.concatenate([table[: max(most, AGES[-1])] for table in tables]))
    scores: list[list[float]] = [[] for _ in AGES]
    for points, errors, known in (table.T for table in tables):
        ratios, ages = errors / (size * (np.abs(points) + floor)), known.astype(int)
        sums = np.append(0.0, np.cumsum(np.abs(ratios)))
        for own, first, end in zip(scores, AGES, (*AGES[1:], 2 * AGES[-1]), strict=True):
            rows = np.flatnonzero((ages >= first) & (is_served | (ages < end)))[:most]
            seen = first if is_served else ages[rows]
            own += (
                ratios[rows]
                * (PRIOR_LABELS + seen)
                / (PRIOR_LABELS + sums[ages[rows]] - sums[ages[rows] - seen])
            ).tolist()
    # An age that few keys have reached is left to the one before it.
    reached = sum(len(own) >= min(len(scores[0]), ENOUGH // 10) for own in scores)
    return Prior(1, "residual", is_served, tuple(map(pooled, scores[:reached])), size, floor)


def _unit(table: Array) -> tuple[float, float]:
    """The size and floor under which the errors are likeliest, as Laplace's."""
    points, errors = np.abs(table[:, 0]), np.abs(table[:, 1])
    typical = max(float(np.median(points) or points.mean()), 1e-100) if points.any() else 1.0
    fits = [
        (max(float(np.mean(errors / (points + share * typical))), 1e-100), share * typical)
        for share in FLOORS
    ]
    return min(fits, key=lambda fit: math.log(fit[0]) + np.log(points + fit[1]).mean())
