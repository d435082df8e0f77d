"""What streamcp's own models share: a row of running moments for each feature and category."""

from collections import Counter
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, Block, grown, pack, unpack
from streamcp.engine.models.moments import MOMENTS

TARGET = 0  # the row that no feature has
NO_ROW = -1
TABLE = 0  # in the block, where a model may keep more arrays after it


class OwnModel:
    """Takes unscaled numbers and text. A text feature's values past `most_categories` count as missing."""

    def __init__(self, most_categories: int = 1000, *more: Array) -> None:
        self.most_categories = most_categories
        self._rows: dict[Any, int] = {}  # by a number's name, or by a text's name and value
        self._category_counts: dict[Any, int] = {}
        self._block = Block(np.zeros(1, MOMENTS), *more)
        self._capacity = 1  # the table's length

    @property
    def _table(self) -> Array:
        return self._block[TABLE]

    def _row(self, feature: Any, learning: bool) -> int:
        """Only learning gives a new feature a row."""
        if (row := self._rows.get(feature, NO_ROW)) != NO_ROW or not learning:
            return row
        if type(feature) is tuple:
            count = self._category_counts.get(feature[0], 0)
            if count >= self.most_categories:
                return NO_ROW
            self._category_counts[feature[0]] = count + 1
        row = self._rows[feature] = len(self._rows) + 1
        if row >= self._capacity:
            self._capacity = 2 * row
            self._block.replace({TABLE: grown(self._table, self._capacity)})
        return row

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return {"model": self._state()}

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if "model" in parts:
            self._restore(parts.pop("model"))

    def _state(self) -> dict[str, Any]:
        return {"rows": list(self._rows), "table": pack(self._table)}

    def _restore(self, state: dict[str, Any]) -> None:
        names = [tuple(name) if isinstance(name, list) else name for name in state["rows"]]
        self._rows = {name: row for row, name in enumerate(names, 1)}
        self._category_counts = dict(Counter(name[0] for name in names if isinstance(name, tuple)))
        self._block.replace({TABLE: unpack(state["table"], MOMENTS)})
        self._capacity = len(self._table)
