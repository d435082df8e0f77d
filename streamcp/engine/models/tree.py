"""river's Hoeffding trees, behind the same standardising and clipping as the linear models.

A tree sees each number in standard deviations (`moments.py`), and a numeric label too, so the linear models
in a regression tree's leaves get bounded values. The two kernels only let Python call the inlined ones.
"""

from itertools import islice
from typing import Any

from streamcp.conformal import Prediction
from streamcp.conformal.compiled import Array, kernel
from streamcp.engine.models import moments
from streamcp.engine.models.own_model import NO_ROW, TARGET, OwnModel
from streamcp.engine.state.snapshot import PICKLE, pickle_model, unpickle_model
from streamcp.features import Features

MOST_DEPTH = 12  # limits a tree's size on an endless stream, at the cost of finer splits


@kernel
def _standardised(table: Array, row: int, value: float) -> float:
    return moments.standardised(table, row, value)


@kernel
def _learn(table: Array, row: int, value: float) -> None:
    moments.learn(table, row, value)


class _Tree(OwnModel):
    inner: Any
    """river's tree, which is pickled. All else is plain data."""

    def _inputs(self, x: dict[Any, Any], learning: bool) -> dict[Any, Any]:
        inputs, rows = (
            {},
            [self._row((name, v) if type(v) is str else name, learning) for name, v in x.items()],
        )
        table = self._table
        for (name, value), row in zip(x.items(), rows, strict=True):
            if row == NO_ROW:
                continue
            if learning and type(value) is not str:
                _learn(table, row, value)
            inputs[name] = value if type(value) is str else _standardised(table, row, value)
        return inputs

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return super().parts(secret) | {PICKLE: pickle_model(self.inner, secret)}

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        super().load(parts, secret)
        if PICKLE in parts:
            self.inner = unpickle_model(parts.pop(PICKLE), secret)


class TreeRegressor(_Tree):
    def __init__(self, most_categories: int = 1000) -> None:
        from river import linear_model, optim, tree

        super().__init__(most_categories)
        leaf = linear_model.LinearRegression(loss=optim.losses.Huber(1.0))
        self.inner = tree.HoeffdingTreeRegressor(leaf_model=leaf, max_depth=MOST_DEPTH)

    def _inputs(self, x: dict[Any, Any], learning: bool) -> dict[Any, Any]:
        # The leaves' linear models take no text, so a category stands for its labels' mean, once it has one.
        numbers = {}
        for name, value in x.items():
            if type(value) is not str:
                numbers[name] = value
            elif (row := self._rows.get((name, value))) is not None:
                numbers[name] = float(self._table["mean"][row])
            elif learning:
                self._row((name, value), learning)
        return super()._inputs(numbers, learning)

    def predict(self, features: Features, seq: int) -> tuple[float, bytes]:
        x, target = features.as_dict(), self._table[TARGET]
        return float(target["mean"] + target["spread"] * self.inner.predict_one(self._inputs(x, False))), b""

    def learn(self, features: Features, y: float, issued: Prediction[Any]) -> None:
        x = features.as_dict()
        _learn(self._table, TARGET, y)
        # Clipped labels go into the categories' means too, or one wild label would be many wild inputs.
        y = _standardised(self._table, TARGET, y)
        self.inner.learn_one(self._inputs(x, True), y)
        for feature in x.items():
            if (row := self._rows.get(feature)) is not None:
                _learn(self._table, row, y)


class TreeClassifier(_Tree):
    def __init__(self, most_categories: int = 1000) -> None:
        from river import tree

        super().__init__(most_categories)
        # river's compiled tree takes only numbers. Naming any nominal attribute selects the one for text too.
        self.inner = tree.HoeffdingTreeClassifier(max_depth=MOST_DEPTH, nominal_attributes=[None])

    def _inputs(self, x: dict[Any, Any], learning: bool) -> dict[Any, Any]:
        """A tree splits on a name as text or as a number for good, so a feature that changes type gets another."""
        inputs = super()._inputs(x, learning)
        for name in self._category_counts.keys() & inputs.keys():
            if (row := self._rows.get(name)) is not None:
                began_as_text = any(
                    type(known) is tuple and known[0] == name for known in islice(self._rows, row)
                )
                if began_as_text != (type(inputs[name]) is str):
                    inputs[f"{name}\0"] = inputs.pop(name)
        return inputs

    def predict(self, features: Features, seq: int) -> tuple[Any, bytes]:
        return self.inner.predict_proba_one(self._inputs(features.as_dict(), False)), b""

    def learn(self, features: Features, y: Any, issued: Prediction[Any]) -> None:
        self.inner.learn_one(self._inputs(features.as_dict(), True), y)
