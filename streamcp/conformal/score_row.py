"""An outcome as a row of floats: the form in which kernels write it, monitors read it, and totals add it up.

The head is what a monitor needs. `MISSED` and `RESCUED` have a bit for each level. `LEVELS` and `MISSES` count
the regions that were issued and that missed, which may be more than a monitor watches. `RESIDUAL` is NaN for
classes, and so is `LABEL`. `CHANCE`, `SKIPPED`, `PROMISED` and `OUTSIDE` are as in `Outcome`, and usually 0. After
the head come four columns for each level:

    SIZE       the region's length or number of classes; infinite if it is unbounded, NaN if it is warming up
    DISTANCE   from a missed number to its bounded region, and otherwise 0
    LOWER      the ends of a bounded region of numbers, and otherwise NaN. The prediction stands in for an open end
    UPPER
"""

import struct
from math import inf, isinf, nan

import numpy as np

from streamcp.conformal.compiled import Array, inlined
from streamcp.conformal.levels import Levels, kept, moved_bits
from streamcp.conformal.prediction import Outcome
from streamcp.conformal.regions import Intervals

SEQ, ERROR, RESIDUAL, DELAY, MISSED, RESCUED, WARMING_UP, LEVELS, MISSES, LABEL, SCORE, P_VALUE = range(12)
CHANCE, SKIPPED, PROMISED, OUTSIDE, HEAD = range(12, 17)
SIZE, DISTANCE, LOWER, UPPER = range(4)
PER_LEVEL = 4
NO_ROW = bytearray()  # for a caller that wants none written
_pack_head = struct.Struct(f"{HEAD}d").pack


def row_width(levels: int) -> int:
    return HEAD + PER_LEVEL * levels


@inlined
def write_level(row: Array, index: int, size: float, distance: float, lower: float, upper: float) -> None:
    at = HEAD + PER_LEVEL * index
    row[at + SIZE], row[at + DISTANCE], row[at + LOWER], row[at + UPPER] = size, distance, lower, upper


def head_of(outcome: Outcome, epsilons: tuple[float, ...]) -> bytes:
    """For a monitor that watches these levels."""
    residual, missed, prediction = outcome.residual, outcome.missed, outcome.prediction
    return _pack_head(
        outcome.seq,
        outcome.score if outcome.error is None else outcome.error,
        nan if residual is None else residual,
        outcome.delay,
        _mask(missed, epsilons) if missed else 0.0,
        _mask(outcome.rescued, epsilons) if outcome.rescued else 0.0,
        outcome.warming_up,
        len(prediction.levels if prediction else epsilons),
        len(missed),
        nan if residual is None or prediction is None else outcome.y,
        outcome.score,
        nan if outcome.p_value is None else outcome.p_value,
        outcome.chance or 0.0,
        outcome.skipped,
        outcome.promised or 0.0,
        outcome.out_of_bounds,
    )


def row_of(outcome: Outcome, epsilons: tuple[float, ...]) -> bytes:
    """For an outcome that no kernel has written."""
    values: list[float] = []
    for region in outcome.warm_regions:
        if region is None or region.unbounded:
            values += (nan if region is None else inf, 0.0, nan, nan)
        elif isinstance(region, Intervals) and outcome.prediction:
            # An empty region counts as its point prediction.
            ends = [end for ends in region.intervals for end in ends] or [outcome.prediction.point]
            distance = min(abs(outcome.y - end) for end in ends) if region.epsilon in outcome.missed else 0.0
            lower, upper = (
                outcome.prediction.point if isinf(end) else end for end in (region.lower, region.upper)
            )
            values += (upper - lower if region.size == inf else region.size, distance, lower, upper)
        else:
            values += (region.size, 0.0, nan, nan)
    return head_of(outcome, epsilons) + struct.pack(f"{len(values)}d", *values)


def _mask(levels: tuple[float, ...], epsilons: tuple[float, ...]) -> int:
    return sum([1 << bit for bit, epsilon in enumerate(epsilons) if epsilon in levels])


def releveled(rows: Array, old: Levels, new: Levels) -> Array:
    moved = np.full((len(rows), row_width(len(new))), nan)
    moved[:, :HEAD], moved[:, LEVELS] = rows[:, :HEAD], len(new)
    moved[:, MISSED] = moved_bits(rows[:, MISSED], old, new, added=False)
    for was, at in kept(old, new):
        moved[:, row_width(at) : row_width(at + 1)] = rows[:, row_width(was) : row_width(was + 1)]
    return moved
