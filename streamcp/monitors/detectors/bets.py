"""What each bet pays. Every one is fair when nothing has changed."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import Array, kernel

KINDS = ("under_coverage", "over_coverage", "scores_larger", "scores_smaller", "bias")
UNDER, OVER, LARGER, SMALLER, BIAS = range(len(KINDS))
MOST_BETS = 6
BET_COUNTS = np.array([5, 2, 4, 3, 6])

# Coverage bets multiply the odds of a miss. The boldest is for a sudden fault, in which nearly every region
# misses: adaptive calibration ends that within a dozen labels, too soon for the others.
ODDS = np.array([[1.3, 1.7, 2.5, 5.0, 20.0], [0.7, 0.35, 0.0, 0.0, 0.0]])
RECOVERY_ODDS = np.array([1.4, 0.7])

_HALF = [0, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35]
EDGES = np.array([*_HALF, 0.5, *(1 - edge for edge in reversed(_HALF))])
# Every edge is a whole number of thousandths.
_CELLS = (
    (np.searchsorted(EDGES, (np.arange(1001) + 0.5) / 1000) - 1).clip(max=len(EDGES) - 2).astype(np.uint8)
)


def payoffs_of(cdf: Callable[[float], float]) -> Array:
    return np.asarray(np.diff([0.0, *map(cdf, EDGES[1:-1]), 1.0]) / np.diff(EDGES))


def _power(exponent: float) -> Array:
    return payoffs_of(lambda p: p**exponent)


def shift(distance: float) -> Array:
    return payoffs_of(lambda p: NormalDist().cdf(NormalDist().inv_cdf(p) + distance))


# By kind, cell and bet.
PAYOFFS = np.zeros((len(KINDS), len(EDGES) - 1, MOST_BETS))
PAYOFFS[LARGER, :, :4] = np.transpose([_power(exponent) for exponent in (0.85, 0.7, 0.5, 0.25)])
PAYOFFS[SMALLER, :, :3] = np.transpose([_power(exponent) for exponent in (1.2, 1.6, 2.5)])
PAYOFFS[BIAS] = np.transpose([shift(distance) for distance in (0.2, -0.2, 0.45, -0.45, 1, -1)])


@kernel
def cell_of(p_value: float) -> int:
    return int(_CELLS[int(p_value * 1000)])


@kernel
def coverage_payoff(odds: float, missed: int, rate: float) -> float:
    return (odds if missed else 1.0) / (1.0 - rate + rate * odds)


@kernel
def payoff(kind: int, bet: int, seen: int, rate: float) -> float:
    """`seen` is a miss for a coverage bet against `rate`, and a cell for any other."""
    if kind <= OVER:
        return coverage_payoff(ODDS[kind, bet], seen, rate)
    return float(PAYOFFS[kind, seen, bet])
