"""Offsets for binned features and for pairs of them: a level for each hour, or for each route.

A number falls in a fine bin and a coarse one. Their widths are powers of two, so the bins stay put while the spread
wanders, and small whole numbers each get their own. A text is its own bin. Each feature has a cell for either bin,
and each pair one for the first's fine bin and the second's coarse one. Cells are hashed into one table, which
doubles as labels come.

A cell's step falls as it is visited, as that of a mean does. Each kind of cell has a gate, which opens while its
offsets point the right way, so that the many pairs that tell nothing add little noise.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.engine.models.auto.neighbours import NO_COLUMN
from streamcp.engine.models.own_model import NO_ROW

CELL = np.dtype([("offset", "f4"), ("visits", "u1")])
FIRST_LABELS, CELLS_PER_LABEL, MOST_CELLS = 128, 16, 8192  # a young key has none
PAIRED = 14  # the first so many columns have cells
GATES = PAIRED * (PAIRED + 1)
FINE, COARSE = 8.0, 1.5  # at most so many bins to a standard deviation, and over half as many
FIRST_VISITS, MOST_VISITS = 2, 48  # a cell's step is 1/(2 + visits), and stops falling so as to follow drift
MOST_CORRECTION = 0.4  # of an error, by all its cells together
GATE_STEP, LEAST_GATE, MOST_GATE = 0.02, 0.05, 5.0
_SCRAMBLE = 0x2545F4914F6CDD1D


@kernel
def size_for(labels: int) -> int:
    size = CELLS_PER_LABEL * FIRST_LABELS
    while 2 * size <= min(CELLS_PER_LABEL * labels, MOST_CELLS):
        size *= 2
    return size if labels >= FIRST_LABELS else 0


@kernel
def _hashed(first: int, second: int) -> int:
    mixed = (first ^ (first >> 29) ^ second * _SCRAMBLE) * _SCRAMBLE
    return mixed ^ (mixed >> 32)


@inlined
def _bin(table: Array, row: int, value: float, bins: float) -> int:
    if math.isnan(value) or not table[row].spread > 0:
        return row
    width = 2.0 ** math.ceil(math.log2(table[row].spread / bins))
    return math.floor(min(max(value / width, -1e15), 1e15))


@kernel
def visited(table: Array, size: int, rows: Array, columns: Array, values: Array) -> Array:
    """For each gate, the example's cell, or −1."""
    fine, coarse, cells = np.zeros(PAIRED, np.int64), np.zeros(PAIRED, np.int64), np.full(GATES, -1)
    for at, column in enumerate(columns):
        if rows[at] != NO_ROW and NO_COLUMN < column < PAIRED:
            fine[column] = _hashed(_bin(table, rows[at], values[at], FINE), 2 * column + 1) | 1
            coarse[column] = _hashed(_bin(table, rows[at], values[at], COARSE), 2 * column + 2) | 1
    for first in range(PAIRED):
        if fine[first]:
            cells[PAIRED * PAIRED + first] = _hashed(coarse[first], 0) & (size - 1)
            for second in range(PAIRED):
                if fine[second]:
                    other = 0 if first == second else coarse[second]
                    cells[PAIRED * first + second] = _hashed(fine[first], other) & (size - 1)
    return cells[: GATES if size else 0]


@kernel
def offset(cells: Array, gates: Array, own: Array) -> float:
    total = 0.0
    for gate, cell in enumerate(own):
        if cell >= 0:
            total += gates[gate] * cells[cell].offset
    return total


@kernel
def learn(cells: Array, gates: Array, own: Array, error: float, usual: float) -> None:
    """`usual` is the mean size of such errors."""
    correction = 0.0
    for gate, at in enumerate(own):
        if at >= 0:
            correction += gates[gate] ** 2 / (FIRST_VISITS + cells[at].visits)
    step, pull = error * min(1.0, MOST_CORRECTION / correction), error / (usual**2 + 1e-12)
    for gate, at in enumerate(own):
        if at >= 0:
            cell, opening = cells[at], float(gates[gate])
            agreement = min(max(pull * cell.offset * opening, -1.0), 1.0)
            gates[gate] = min(max(opening * (1.0 + GATE_STEP * agreement), LEAST_GATE), MOST_GATE)
            cell.offset += step * opening / (FIRST_VISITS + cell.visits)
            cell.visits = min(cell.visits + 1, MOST_VISITS)


@kernel
def grow(cells: Array, labels: int) -> None:
    """Once so many have come. Both halves of a doubled table start as the old one was. There must be room."""
    old = size_for(labels - 1)
    for at in range(old if size_for(labels) > old else 0):
        cells[old + at].offset, cells[old + at].visits = cells[at].offset, cells[at].visits
