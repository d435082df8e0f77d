"""The two shapes of a prediction region."""

import math
from typing import Any

from msgspec import Struct


class Intervals(Struct, frozen=True, gc=False):
    """A union of closed intervals, in ascending order.

    >>> region = Intervals(0.1, ((1.0, 2.0), (4.0, 6.0)), False)
    >>> 5 in region, 3 in region, region.size, region.lower, region.upper
    (True, False, 3.0, 1.0, 6.0)
    """

    epsilon: float
    intervals: tuple[tuple[float, float], ...]
    unbounded: bool

    def __contains__(self, y: float) -> bool:
        return any(lower <= y <= upper for lower, upper in self.intervals)

    @property
    def lower(self) -> float:
        """The least value in the region; NaN if it is empty."""
        return self.intervals[0][0] if self.intervals else math.nan

    @property
    def upper(self) -> float:
        """The greatest value in the region; NaN if it is empty."""
        return self.intervals[-1][1] if self.intervals else math.nan

    @property
    def size(self) -> float:
        """The total length."""
        return sum((upper - lower for lower, upper in self.intervals), 0.0)


class LabelSet(Struct, frozen=True, gc=False):
    """A set of classes. An unbounded one admits any label, even one never seen.

    Examples
    --------
    >>> region = LabelSet(0.1, ("cat", "dog"), False)
    >>> "cat" in region, "fox" in region, region.size
    (True, False, 2)
    """

    epsilon: float
    labels: tuple[Any, ...]
    unbounded: bool

    def __contains__(self, y: Any) -> bool:
        return self.unbounded or y in self.labels

    @property
    def size(self) -> float:
        """The number of classes listed."""
        return len(self.labels)
