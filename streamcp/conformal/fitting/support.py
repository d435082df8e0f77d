"""Where labels can lie: between bounds, and on whole numbers. And regions that have one end only.

Cutting a region to the bounds, or rounding its ends inwards, drops only values that no label takes. So it is smaller,
and misses no more often.
"""

import math
from typing import Literal

from streamcp.conformal.fitting.options import Fit
from streamcp.conformal.regions import Intervals

Side = Literal["both", "upper", "lower"]
SIGNS = {"both": 0, "upper": 1, "lower": -1}


def nearest(value: float, fit: Fit) -> float:
    """The possible label that is nearest."""
    value = min(max(value, fit.bounds[0]), fit.bounds[1])
    return float(round(value)) if fit.integer and math.isfinite(value) else value


def region(epsilon: float, lower: float, upper: float, side: Side, fit: Fit) -> Intervals:
    """It is never empty.

    >>> region(0.1, -2.5, 7.9, "both", Fit((0.0, math.inf), integer=True)).intervals
    ((0.0, 7.0),)
    """
    least, most = fit.bounds
    lower, upper = -math.inf if side == "upper" else lower, math.inf if side == "lower" else upper
    is_unbounded = lower == -math.inf and upper == math.inf
    lower, upper = min(max(lower, least), most), min(max(upper, least), most)
    if fit.integer:
        middle = (lower + upper) / 2
        lower = float(math.ceil(lower)) if math.isfinite(lower) else lower
        upper = float(math.floor(upper)) if math.isfinite(upper) else upper
        if lower > upper:
            lower = upper = nearest(middle, fit)
    return Intervals(epsilon, ((lower, upper),), is_unbounded)


def nested(regions: list[Intervals]) -> tuple[Intervals, ...]:
    """Each holds the bounded regions of larger ε."""
    for at, outer in enumerate(regions if len(regions) > 1 else ()):
        inner = [outer, *(each for each in regions if each.epsilon > outer.epsilon and not each.unbounded)]
        ends = min(each.lower for each in inner), max(each.upper for each in inner)
        regions[at] = Intervals(outer.epsilon, (ends,), outer.unbounded)
    return tuple(regions)


def cut_for(threshold: float, fit: Fit) -> float:
    """What a continuous value must pass, for its nearest label to be above the threshold."""
    if not fit.bounds[0] <= threshold < fit.bounds[1]:
        return -math.inf if threshold < fit.bounds[0] else math.inf
    return math.floor(threshold) + 0.5 if fit.integer else threshold
