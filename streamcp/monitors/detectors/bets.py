"""What each bet pays. Every one is fair when nothing has changed.

A bet multiplies its capital by a payoff on each event. The payoff is a likelihood ratio: the chance of what
was seen under one kind of change, over its chance under none. So its mean is 1 while nothing has changed, and
the capital tends to grow once that change has come. The size of a change is unknown, so each detector has
several bets, from timid to bold.

A coverage bet sees a miss or a hit, and backs odds of a miss that are some multiple of those at a given rate.
A bet on more misses pays below 1 on average if there are fewer, and the reverse.

A rank bet sees a p-value, which is uniform while scores are exchangeable, and backs another distribution. The
p-value falls in one of 18 cells, and pays that distribution's mass there over the cell's width. So payoffs
are bounded, and come from a table.

A kind's code is its place in `KINDS`. Saved state holds the codes, so the order is fixed. `alerts.py` has
each kind's severity and wording.
"""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import Array, kernel

KINDS = ("under_coverage", "over_coverage", "scores_larger", "scores_smaller", "bias")
UNDER, OVER, LARGER, SMALLER, BIAS = range(len(KINDS))
MOST_BETS = 6
BET_COUNTS = np.array([6, 2, 5, 3, 6])

# Coverage bets multiply the odds of a miss. That at 20 is for a sudden fault, in which nearly every region
# misses: adaptive calibration ends that within a dozen labels, too soon for the others.
ODDS = np.array([[1.3, 1.7, 2.5, 5.0, 20.0, 300.0], [0.7, 0.35, 0.0, 0.0, 0.0, 0.0]])
# The last counts only misses by a gross error. Those are no likelier than misses, so it is fair too. And they seldom
# come in runs even where misses do, so it stays quick on a stream whose dependence has slowed the others.
# The last bet on larger scores is its like, and counts only gross errors that rank in the top tenth.
GROSS_BETS = np.array([5, -1, 4, -1, -1])
GROSS_ERROR = 5.0  # times the mean error: four standard deviations, if errors are Gaussian
BOLD = 3  # from this bet on, they also look for an open incident getting much worse
# A page ends once its own odds of a miss are ruled out, or the nearer of these.
LEAST_FAULT, MOST_FAULT = 1.25, 4.0

# The powers k of distribution functions p^k, and the shifts of a Gaussian, each from timid to bold.
LARGER_POWERS, SMALLER_POWERS = (0.85, 0.7, 0.5, 0.25), (1.2, 1.6, 2.5)
BIAS_SHIFTS = (0.2, -0.2, 0.45, -0.45, 1, -1)  # the even places back higher labels

# Cells are narrow in the tails, where payoffs change fastest.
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
PAYOFFS[LARGER, :, :4] = np.transpose([_power(exponent) for exponent in LARGER_POWERS])
PAYOFFS[LARGER, :, 4] = np.where(EDGES[1:] <= 0.1, ODDS[UNDER, 5], 1.0) / (0.9 + 0.1 * ODDS[UNDER, 5])
PAYOFFS[SMALLER, :, :3] = np.transpose([_power(exponent) for exponent in SMALLER_POWERS])
PAYOFFS[BIAS] = np.transpose([shift(distance) for distance in BIAS_SHIFTS])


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
