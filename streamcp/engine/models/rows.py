"""Predicting and learning many rows in one call, for the compiled models of numbers."""

from collections.abc import Sequence

import numpy as np

from streamcp.conformal.checks import LARGEST
from streamcp.conformal.compiled import Array, kernel
from streamcp.engine.models import linear
from streamcp.engine.models.auto import blend
from streamcp.engine.models.auto.models import AutoRegressor
from streamcp.features import Features, Shape
from streamcp.monitors import losses


@kernel
def _run(
    blocks: Array, places: Array, watches: Array, models: Array, values: Array, labels: Array, is_auto: bool
) -> Array:
    points, memo, width = np.empty(len(models)), np.empty(2 + blend.FOR_NUMBERS), values.shape[1]
    for at, model in enumerate(models):
        block, rows, columns = blocks[model], places[model][:width], places[model][width:]
        table, weights = linear.arrays(block)
        if is_auto:
            blend.ask(block, rows, columns, values[at], memo, np.nan)
        points[at] = memo[1] if is_auto else linear.point(table, weights, rows, values[at])
        if not abs(points[at]) < LARGEST or (is_auto and not blend.has_room(block, True)):
            return points[:at]
        if not losses.take_if_calm(watches[model], abs(labels[at] - points[at])):
            return points[:at]
        if is_auto:
            blend.ask(block, rows, columns, values[at], memo, labels[at])
            blend.teach(block, rows, columns, values[at], memo, labels[at])
        else:
            linear.fit(table, weights, rows, values[at], labels[at])
    return points


def predict_and_learn(
    models: Sequence[linear.Linear],
    watches: Array,
    shape: Shape,
    of_rows: Array,
    values: Array,
    labels: Array,
) -> Array:
    """Each row in turn, by the model that `of_rows` gives it.

    It stops before a row that needs Python: its prediction is out of range, its model is full, or its loss is the one
    that shows the model to have got worse.
    """
    numbers = Features(shape, b"", ())
    places = np.frombuffer(b"".join([model.places_of(numbers, True) for model in models]), np.int64)
    blocks = np.array([model.handle for model in models])
    # Read-only, as a single event's are, so that the same compiled kernels serve.
    values = np.frombuffer(values.tobytes()).reshape(values.shape)
    is_auto = isinstance(models[0], AutoRegressor)
    return _run(
        blocks,
        places.reshape(len(models), -1),
        watches,
        of_rows,
        values,
        labels,
        is_auto,
    )
