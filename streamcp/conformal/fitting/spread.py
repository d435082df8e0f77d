"""A served model's own quantiles or spread, as the centre and the stretch of an interval.

The stretch is a power of the spread, against what is usual for it. The power starts at 1 and follows the errors, so a
spread that says nothing comes to count for nothing. A spread of zero may be a sure model or a broken one, so it has a
stretch of its own to learn. A window takes the spread as it is, which keeps its scores exchangeable.
"""

import math

from msgspec import Struct

from streamcp.conformal.fitting.options import Given
from streamcp.conformal.prediction import Frame

USUAL_RATE = 0.002  # slow, so that a whole busy day stands out
POWER_STEP, ZERO_STEP = 0.01, 0.05
MOST_POWER = 1.5
MOST_LOG_RATIO = 4.0
SIZE_LIMIT = 4.0  # in usual surprises: an outlier pulls no harder than this
CROSSED, ZERO = "quantiles_crossed", "spreads_zero"


def centre_and_spread(point: float, given: Given) -> tuple[float, float | None, tuple[str, ...]]:
    """And what had to be repaired. One quantile alone is a centre, with no spread."""
    lower, upper = given.lower, given.upper
    if lower is not None and upper is not None:
        repairs = (CROSSED,) if lower > upper else (ZERO,) if lower == upper else ()
        return (lower + upper) / 2, abs(upper - lower) / 2, repairs
    if given.scale is not None:
        return point, max(given.scale, 0.0), () if given.scale > 0 else (ZERO,)
    return next(end for end in (lower, upper, point) if end is not None), None, ()


class Spread(Struct, array_like=True):
    count: int = 0
    log_usual: float = 0.0
    power: float = 1.0
    log_zero: float = 0.0
    usual_surprise: float = 1.0

    def stretch(self, spread: float | None, is_adaptive: bool) -> float:
        if not is_adaptive:
            return max(spread, 1e-100) if spread else math.exp(self.log_usual)
        if spread:
            return math.exp(self.power * self._log_ratio(spread))
        return 1.0 if spread is None else math.exp(self.log_zero)

    def _log_ratio(self, spread: float) -> float:
        return _clip(math.log(spread) - self.log_usual, MOST_LOG_RATIO) if self.count else 0.0

    def learn(self, frame: Frame, y: float, delay: float) -> None:
        """One gradient step on the Laplace likelihood."""
        if frame.spread is None:
            return
        excess = 0.0
        if frame.width > 0:
            size = min(abs(y - frame.expected) / frame.width / self.usual_surprise, SIZE_LIMIT)
            self.usual_surprise = max(self.usual_surprise * (1 + (size - 1) / min(self.count + 2, 100)), 1e-3)
            excess = (size - 1) / math.sqrt(1 + delay / 10)
        if frame.spread:
            self.power = min(
                max(self.power + POWER_STEP * excess * self._log_ratio(frame.spread), 0.0), MOST_POWER
            )
            self.count += 1
            self.log_usual += max(USUAL_RATE, 1 / self.count) * (
                math.log(max(frame.spread, 1e-100)) - self.log_usual
            )
        else:
            self.log_zero = _clip(self.log_zero + ZERO_STEP * excess, MOST_LOG_RATIO)


def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)
