"""What streamcp's own models share: a row of running moments for each feature and category."""

import math
from collections import Counter
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, grown, pack, unpack
from streamcp.engine.predictors.moments import MOMENTS

TARGET = 0  # the row that no feature has


class OwnModel:
    """Takes unscaled numbers and text. A text feature's values past `most_categories` count as missing."""

    inner: Any = None
    """A river model within, which is pickled. All else is plain data."""

    def __init__(self, most_categories: int = 1000) -> None:
        self.most_categories = most_categories
        self._rows: dict[Any, int] = {}
        self._category_counts: dict[Any, int] = {}
        self._table = np.zeros(1, MOMENTS)

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        raise NotImplementedError

    def _encode(self, x: dict[Any, Any], learning: bool) -> Array:
        """Rows and values, in turn. Only learning gives a new feature a row."""
        rows, pairs = self._rows, list[float]()
        for name, value in x.items():
            if type(value) is str:
                name, value = (name, value), math.nan
            row = rows.get(name)
            if row is None and learning:
                row = self._add_row(name, value != value)
            if row is not None:
                pairs += (row, value)
        return np.array(pairs, np.float64)

    def _add_row(self, name: Any, is_category: bool) -> int | None:
        if is_category:
            count = self._category_counts.get(name[0], 0)
            if count >= self.most_categories:
                return None
            self._category_counts[name[0]] = count + 1
        row = self._rows[name] = len(self._rows) + 1
        if row >= len(self._table):
            self._table = grown(self._table, 2 * row)
        return row

    def state(self) -> dict[str, Any]:
        return {"rows": list(self._rows), "table": pack(self._table)}

    def restore(self, state: dict[str, Any]) -> None:
        names = [tuple(name) if isinstance(name, list) else name for name in state["rows"]]
        self._rows = {name: row for row, name in enumerate(names, 1)}
        self._category_counts = dict(Counter(name[0] for name in names if isinstance(name, tuple)))
        self._table = unpack(state["table"], MOMENTS)
