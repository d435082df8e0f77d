"""A table's features, each value taken for what it looks like. Its key's history has the last word."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

from streamcp.errors import Unusable
from streamcp.features import NO_FEATURES, Features, shape_of
from streamcp.records.numbers import spells_number
from streamcp.records.table import Table
from streamcp.records.values import NO_CATEGORY, Values

_ODD = object()  # a value that is not plainly a number, a category or missing


class FeatureColumns:
    """Most rows have `shape`. The `irregular` ones have their own features, or None if a value is odd."""

    __slots__ = ("columns", "count", "irregular", "shape")

    def __init__(self, table: Table, served: dict[str, list[float]]) -> None:
        self.count, self.columns = len(table), dict[str, Sequence[Any]](served)
        texts, rows = set(), set[int]()
        for name, source in table.layout.features:
            declared = table.layout.types.get(source)
            column: Any = None if declared == "category" else table.plain_numbers(source)
            if column is None:
                column = table.each(source, partial(_looks, table.values, declared))
                kinds = list(map(type, column))
                usual = max((float, str), key=kinds.count)
                texts.update([name] * (usual is str))
                if kinds.count(usual) < len(kinds):
                    rows.update(row for row, kind in enumerate(kinds) if kind is not usual)
            self.columns[name] = column
        self.shape = shape_of(tuple(self.columns), tuple([name in texts for name in self.columns]))
        self.irregular = {row: self._own(row) for row in rows}
        if rows:
            self.columns = {name: _blanked(column, rows) for name, column in self.columns.items()}

    def _own(self, row: int) -> Features | None:
        x = {name: column[row] for name, column in self.columns.items() if column[row] is not None}
        return None if _ODD in x.values() else Features.of(x)

    def each(self) -> Sequence[Features | None]:
        shape, nans = self.shape, [math.nan] * self.count
        if not shape.names:
            return [NO_FEATURES] * self.count
        numbers = (
            nans if is_text else own
            for own, is_text in zip(self.columns.values(), shape.is_text, strict=True)
        )
        texts = (
            zip(*map(self.columns.__getitem__, shape.text_names), strict=True)
            if shape.text_names
            else repeat(())
        )
        found: list[Features | None] = list(map(Features, repeat(shape), map(shape.pack, *numbers), texts))
        for row, own in self.irregular.items():
            found[row] = own
        return found


def _looks(values: Values, declared: str | None, field: str, cell: Any) -> Any:
    """A number, a category, None for no value, or `_ODD`."""
    with suppress(Unusable):
        if declared != "category" and (number := values.number(field, cell)) is not None:
            return number
    if values.is_missing(cell, NO_CATEGORY):
        return None
    with suppress(Unusable):
        if declared == "category" or (declared is None and not spells_number(cell)):
            return values.name(field, cell) or _ODD
    return _ODD


def _blanked(column: Sequence[Any], rows: set[int]) -> list[Any]:
    copy = list(column)
    for row in rows:
        copy[row] = math.nan
    return copy
