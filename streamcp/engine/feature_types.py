"""One key's features: each is a number or a category by the weight of its values. An odd value is left out."""

import re
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from streamcp.errors import Unusable
from streamcp.features import Shape
from streamcp.records.numbers import spells_number
from streamcp.records.reading import Reading
from streamcp.records.values import NO_CATEGORY, NO_VALUE, Values
from streamcp.text import as_text

# A value of a feature's own type counts double, so a column that is half and half does not flip to and fro.
AGREES = 2
# Small whole numbers are also how grades and classes are written, as in 1, 2, 3 and "4+", so they count for less.
SMALL, SMALL_WEIGHT = re.compile(r"\d\d?"), 0.125
# More new names than this at once, and than half of the room left, must come twice to be believed.
BURST = 100


class Weighed(Struct, gc=False):
    """A record's features, and what taking them changes."""

    x: dict[str, Any]
    leads: dict[str, float]
    dropped: int = 0
    burst: int | None = None


class FeatureTypes:
    """Each feature has a lead: above 0 it is a number, and below a category. It flips when the lead is used up.

    Nearly every record's features are what they look like, and have the last one's shape, which is then `steady`.
    Such records are only counted, in `agreed`, until the leads are needed.
    """

    __slots__ = ("_leads", "_served", "agreed", "burst", "steady")

    def __init__(self, leads: dict[str, float] | None = None, burst: int | None = None) -> None:
        self._leads = leads or {}
        self.burst = burst
        self.steady: Shape | None = None
        self.agreed = self._served = 0

    @property
    def leads(self) -> dict[str, float]:
        if self.agreed and self.steady:
            for name, is_text in _own(self.steady, self._served):
                self._leads[name] += AGREES * self.agreed * (-1 if is_text else 1)
            self.agreed = 0
        return self._leads

    def steadies(self, shape: Shape, served: int) -> bool:
        """Make the shape `steady`, if its features have the types that they look like. The first few are `served`."""
        leads = self.leads
        if not all(leads.get(name, 0) * (-1 if is_text else 1) > 0 for name, is_text in _own(shape, served)):
            return False
        self.steady, self._served = shape, served
        return True

    def weigh(self, reading: Reading, values: Values, most: int) -> Weighed:
        """Changes nothing."""
        flat, leads, found, new = reading.flat, self.leads, Weighed({}, {}), []
        for name, source in reading.layout.features:
            value, lead = flat[source], leads.get(name, 0)
            if lead > 0:
                try:
                    if (number := values.number(name, value)) is not None:
                        found.x[name], found.leads[name] = number, lead + AGREES
                    continue
                except Unusable:
                    pass
            declared = reading.layout.types.get(source)
            if values.is_missing(value, NO_CATEGORY if lead < 0 or declared == "category" else NO_VALUE):
                continue
            if not lead:
                new.append(name)
            side = 1 if declared == "number" or (declared is None and spells_number(value)) else -1
            if lead * side >= 0:
                lead += AGREES * side
            else:
                lead += SMALL_WEIGHT if side > 0 and SMALL.fullmatch(as_text(value)) else side
                lead = lead if lead * side < 0 else AGREES * side
            found.leads[name] = lead
            try:
                if (
                    value := values.number(name, value) if lead > 0 else values.name(name, value)
                ) is not None:
                    found.x[name] = value
            except Unusable:
                found.dropped += 1
        if new:
            self._ration(found, new, max(0, most - len(leads)))
        return found

    def _ration(self, found: Weighed, new: list[str], room: int) -> None:
        if len(new) > max(BURST, room / 2):
            found.burst = zlib.crc32(ascii(new).encode())
            room *= found.burst == self.burst
        for name in new[room:]:
            del found.leads[name]
            found.dropped += found.x.pop(name, None) is not None

    def take(self, found: Weighed) -> None:
        self.leads.update(found.leads)
        self.steady = None
        if found.burst is not None:
            self.burst = found.burst

    def without_strays(self, x: dict[str, Any]) -> dict[str, Any]:
        """Less the texts of features that no second record has shown to be categories."""
        return {
            name: value
            for name, value in x.items()
            if type(value) is not str or name.startswith("lag_") or self.leads.get(name, 0) < -AGREES
        }


def _own(shape: Shape, served: int) -> Iterator[tuple[str, bool]]:
    return islice(zip(shape.names, shape.is_text, strict=True), served, None)
