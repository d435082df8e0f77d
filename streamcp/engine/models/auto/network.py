"""One small hidden layer, for boundaries between classes that bend, among features that mostly tell nothing.

`inner` has a row of weights for each row of the model's table, with the biases in the label's place. `outer` has a row
for each class, which ends with its bias. A row of `inner` is drawn when it is first learnt from, as a function of its
number, so there is no generator to save.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel, uniform
from streamcp.engine.models import moments
from streamcp.engine.models.linear import INTERCEPT
from streamcp.engine.models.own_model import NO_ROW

UNITS = 24
RATE, EARLY_RATE, EARLY_LABELS = 0.018, 0.06, 300.0  # the step is RATE, and more for the first few hundred
INNER_GAIN = 5.0  # the inner layer's gradient is the smaller, as the outer one starts at 0
MOST_OUTER, MOST_INNER = 0.9, 9.0  # over the squared length of a layer's inputs, so that no step overshoots
WIDEST = 30  # features: among more, most are correlated or constant, so first weights get no smaller


@kernel
def _hidden(table: Array, inner: Array, rows: Array, values: Array) -> Array:
    hidden = np.ones(UNITS + 1)
    for unit in range(UNITS):
        hidden[unit] = inner[INTERCEPT, unit]
    for at, row in enumerate(rows):
        if row != NO_ROW:
            value = moments.standardised(table, row, values[at])
            for unit in range(UNITS):
                hidden[unit] += inner[row, unit] * value
    for unit in range(UNITS):
        hidden[unit] = max(hidden[unit], 0.0)
    return hidden


@kernel
def _softmax(outer: Array, hidden: Array) -> Array:
    odds, largest, total = np.zeros(len(outer)), -math.inf, 0.0
    for output in range(len(outer)):
        for unit, value in enumerate(hidden):
            odds[output] += outer[output, unit] * value
        largest = max(largest, odds[output])
    for output in range(len(outer)):
        odds[output] = math.exp(odds[output] - largest)
        total += odds[output]
    for output in range(len(outer)):
        odds[output] /= total
    return odds


@inlined
def predict(table: Array, inner: Array, outer: Array, rows: Array, values: Array) -> Array:
    return _softmax(outer, _hidden(table, inner, rows, values))


@kernel
def _draw(inner: Array, row: int, features: int) -> None:
    if row != NO_ROW and inner[row, 0] == 0:
        for unit in range(UNITS):
            inner[row, unit] = (2 * uniform(0, row, unit) - 1) * math.sqrt(3 / min(features + 1, WIDEST))


@kernel
def learn(
    table: Array, inner: Array, outer: Array, count: int, rows: Array, values: Array, label: int
) -> None:
    _draw(inner, INTERCEPT, len(rows))
    inputs = activity = 1.0
    for at, row in enumerate(rows):
        _draw(inner, row, len(rows))
        inputs += 0.0 if row == NO_ROW else moments.standardised(table, row, values[at]) ** 2
    hidden, back = _hidden(table, inner, rows, values), np.zeros(UNITS + 1)
    for value in hidden:
        activity += value**2
    rate = RATE + EARLY_RATE * EARLY_LABELS / (count + EARLY_LABELS)
    outer_step, inner_step = min(rate, MOST_OUTER / activity), min(INNER_GAIN * rate, MOST_INNER / inputs)
    for output, chance in enumerate(_softmax(outer, hidden)):
        error = (output == label) - chance
        for unit, value in enumerate(hidden):
            back[unit] += inner_step * error * outer[output, unit] * (value > 0)
            outer[output, unit] += outer_step * error * value
    for unit in range(UNITS):
        inner[INTERCEPT, unit] += back[unit]
    for at, row in enumerate(rows):
        if row != NO_ROW:
            value = moments.standardised(table, row, values[at])
            for unit in range(UNITS):
                inner[row, unit] += back[unit] * value
