"""`model.kind = "auto"`: the linear model, with the arrays that the other learners need beside it."""

from typing import Any

import numpy as np

from streamcp.conformal import Prediction
from streamcp.conformal.compiled import Array, grown, pack, unpack
from streamcp.engine.models.auto import blend, cells, neighbours, network
from streamcp.engine.models.linear import Linear
from streamcp.features import Features, Shape

FIRST_EXAMPLES = 8
HEIR_TRUST = 0.001  # of each other learner, beside a linear model that had learnt alone


def _first_blend(learners: int, trust: float) -> Array:
    states = np.zeros(1, blend.BLEND)
    states["trust"][0, :learners] = np.array([1.0, *[trust] * (learners - 1)]) / (1 + trust * (learners - 1))
    return states


class _Auto(Linear):
    learners: int

    def __init__(self, most_categories: int, *own: Array) -> None:
        memory, labels, metric = np.zeros((0, 0), "f4"), np.zeros(0), np.zeros(0, "f4")
        super().__init__(
            most_categories, _first_blend(self.learners, blend.FIRST_TRUST), memory, labels, metric, *own
        )
        self._columns: dict[tuple[str, bool], int] = {}  # by a feature's name, and whether it is text

    def _places(self, features: Features, learning: bool) -> list[int]:
        """Each feature's row, and then each one's column."""
        rows, names = super()._places(features, learning), list(_named(features.shape))
        for name in names if learning else ():
            if len(self._columns) < neighbours.MOST_COLUMNS:
                self._columns.setdefault(name, len(self._columns))
        return rows + [self._columns.get(name, neighbours.NO_COLUMN) for name in names]

    def _is_lasting(self, places: list[int]) -> bool:
        is_full = len(self._columns) == neighbours.MOST_COLUMNS
        return super()._is_lasting(places[: len(places) // 2] if is_full else places)

    def _sizes(self) -> tuple[int, ...]:
        return *super()._sizes(), len(self._columns)

    def _grown(self, arrays: list[Array]) -> list[Array]:
        arrays, examples = super()._grown(arrays), FIRST_EXAMPLES
        while examples <= arrays[blend.STATE]["count"][0] and examples < neighbours.MOST_EXAMPLES:
            examples *= 2
        columns = len(self._columns)
        arrays[blend.MEMORY] = grown(arrays[blend.MEMORY], columns, examples, fill=np.nan)
        arrays[blend.LABELS] = grown(arrays[blend.LABELS], examples)
        arrays[blend.METRIC] = grown(arrays[blend.METRIC], columns, fill=1.0)
        return arrays

    def _state(self) -> dict[str, Any]:
        own = list(map(pack, self._block.arrays()[blend.STATE :]))
        return super()._state() | {"columns": list(self._columns), "learners": own}

    def _restore(self, state: dict[str, Any]) -> None:
        """From that of a linear model too, which goes on as the one that is trusted."""
        super()._restore(state)
        self._columns = {(name, is_text): at for at, (name, is_text) in enumerate(state.get("columns", ()))}
        own = {
            at: unpack(each, self._block[at].dtype)
            for at, each in enumerate(state.get("learners", ()), blend.STATE)
        }
        self._block.replace(own or {blend.STATE: _first_blend(self.learners, HEIR_TRUST)})
        if not own:
            self._make_room()


def _named(shape: Shape) -> Any:
    return zip(shape.names, shape.is_text, strict=True)


class AutoRegressor(_Auto):
    learners = blend.FOR_NUMBERS

    def __init__(self, most_categories: int = 1000) -> None:
        super().__init__(most_categories, np.zeros((2, 1)), np.zeros(0, cells.CELL), np.zeros(0, "f4"))

    def predict(self, features: Features, seq: int) -> tuple[float, bytes]:
        places, memo = self.places_of(features, False), bytearray(8 * (2 + self.learners))
        return blend.predict_number.call(self._block.handle, places, features.numbers, memo), bytes(memo)

    def learn(self, features: Features, y: float, issued: Prediction[Any]) -> None:
        places, memo = self.places_of(features, True), bytearray(issued.memo)
        while not blend.learn_number.call(self._block.handle, places, features.numbers, memo, y):
            self._make_room()

    def _grown(self, arrays: list[Array]) -> list[Array]:
        arrays = super()._grown(arrays)
        size = cells.size_for(int(arrays[blend.STATE]["count"][0]) + 1)
        arrays[blend.PROPORTIONS] = grown(arrays[blend.PROPORTIONS], 2, self._capacity)
        arrays[blend.CELLS] = grown(arrays[blend.CELLS], size)
        arrays[blend.GATES] = grown(arrays[blend.GATES], cells.GATES if size else 0, fill=1.0)
        return arrays


class AutoClassifier(_Auto):
    learners = blend.FOR_CLASSES

    def __init__(self, most_categories: int = 1000) -> None:
        super().__init__(
            most_categories, np.zeros((1, network.UNITS), "f4"), np.zeros((1, network.UNITS + 1), "f4")
        )

    def predict(self, features: Features, seq: int) -> tuple[dict[Any, float], bytes]:
        classes = len(self._classes) or 1
        places, memo = self.places_of(features, False), bytearray(8 + 8 * classes * (1 + self.learners))
        blend.predict_classes.call(self._block.handle, places, features.numbers, memo)
        return dict(zip(self._classes, memoryview(memo).cast("d")[1:])), bytes(memo)  # noqa: B905 (the rest is the learners')

    def learn(self, features: Features, y: Any, issued: Prediction[Any]) -> None:
        output, places = self._output(y), self.places_of(features, True)
        while not blend.learn_class.call(self._block.handle, places, features.numbers, issued.memo, output):
            self._make_room()

    def _grown(self, arrays: list[Array]) -> list[Array]:
        arrays = super()._grown(arrays)
        arrays[blend.INNER] = grown(arrays[blend.INNER], self._capacity, network.UNITS)
        arrays[blend.OUTER] = grown(arrays[blend.OUTER], len(self._classes) or 1, network.UNITS + 1)
        return arrays
