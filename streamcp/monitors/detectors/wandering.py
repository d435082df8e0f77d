"""Sudden changes in an input that wanders, such as a temperature.

Its level says little, since any level may come in time. But it moves by steps of a steady size, and within a range. A
change of units, or a sensor that fails, breaks one of the two. Each has a CUSUM here.

These are rules of thumb. They watch only inputs that have been shown not to be independent, to which the bound on false
alarms does not apply.
"""

import math

from streamcp.conformal.compiled import Array, inlined

WANDERING = [
    ("wanders", "?"),
    ("steps", "i4"),  # how many times it has moved
    ("last", "f8"),
    ("lowest", "f8"),
    ("highest", "f8"),
    ("step", "f4"),  # the mean logarithm of a step's size
    ("step_spread", "f4"),
    ("strangeness", "f4", 4),  # the CUSUMs: larger steps, smaller steps, out of range, missing
    ("strange_since", "i8", 4),
]
FEWEST_STEPS, MEMORY = 100, 1000
FEWEST_LATEST = 20  # values that give the range after a change
LEAST_SPREAD = 0.6  # of the logarithm: an input that moves by single units has none of its own
MOST_SPREADS, USUAL_SPREADS = 3.0, 1.5  # a step counts for at most the first, less the second
MARGIN = 0.15  # of the range, and more while that rests on few steps
OUTSIDE, INSIDE = 1.5, -0.1  # what a value counts if it is beyond that, and if not
ALARM = 40.0


@inlined
def _gain(columns: Array, at: int, which: int, gain: float, seq: int) -> bool:
    column = columns[at]
    if column.strangeness[which] == 0:
        column.strange_since[which] = seq
    column.strangeness[which] = max(column.strangeness[which] + gain, 0.0)
    return bool(column.strangeness[which] >= ALARM)


@inlined
def has_jumped(columns: Array, at: int, value: float, seq: int) -> bool:
    column = columns[at]
    is_grown = column.steps >= FEWEST_STEPS
    found = is_grown and _gain(columns, at, 3, 0.5 if math.isnan(value) else -1.0, seq)
    if math.isnan(value):
        return found
    margin = MARGIN * MEMORY / max(column.steps, FEWEST_STEPS) * (column.highest - column.lowest)
    is_outside = is_grown and not column.lowest - margin <= value <= column.highest + margin
    found |= _gain(columns, at, 2, OUTSIDE if is_outside else INSIDE, seq)
    if column.strangeness[2] == 0:
        column.lowest, column.highest = min(column.lowest, value), max(column.highest, value)
    if value != column.last:
        spread = max(column.step_spread, LEAST_SPREAD)
        gap = math.log(abs(value - column.last)) - column.step
        if is_grown:
            gap = min(max(gap, -MOST_SPREADS * spread), MOST_SPREADS * spread)
            found |= _gain(columns, at, 0, gap / spread - USUAL_SPREADS, seq)
            found |= _gain(columns, at, 1, -gap / spread - USUAL_SPREADS, seq)
        column.steps = min(column.steps + 1, MEMORY)
        column.step += gap / column.steps
        column.step_spread += (1.25 * abs(gap) * (column.steps > 1) - column.step_spread) / column.steps
        column.last = value
    return found
