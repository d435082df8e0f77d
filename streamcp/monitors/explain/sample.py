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

from streamcp.conformal.compiled import Array, Block, grown, kernel, matrix, pack, uniform, unpack, vector
from streamcp.conformal.window import capacity_for

WHOLE = 128  # one of this age or less is kept for certain, and one of age a with probability WHOLE/a
MOST_TEXTS = 256
SIZE, ROWS = range(2)  # the arrays of the block


@kernel
def _thin(rows: Array) -> int:
    kept, now = 0, rows[-1, 0]
    for row in rows:
        if uniform(0, int(row[0]), 0) * (now - row[0]) < WHOLE:
            for column in range(len(row)):
                rows[kept, column] = row[column]
            kept += 1
    return kept


@kernel
def has_room(block: int) -> bool:
    return bool(vector(block, SIZE, np.int64)[0] < len(matrix(block, ROWS, np.float64)))


@kernel
def add_packed(block: int, seq: float, places: Array, values: Array) -> None:
    """Put each value in its column of a new row. Column 0 is for one that is not sampled. There must be room."""
    size = vector(block, SIZE, np.int64)
    row = matrix(block, ROWS, np.float64)[size[0]]
    row[:] = math.nan
    for at, column in enumerate(places):
        row[column] = values[at]
    row[0] = seq
    size[0] += 1


@kernel
def latest_row(block: int) -> Array:
    row: Array = matrix(block, ROWS, np.float64)[vector(block, SIZE, np.int64)[0] - 1]
    return row


def prefixes(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{name.strip().casefold()}." for name in names)


def is_within(name: Any, prefixes: tuple[str, ...]) -> bool:
    """Whether this is one of the names, or a field nested in one."""
    return f"{str(name).casefold()}.".startswith(prefixes)


class Sample:
    """A row is an event's seq, then its inputs. NaN is a missing value, and text stands as its hash."""

    __slots__ = ("block", "names", "quotable", "strays", "texts")

    def __init__(self) -> None:
        self.names: list[Any] = []
        self.texts: dict[int, dict[str, float]] = {}
        self.quotable: tuple[str, ...] = ()
        self.strays: dict[int, int] = {}  # by column: how many of its latest values were of the other type
        self.block = Block(np.zeros(1, np.int64), np.zeros((0, 1)))

    @property
    def rows(self) -> Array:
        """Those that are filled."""
        size, rows = self.block.arrays()
        return rows[: size[0]]

    def add_column(self, name: Any, is_text: bool) -> None:
        self.names.append(name)
        if is_text:
            self.texts[len(self.names)] = {}
        size, rows = self.block.arrays()
        self.block.fill(size, np.hstack([rows, np.full((len(rows), 1), math.nan)]))

    def add(self, seq: int, x: dict[Any, Any]) -> None:
        size, rows = self.block[SIZE], self.block[ROWS]
        if size[0] == len(rows):
            self.make_room()
            size, rows = self.block.arrays()
        row: list[Any] = [seq, *map(x.get, self.names)]
        if self.texts or self.strays or str in map(type, row):
            self._encode(row)
        try:
            rows[size[0]] = row
        except (TypeError, ValueError):  # neither text nor a number
            rows[size[0]] = [value if isinstance(value, int | float) else None for value in row]
        size[0] += 1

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
                row[column] = text_code(str(value), codes)
            elif is_text:
                row[column] = None

    def retyped(self) -> list[int]:
        """Change the type of each column whose latest run of strays outweighs all its other values."""
        changed = []
        for column, run in list(self.strays.items()):
            present = np.count_nonzero(~np.isnan(self.rows[:, column]))
            if run > present - run * (column in self.texts):
                if self.texts.pop(column, None) is None:
                    self.texts[column] = {}
                self.rows[:, column] = math.nan
                del self.strays[column]
                changed.append(column)
        return changed

    def split(self, since: int) -> tuple[Array, Array]:
        rows = self.rows
        return rows[rows[:, 0] < since], rows[rows[:, 0] >= since]

    def make_room(self) -> None:
        """For a sample that is full."""
        size, rows = self.block.arrays()
        if len(rows) < 2 * WHOLE:
            capacity = capacity_for(len(rows) + 1, 2 * WHOLE)
        else:
            size[0] = _thin(rows)
            capacity = len(rows) * (2 if size[0] >= 0.75 * len(rows) else 1)
        if capacity > len(rows):
            self.block.fill(size, grown(rows, capacity, rows.shape[1]))

    def state(self) -> Any:
        return [self.names, self.texts, len(self.block[ROWS]), pack(self.rows), self.strays]

    def restore(self, state: Any) -> None:
        self.names, self.texts, capacity, packed, *strays = state
        self.strays = dict(*strays)
        rows = unpack(packed, "f8")
        self.block.fill(np.array([len(rows)]), grown(rows, capacity, rows.shape[1]))


def text_code(text: str, codes: dict[str, float] | None) -> float:
    """A hash, since an order that came from the data would not leave ranks exchangeable. `codes` keeps it."""
    if codes is None:  # the input is not sampled
        return 0.0
    if (code := codes.get(text)) is None:
        code = 1.0 + zlib.crc32(text.encode(errors="replace"))
        if len(codes) < MOST_TEXTS:
            codes[text] = code
    return code
