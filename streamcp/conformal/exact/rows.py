"""The examples that a regressor remembers."""

from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, OwnsArrays, grown, pack, unpack
from streamcp.conformal.exact.columns import Columns


class Rows(OwnsArrays):
    """A queue of examples, oldest first, in `table[:, start:stop]`: their features, and last their labels.

    The owner may keep a few numbers about each example in `notes`, which move along with it.
    """

    def __init__(self, notes: int = 0) -> None:
        self.columns = Columns()
        self.table: Array = np.zeros((1, 16))
        self.notes: Array = np.zeros((notes, 16))
        self.start = self.stop = 0
        self._codes: Array = np.zeros(16, np.int64)
        self._categories: dict[Any, int] = {}

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def labels(self) -> Array:
        return self.table[-1, self.start : self.stop]

    def members(self, category: Any) -> Array | slice:
        """An index of the examples in this category."""
        code = self._categories.get(category, -1)
        if code == 0 and len(self._categories) == 1:
            return slice(None)
        return np.flatnonzero(self._codes[self.start : self.stop] == code)

    def add(self, x: dict[Any, Any], y: float, category: Any) -> None:
        hash(category)  # refuse a bad one before anything changes
        vector = self.columns.vector(x, learning=True)
        if len(vector) >= len(self.table):
            features = grown(self.table[:-1], len(vector), self.table.shape[1])
            self.table = np.vstack([features, self.table[-1:]])
        if self.stop == len(self._codes):
            self._lay_out(*self._live())
        at = self.stop
        self.table[:-1, at] = vector
        self.table[-1, at] = y
        self._codes[at] = self._categories.setdefault(category, len(self._categories))
        self.stop += 1

    def drop_oldest(self) -> None:
        self.start += 1

    def state(self) -> list[Any]:
        table, notes, categories = self._live()
        return [self.columns.state(), pack(table), pack(notes), categories]

    def restore(self, state: list[Any]) -> None:
        names, table, notes, categories = state
        self.columns.restore(names)
        categories = [tuple(name) if type(name) is list else name for name in categories]
        self._lay_out(unpack(table, np.float64), unpack(notes, np.float64), categories)

    def _live(self) -> tuple[Array, Array, list[Any]]:
        live, names = slice(self.start, self.stop), list(self._categories)
        return self.table[:, live], self.notes[:, live], [names[code] for code in self._codes[live].tolist()]

    def _lay_out(self, table: Array, notes: Array, categories: list[Any]) -> None:
        """Make room, and forget the categories that no example has any more."""
        room = 2 * len(categories) + 16
        self.table, self.notes = grown(table, len(table), room), grown(notes, len(notes), room)
        self._categories = {}
        codes = [self._categories.setdefault(name, len(self._categories)) for name in categories]
        self._codes = grown(np.array(codes, np.int64), room)
        self.start, self.stop = 0, len(categories)
