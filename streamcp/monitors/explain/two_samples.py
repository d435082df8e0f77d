"""Comparing values from before a change with values from after it."""

import functools
import math
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import Array

CONFIDENCE = 0.95
_TILTS = np.geomspace(0.02, 20, 40)


def rounded(value: float) -> float:
    return float(f"{value:.4g}")


def total_variation(before: Array, after: Array, ordered: bool) -> tuple[float, float]:
    """An estimate, less what chance alone would give, and a lower confidence bound.

    The bound rests on the Dvoretzky–Kiefer–Wolfowitz inequality, so it holds for any distributions.
    """
    values = np.unique(np.concatenate([before, after]))
    old, new = (np.searchsorted(np.sort(side), values, "right") / len(side) for side in (before, after))
    gap, noise = old - new, 1 / len(before) + 1 / len(after)
    band = sum(math.sqrt(math.log(4 / (1 - CONFIDENCE)) / (2 * len(side))) for side in (before, after))
    one_sided, interval = float(np.abs(gap).max()), float(gap.max() - gap.min())
    lower = max(0.0, one_sided - band, interval - 2 * band)
    if ordered:
        # Without a change, the squares of these two statistics have means π²/12 and π²/6 times the noise.
        squared = max(one_sided**2 - math.pi**2 / 12 * noise, interval**2 - math.pi**2 / 6 * noise)
    else:
        shares = np.diff((len(before) * old + len(after) * new) / (len(before) + len(after)), prepend=0)
        chance = np.sqrt(np.abs(shares * (1 - shares)) * noise / (2 * math.pi)).sum()
        squared = (np.abs(np.diff(gap, prepend=0)).sum() / 2) ** 2 - chance**2
    return max(math.sqrt(max(squared, 0.0)), lower), lower


@functools.lru_cache(maxsize=8)
def _normal_quantiles(count: int) -> Array:
    return np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])


def normal_scores(values: Array) -> Array:
    """Each value's rank as a Gaussian quantile. Ties share their mean."""
    _, groups, ties = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.add.reduceat(_normal_quantiles(len(values)), np.cumsum(ties) - ties)
    return np.asarray((sums / ties)[groups])


def differs(scores: Array, before: int, level: float) -> bool:
    """Whether the scores after the first `before` have another mean, by a two-sided permutation test."""
    count, centred = len(scores), scores - scores.mean()
    smaller = centred[:before] if 2 * before < count else centred[before:]
    if not len(smaller) or (deviation := float(centred.std())) < 1e-12:
        return False
    spread = deviation * math.sqrt(len(smaller) * (count - len(smaller)) / (count - 1))
    if math.erfc(abs(smaller.sum()) / spread / math.sqrt(2)) > level:
        return False
    # For rare values the Gaussian tail is far too thin. Chernoff's bound is not, but is some 20 times too wide.
    tilts = _TILTS * np.sign(smaller.sum()) / np.abs(centred).max()
    log_tail = len(smaller) * np.log(np.exp(np.outer(tilts, centred)).mean(axis=1)) - tilts * smaller.sum()
    return bool(log_tail.min() * count / (count - len(smaller)) <= math.log(10 * level))
