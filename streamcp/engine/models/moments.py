"""A running mean and spread that one wild value cannot ruin.

A table has a `MOMENTS` row for each feature. A new value counts for at most `WILD` standard deviations, but
that needs a spread to measure by. So the first `EARLY` values are kept, and the farthest from their median is
pulled in by the distance of the next farthest. After a constant start, the first two values that differ bound
each other in the same way, once the second has come.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel

EARLY = 8  # values kept whole: more would give a surer start, and a larger row
MOMENTS = np.dtype(
    [
        ("count", "i8"),
        ("mean", "f8"),
        ("spread", "f8"),
        ("early", "f8", EARLY),
        ("usual", "f8"),
        ("unusual", "i8"),  # how many values have differed from the usual one, counted as far as 2
        ("first_gap", "f8"),  # by how much the first of them did
    ]
)
CLIP = 4.0  # standard deviations: ordinary values pass, and a spike cannot swamp a model
WILD = 10.0  # standard deviations: lower would resist outliers more, and follow a real jump more slowly
MEMORY = 10_000  # values: older ones fade, so that the moments follow drift


@inlined
def standardised(table: Array, row: int, value: float) -> float:
    """In standard deviations from the mean, clipped. NaN stands for a category, which counts as 1."""
    if math.isnan(value):
        return 1.0
    moments = table[row]
    return min(max((value - moments.mean) / moments.spread, -CLIP), CLIP) if moments.spread > 0 else 0.0


@kernel
def _middle(values: Array) -> float:
    """A median. Ranks find it, because a wild value would swamp any sum of distances."""
    for value in values:
        if 2 * max((values < value).sum(), (values > value).sum()) <= len(values):
            return float(value)
    return math.nan


@kernel
def _robust_start(values: Array) -> tuple[float, float]:
    """Moments of a few values, of which one may be wild."""
    middle = _middle(values)
    farthest = runner_up = 0.0
    for value in values:
        distance = abs(value - middle)
        farthest, runner_up = max(farthest, distance), max(runner_up, min(farthest, distance))
    reach = WILD * runner_up if runner_up > 0 else farthest
    tamed = np.minimum(np.maximum(values, middle - reach), middle + reach)
    return (tamed.mean(), tamed.std()) if farthest > 0 else (middle, 0.0)


@inlined
def learn(table: Array, row: int, value: float) -> None:
    moments = table[row]
    moments.count += 1
    if math.isnan(value):
        return
    if moments.count <= EARLY:
        moments.early[moments.count - 1] = value
        moments.mean, moments.spread = _robust_start(moments.early[: moments.count])
        moments.usual = _middle(moments.early[: moments.count])
        gaps = moments.early[: moments.count] - moments.usual
        moments.unusual, moments.first_gap = np.count_nonzero(gaps), gaps.sum()
        return
    if moments.unusual < 2 and value != moments.usual:
        # After a constant start, only the second value to differ can tell whether the first was wild.
        moments.unusual += 1
        gap = value - moments.usual
        if moments.unusual == 2:
            reach, count = WILD * min(abs(gap), abs(moments.first_gap)), min(moments.count, MEMORY)
            first, second = min(max(moments.first_gap, -reach), reach), min(max(gap, -reach), reach)
            shift = (first + second) / count
            moments.mean = moments.usual + shift
            moments.spread = math.sqrt((first**2 + second**2) / count - shift**2)
            return
        moments.first_gap = gap
    rate, deviation = 1.0 / min(moments.count, MEMORY), value - moments.mean
    if moments.spread > 0:
        deviation = min(max(deviation, -WILD * moments.spread), WILD * moments.spread)
    moments.mean += rate * deviation
    moments.spread = math.sqrt((1 - rate) * (moments.spread**2 + rate * deviation**2))
