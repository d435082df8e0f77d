"""Records that have the same fields, read a column at a time.

`Values` says what one cell means. Most columns are plain throughout: all numbers, all ISO times, all simple names.
One call into C then gives what `Values` would give for each cell, in a tenth of the time. Any other column goes
to `Values`, once for each different cell.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeVar

from streamcp.errors import Unusable
from streamcp.features import NO_FEATURES, Features, shape_of
from streamcp.records.layout import Layout
from streamcp.records.numbers import spells_number
from streamcp.records.record import Record
from streamcp.records.values import LARGEST, NO_CATEGORY, NO_NAME, Values

Value = TypeVar("Value")
# ASCII without spaces, and without the point that may spell a whole number.
_SIMPLE_NAMES = re.compile(r"[!-\-/-~\n]*").fullmatch
_RESPELT = frozenset({"True", "False", "TRUE", "FALSE"})
# Among these, cells that are equal mean the same. True equals 1, and 0.0 equals -0.0.
_TEXTS, _WHOLES = {str, type(None)}, {int, type(None)}
_ODD = object()  # a feature's value that only its key's history can judge


def cells_of(rows: Sequence[dict[str, Any]]) -> list[Any]:
    return list(chain.from_iterable(map(dict.values, rows)))


class Table:
    """`failed` has the first fault of each row that has one. Such a row's later cells may be anything."""

    def __init__(
        self,
        values: Values,
        layout: Layout,
        places: Sequence[int],
        records: Sequence[Record],
        rows: Sequence[dict[str, Any]],
        cells: list[Any],
    ) -> None:
        self.layout, self.places, self.records, self.rows = layout, places, records, rows
        self.failed: dict[int, Unusable] = {}
        self._values, self._cells = values, cells

    def part(self, chosen: list[int]) -> "Table":
        places, records = [self.places[at] for at in chosen], [self.records[at] for at in chosen]
        rows = [self.rows[at] for at in chosen]
        return Table(self._values, self.layout, places, records, rows, cells_of(rows))

    def column(self, source: str) -> list[Any]:
        return self._cells[self.layout.places[source] :: len(self.layout.places)]

    def each(self, source: str, read: Callable[[str, Any], Value]) -> list[Value | None]:
        """`read` of each cell. A row where that raises has failed."""
        cells, faults = self.column(source), []

        def attempt(cell: Any) -> Any:
            try:
                return read(source, cell)
            except Unusable as error:
                faults.append(error.with_traceback(None))
                return error

        kinds = set(map(type, cells))
        if kinds <= _TEXTS or kinds <= _WHOLES:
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
        if self._values.decimal_mark != ",":
            with suppress(TypeError, ValueError, OverflowError):
                numbers, missing = list(map(float, self.column(source))), self._values.missing_numbers
                if math.hypot(*numbers) < LARGEST and (not missing or missing.isdisjoint(numbers)):
                    return numbers
        return None

    def names(self, source: str | None, spellings: frozenset[str] = NO_NAME) -> Sequence[str | None]:
        if source is None:
            return [None] * len(self.rows)
        values, cells = self._values, self.column(source)
        kinds = set(map(type, cells))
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
            return [None] * len(self.rows)
        values, cells = self._values, self.column(source)
        with suppress(TypeError, ValueError, LookupError, OverflowError):
            if not (values.time_format or values.missing) and set(map(itemgetter(4), cells)) == {"-"}:
                times = list(map(datetime.fromisoformat, cells))
                zones = set(map(attrgetter("tzinfo"), times))
                if zones == {UTC}:
                    return times
                if zones == {None}:
                    return list(map(datetime.combine, times, map(datetime.time, times), repeat(UTC)))
        return self.each(source, values.time)

    def features(self, served: dict[str, list[float]]) -> Sequence[Features | None]:
        """The `served` columns and the features, each taken for what it looks like. None where that is in doubt."""
        columns: dict[str, Sequence[Any]] = dict(served)
        texts, irregular = set(), set[int]()
        for name, source in self.layout.features:
            if name in columns:
                return [None] * len(self.rows)
            declared = self.layout.types.get(source)
            if declared == "category" or (column := self.plain_numbers(source)) is None:
                column = self.each(source, lambda _, cell: self._looks(name, cell, declared))  # type: ignore[assignment]  # noqa: B023
                kinds = list(map(type, column or ()))
                usual = max((float, str), key=kinds.count)
                texts.update([name] * (usual is str))
                if kinds.count(usual) < len(kinds):
                    irregular.update(row for row, kind in enumerate(kinds) if kind is not usual)
            columns[name] = column or ()
        return self._packed(columns, texts, irregular) if columns else [NO_FEATURES] * len(self.rows)

    def _looks(self, name: str, cell: Any, declared: str | None) -> Any:
        """A number, a category, None for no value, or `_ODD`."""
        values = self._values
        with suppress(Unusable):
            if declared != "category" and (number := values.number(name, cell)) is not None:
                return number
        if values.is_missing(cell, NO_CATEGORY):
            return None
        with suppress(Unusable):
            if declared == "category" or (declared is None and not spells_number(cell)):
                return values.name(name, cell) or _ODD
        return _ODD

    def _packed(
        self, columns: dict[str, Sequence[Any]], texts: set[str], irregular: set[int]
    ) -> list[Features | None]:
        own = {
            row: {name: column[row] for name, column in columns.items() if column[row] is not None}
            for row in irregular
        }
        if irregular:
            columns = {name: list(column) for name, column in columns.items()}
            for column in columns.values():
                for row in irregular:
                    column[row] = math.nan  # type: ignore[index]
        shape, nans = (
            shape_of(tuple(columns), tuple([name in texts for name in columns])),
            [math.nan] * len(self.rows),
        )
        numbers = map(shape.pack, *(nans if name in texts else column for name, column in columns.items()))
        categories = zip(*map(columns.__getitem__, shape.text_names), strict=True) if texts else repeat(())
        found: list[Features | None] = list(map(Features, repeat(shape), numbers, categories))
        for row, x in own.items():
            found[row] = None if _ODD in x.values() else Features.of(x)
        return found


def compound_name(parts: Sequence[str | None]) -> str | None:
    if not any(parts):
        return None
    return "|".join((part or "").replace("\\", "\\\\").replace("|", "\\|") for part in parts)
