"""A sample of a stream's inputs: all of the latest, and ever fewer of the older ones.

An explanation compares inputs before and after a change that may be recent or long past, in little memory.
Each row has one fixed random draw, and is dropped at a thinning once its age times that draw reaches `WHOLE`.
So the sample grows with the logarithm of the stream's length, and which rows stay does not depend on their
values.
"""

import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, OwnsArrays, grown, kernel, pack, uniform, unpack
from streamcp.conformal.window import capacity_for

WHOLE = 128  # one of this age or less is kept for certain, and one of age a with probability WHOLE/a
MOST_TEXTS = 256


@kernel
def _thin(rows: Array) -> int:
    kept, now = 0, rows[-1, 0]
    for row in rows:
        if uniform(0, int(row[0]), 0) * (now - row[0]) < WHOLE:
            for column in range(len(row)):
                rows[kept, column] = row[column]
            kept += 1
    return kept


def prefixes(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{name.strip().casefold()}." for name in names)


def is_within(name: Any, prefixes: tuple[str, ...]) -> bool:
    """Whether this is one of the names, or a field nested in one."""
    return f"{str(name).casefold()}.".startswith(prefixes)


class Sample(OwnsArrays):
    """A row is an event's seq, then its inputs. NaN is a missing value, and text stands as its hash."""

    __slots__ = ("names", "quotable", "rows", "size", "strays", "texts")

    def __init__(self) -> None:
        self.names: list[Any] = []
        self.texts: dict[int, dict[str, float]] = {}
        self.quotable: tuple[str, ...] = ()
        self.strays: dict[int, int] = {}  # by column: how many of its latest values were of the other type
        self.rows = np.zeros((0, 1))
        self.size = 0

    def add_column(self, name: Any, is_text: bool) -> None:
        self.names.append(name)
        if is_text:
            self.texts[len(self.names)] = {}
        self.rows = grown(self.rows, len(self.rows), 1 + len(self.names))
        self.rows[:, -1] = math.nan

    def add(self, seq: int, x: dict[Any, Any]) -> int:
        """Return the index of the new row."""
        if self.size == len(self.rows):
            self._make_room()
        row: list[Any] = [seq, *map(x.get, self.names)]
        if self.texts or self.strays or str in map(type, row):
            self._encode(row)
        try:
            self.rows[self.size] = row
        except (TypeError, ValueError):  # neither text nor a number
            self.rows[self.size] = [value if isinstance(value, int | float) else None for value in row]
        self.size += 1
        return self.size - 1

    def _encode(self, row: list[Any]) -> None:
        for column, value in enumerate(row):
            if value is None:
                continue
            codes, is_text = self.texts.get(column), isinstance(value, str)
            if is_text != (codes is not None):
                self.strays[column] = self.strays.get(column, 0) + 1
            elif self.strays:
                self.strays.pop(column, None)
            if codes is not None:
                row[column] = codes.get(value) or _code(str(value), codes)
            elif is_text:
                row[column] = None

    def retyped(self) -> list[int]:
        """Change the type of each column whose latest run of strays outweighs all its other values."""
        changed = []
        for column, run in list(self.strays.items()):
            present = np.count_nonzero(~np.isnan(self.rows[: self.size, column]))
            if run > present - run * (column in self.texts):
                if self.texts.pop(column, None) is None:
                    self.texts[column] = {}
                self.rows[:, column] = math.nan
                del self.strays[column]
                changed.append(column)
        return changed

    def stage(self, rows: Array) -> int:
        """Put as many rows as fit after the last one, and return how many. Raising `size` then adds them."""
        if self.size == len(self.rows):
            self._make_room()
        count = min(len(rows), len(self.rows) - self.size)
        self.rows[self.size : self.size + count] = rows[:count]
        return count

    def split(self, since: int) -> tuple[Array, Array]:
        rows = self.rows[: self.size]
        return rows[rows[:, 0] < since], rows[rows[:, 0] >= since]

    def _make_room(self) -> None:
        if self.size < 2 * WHOLE:
            capacity = capacity_for(self.size + 1, 2 * WHOLE)
        else:
            self.size = _thin(self.rows)
            capacity = len(self.rows) * (2 if self.size >= 0.75 * len(self.rows) else 1)
        if capacity > len(self.rows):
            self.rows = grown(self.rows, capacity, self.rows.shape[1])

    def state(self) -> Any:
        return [self.names, self.texts, len(self.rows), pack(self.rows[: self.size]), self.strays]

    def restore(self, state: Any) -> None:
        self.names, self.texts, capacity, packed, *strays = state
        self.strays = dict(*strays)
        rows = unpack(packed, "f8")
        self.rows, self.size = grown(rows, capacity, rows.shape[1]), len(rows)


def _code(text: str, codes: dict[str, float]) -> float:
    """A hash, since an order that came from the data would not leave ranks exchangeable."""
    code = 1.0 + zlib.crc32(text.encode(errors="replace"))
    if len(codes) < MOST_TEXTS:
        codes[text] = code
    return code
