"""The options that fit regions to a decision, checked. They may all change while a calibration is kept."""

import math
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from msgspec import Struct, structs

from streamcp.conformal import checks
from streamcp.priors import Prior

MOST_LISTED = 100  # quantiles or thresholds
MOST_GROUP_FIELDS = 16
PriorSource = Prior | str | PathLike[str] | None


class Fit(Struct, frozen=True):
    bounds: tuple[float, float] = (-math.inf, math.inf)
    integer: bool = False
    quantiles: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    groups: tuple[str, ...] = ()
    prior: Prior | None = None
    probabilities: bool = False
    automate: float | None = None

    def __reduce__(self) -> Any:
        """Calibrators tell `PLAIN` by its identity, which a pickle must keep."""
        return "PLAIN" if self is PLAIN else (Fit, structs.astuple(self))

    def groups_of(self, values: Mapping[Any, Any] | None) -> tuple[str, ...]:
        """
        >>> Fit(groups=("hot", "region")).groups_of({"hot": True})
        ('hot=True', 'region=')
        """
        if values is None and self.groups:
            raise ValueError(f"groups: give each event's values of {', '.join(self.groups)}")
        if values is not None and not self.groups:
            raise ValueError("groups: name their fields when making the calibrator")
        found = [checks.category(values.get(name)) for name in self.groups] if values is not None else []
        return tuple(
            [
                f"{name}={'' if value is None else value}"
                for name, value in zip(self.groups, found, strict=True)
            ]
        )


PLAIN = Fit()


class Given(Struct, frozen=True):
    """What an event says beside its prediction."""

    time: Any = None
    lower: float | None = None
    upper: float | None = None
    scale: float | None = None
    groups: tuple[str, ...] = ()


def checked_fit(
    calibration: str,
    *,
    bounds: Sequence[float | None] | None = None,
    integer: bool = False,
    quantiles: Sequence[float] = (),
    thresholds: Sequence[float] = (),
    groups: Sequence[str] = (),
    prior: PriorSource = None,
    probabilities: bool = False,
    automate: float | None = None,
) -> Fit:
    shares, fields = _listed("quantiles", quantiles), (groups,) if isinstance(groups, str) else tuple(groups)
    if not all(0 < share < 1 for share in shares):
        raise ValueError(f"quantiles must lie between 0 and 1; got {quantiles!r}")
    if len(set(fields)) < len(fields) or len(fields) > MOST_GROUP_FIELDS:
        raise ValueError(f"groups takes at most {MOST_GROUP_FIELDS} fields, all different; got {groups!r}")
    if fields and calibration != "adaptive":
        raise ValueError('groups need calibration = "adaptive"; with a window, use mondrian')
    if automate is not None and not 0 < automate < 1:
        raise ValueError(f"automate is an error rate between 0 and 1, such as 0.02; got {automate!r}")
    pooled = prior if prior is None or isinstance(prior, Prior) else Prior.read(prior)
    limits = _bounds(bounds, integer)
    fit = Fit(
        limits, integer, shares, _listed("thresholds", thresholds), fields, pooled, probabilities, automate
    )
    return PLAIN if fit == PLAIN else fit


def _listed(name: str, values: Sequence[float]) -> tuple[float, ...]:
    if len(values) > MOST_LISTED or len(set(values)) < len(values):
        raise ValueError(f"{name} takes at most {MOST_LISTED} numbers, all different")
    return tuple(sorted(checks.number(f"each of {name}", value) for value in values))


def _bounds(bounds: Sequence[float | None] | None, integer: bool) -> tuple[float, float]:
    if bounds is None:
        return PLAIN.bounds
    if len(bounds) == 2:
        low, high = (
            float(open if end is None else end) for end, open in zip(bounds, PLAIN.bounds, strict=True)
        )
        if integer and low < high:
            low, high = (
                float(inward(end)) if math.isfinite(end) else end
                for inward, end in ((math.ceil, low), (math.floor, high))
            )
        if low < high:
            return low, high
    raise ValueError(f"bounds are the least label and a greater one, such as [0, inf]; got {list(bounds)}")
