"""Records that have the same fields, read a column at a time.

`Values` says what one cell means. Most columns are plain throughout: all numbers, all ISO times, all simple names.
One call into C then gives what `Values` would give for each cell, in a tenth of the time. Any other column goes
to `Values`, once for each different cell.
"""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

from msgspec import ValidationError, convert

from streamcp.errors import Unusable
from streamcp.records.layout import Layout
from streamcp.records.record import Record
from streamcp.records.values import LARGEST, NO_NAME, Values

Value = TypeVar("Value")
FEWEST_ROWS = 4  # fewer are read sooner a cell at a time
# ASCII without spaces, and without the point that may spell a whole number.
_SIMPLE_NAMES = re.compile(r"[!-\-/-~\n]*").fullmatch
_RESPELT = frozenset({"True", "False", "TRUE", "FALSE"})
# Among these, cells that are equal mean the same. True equals 1, and 0.0 equals -0.0.
_TEXTS, _WHOLES = {str, type(None)}, {int, type(None)}


class Table:
    """`failed` has the first fault of each row that has one. Such a row's later cells may be anything."""

    def __init__(
        self,
        values: Values,
        layout: Layout,
        places: Sequence[int],
        records: Sequence[Record],
        rows: Iterable[Iterable[Any]],
    ) -> None:
        self.values, self.layout, self.places, self.records = values, layout, places, records
        self.cells = list(chain.from_iterable(rows))
        self.failed: dict[int, Unusable] = {}

    def __len__(self) -> int:
        return len(self.records)

    def part(self, chosen: list[int]) -> "Table":
        places, records = [self.places[at] for at in chosen], [self.records[at] for at in chosen]
        return Table(self.values, self.layout, places, records, map(self._cells_in, chosen))

    def _cells_in(self, row: int) -> list[Any]:
        width = len(self.layout.places)
        return self.cells[width * row : width * (row + 1)]

    def flat(self, row: int) -> dict[str, Any]:
        return dict(zip(self.layout.places, self._cells_in(row), strict=True))

    def column(self, source: str) -> list[Any]:
        return self.cells[self.layout.places[source] :: len(self.layout.places)]

    def each(self, source: str, read: Callable[[str, Any], Value]) -> list[Value | None]:
        """`read` of each cell. A row where that raises has failed."""
        cells, faults = self.column(source), []

        def attempt(cell: Any) -> Any:
            try:
                return read(source, cell)
            except Unusable as error:
                faults.append(error.with_traceback(None))
                return error

        if len(cells) >= FEWEST_ROWS and ((kinds := set(map(type, cells))) <= _TEXTS or kinds <= _WHOLES):
            found = list(map({cell: attempt(cell) for cell in set(cells)}.__getitem__, cells))
        else:
            found = list(map(attempt, cells))
        for row, value in enumerate(found) if faults else ():
            if isinstance(value, Unusable):
                self.failed.setdefault(row, value)
                found[row] = None
        return found

    def plain_numbers(self, source: str) -> list[float] | None:
        """None unless every cell is one."""
        if self.values.decimal_mark != "," and len(self.records) >= FEWEST_ROWS:
            with suppress(TypeError, ValueError, OverflowError):
                numbers, missing = _floats(self.column(source)), self.values.missing_numbers
                if math.hypot(*numbers) < LARGEST and (not missing or missing.isdisjoint(numbers)):
                    return numbers
        return None

    def names(self, source: str | None, spellings: frozenset[str] = NO_NAME) -> Sequence[str | None]:
        if source is None:
            return [None] * len(self)
        values, cells = self.values, self.column(source)
        kinds = set(map(type, cells)) if len(cells) >= FEWEST_ROWS else None
        if kinds == {int} and max(map(abs, cells)) < LARGEST:
            cells, kinds = list(map(str, cells)), {str}
        if kinds == {str} and _SIMPLE_NAMES(text := "\n".join(cells)):
            lowered = text.lower().split("\n")
            is_plain = len(lowered) == len(cells) and max(map(len, cells)) <= values.longest_name
            if is_plain and _RESPELT.isdisjoint(cells) and (spellings | values.missing).isdisjoint(lowered):
                return cells
        return self.each(source, lambda field, cell: values.name(field, cell, spellings))

    def compound_names(self, sources: list[str | None]) -> Sequence[str | None]:
        """Of a key or an id, which may have several fields or none."""
        if len(sources) <= 1:
            return self.names(sources[0] if sources else None)
        return list(map(compound_name, zip(*map(self.names, sources), strict=True)))

    def times(self, source: str | None) -> Sequence[datetime | None]:
        if source is None:
            return [None] * len(self)
        values, cells = self.values, self.column(source)
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            if (
                len(cells) >= FEWEST_ROWS
                and not (values.time_format or values.missing)
                and set(map(itemgetter(4), cells)) == {"-"}
            ):
                times = list(map(datetime.fromisoformat, cells))
                zones = set(map(attrgetter("tzinfo"), times))
                if zones == {UTC}:
                    return times
                if zones == {None}:
                    return list(map(datetime.combine, times, map(datetime.time, times), repeat(UTC)))
        return self.each(source, values.time)


def compound_name(parts: Sequence[str | None]) -> str | None:
    if not any(parts):
        return None
    return "|".join((part or "").replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _floats(cells: list[Any]) -> list[float]:
    """msgspec is five times as quick as `float`, but knows fewer spellings, and drops the sign of "-0"."""
    with suppress(ValidationError):
        if "-0" not in cells:
            return convert(cells, list[float], strict=False)
    return list(map(float, cells))
