"""The nearest of the latest examples, by a distance that is learnt. They catch curves and interactions at once.

`memory` has a row for each feature's column and a place for each example, in a ring. A text is stored as its row
in the model's table. `metric` has a weight for each column. It moves towards the features in which neighbours
that predicted well were alike, so that one that tells nothing stops counting.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.engine.models.own_model import NO_ROW

MOST_EXAMPLES, MOST_COLUMNS = 1024, 256  # each costs time on every event, and memory in every key
NO_COLUMN = -1
NEAREST = 12
FARTHEST = np.float32(9.0)  # a feature adds at most this: three standard deviations, or a missing value
OTHER_TEXT = np.float32(2.0)  # as far as two numbers drawn at random
FADING = 4.0  # the last of the nearest counts exp(−4) times as much as the first
METRIC_STEP, LEAST_METRIC = 0.07, 0.003  # a feature that has been given up can come back


@inlined
def _scale(table: Array, row: int, column: int, value: float) -> np.float32:
    """What a number's differences are multiplied by. NaN for a text, and 0 for a feature that does not count."""
    if row == NO_ROW or column == NO_COLUMN:
        return np.float32(0.0)
    if math.isnan(value):
        return np.float32(math.nan)
    return np.float32(1.0 / table[row].spread if table[row].spread > 0 else 0.0)


@kernel
def _apart(stored: np.float32, value: np.float32, scale: np.float32) -> np.float32:
    square = ((stored - value) * scale) ** 2
    return square if square < FARTHEST else FARTHEST


@kernel
def nearest(
    table: Array, memory: Array, metric: Array, count: int, rows: Array, columns: Array, values: Array
) -> tuple[Array, Array, float]:
    """Their places, their weights, and the distance over which a weight falls by a factor of e."""
    distances = np.zeros(min(count, MOST_EXAMPLES), np.float32)
    for at, column in enumerate(columns):
        scale = _scale(table, rows[at], column, values[at])
        if scale == 0:
            continue
        stored, weight = memory[column], metric[column]
        if math.isnan(scale):
            for place in range(len(distances)):
                distances[place] += weight * OTHER_TEXT * np.float32(stored[place] != np.float32(rows[at]))
        else:
            value = np.float32(values[at])
            for place in range(len(distances)):
                distances[place] += weight * _apart(stored[place], value, scale)
    size = min(len(distances), NEAREST)
    places, found = np.zeros(size, np.int64), np.full(size, math.inf)
    if size == 0:
        return places, found, 1.0
    for place, distance in enumerate(distances):
        if distance < found[size - 1]:
            rank = size - 1
            while rank > 0 and found[rank - 1] > distance:
                found[rank], places[rank] = found[rank - 1], places[rank - 1]
                rank -= 1
            found[rank], places[rank] = distance, place
    least, reach = found[0], max((found[size - 1] - found[0]) / FADING, 1e-9)
    for rank in range(size):
        found[rank] = math.exp((least - found[rank]) / reach)
    return places, found, reach


@kernel
def learn_metric(
    table: Array,
    memory: Array,
    metric: Array,
    rows: Array,
    columns: Array,
    values: Array,
    places: Array,
    credits: Array,
) -> None:
    """`credits` says how much the loss would fall if each neighbour were nearer."""
    for at, column in enumerate(columns):
        scale, slope = _scale(table, rows[at], column, values[at]), 0.0
        if scale == 0:
            continue
        for rank, place in enumerate(places):
            if math.isnan(scale):
                slope -= credits[rank] * OTHER_TEXT * (memory[column, place] != np.float32(rows[at]))
            else:
                slope -= credits[rank] * _apart(memory[column, place], np.float32(values[at]), scale)
        step = METRIC_STEP * min(max(slope * metric[column], -1.0), 1.0)
        metric[column] = max(metric[column] * math.exp(step), LEAST_METRIC)
    total = 0.0
    for weight in metric:
        total += weight
    for column in range(len(metric)):
        metric[column] *= len(metric) / total


@kernel
def remember(
    memory: Array, labels: Array, count: int, rows: Array, columns: Array, values: Array, y: float
) -> None:
    place = count % MOST_EXAMPLES
    labels[place] = y
    for column in range(len(memory)):
        memory[column, place] = math.nan
    for at, column in enumerate(columns):
        if rows[at] != NO_ROW and column != NO_COLUMN:
            memory[column, place] = rows[at] if math.isnan(values[at]) else values[at]
