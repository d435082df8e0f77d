"""The kernel that bets on each watched input. Each has its own alarm, so that none hides another.

Inputs can show a change before any label does. Each input has a bag (`bag.py`) that turns its values into
p-values, and a `COLUMN` record with ten bets on them: six on a shift, three on a change of spread, and one
that backs the cells seen of late. A missing value ranks as the lowest.

An event ranks each watched input and moves each bet's capital by C ← (C + 1)·payoff. When an input's capital reaches
the threshold it has news for `inputs.py`, which judges the alarm. The change is dated to the start of the richest bet's
best run.

If examples are independent and identically distributed, every payoff has mean 1 given that input's past: the
tenth bet's too, since it uses only earlier cells. All capital together then gains 1 for each bet and event on average,
and an alarm spends at least the threshold. So t events give at most t·bets/threshold false alarms on average.
A change in how inputs go together, with each one's own distribution unchanged, is not seen.

An input that wanders has its payoffs tempered (`dependence.py`), and `wandering.py` watches it for sudden changes.
"""

import math
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import NO_ROOM, Array, Direct, inlined, kernel, matrix, uniform, vector
from streamcp.monitors.dependence import FADES_EVERY
from streamcp.monitors.detectors import wandering
from streamcp.monitors.detectors.bag import ANCHOR, FULL, GAPS, rank_and_add
from streamcp.monitors.detectors.bets import EDGES, cell_of, payoffs_of, shift
from streamcp.monitors.explain.sample import latest_row

WIDTHS = np.diff(EDGES)
SHIFTS = (0.3, -0.3, 0.8, -0.8, 1.8, -1.8)  # of a Gaussian, from timid to bold
STRETCHES = (1.4, 2.5, 0.55)  # of its spread: wider, much wider, and narrower


def _stretch(factor: float) -> Array:
    return payoffs_of(lambda p: NormalDist().cdf(NormalDist().inv_cdf(p) / factor))


# By cell and bet. One more bet follows the recent cells, which finds a change in the mix of categories.
PAYOFFS = np.ascontiguousarray(np.transpose([*map(shift, SHIFTS), *map(_stretch, STRETCHES)]))
BETS = PAYOFFS.shape[1] + 1
FOLLOWING = 0.03  # a memory of about 33 events: shorter learns a new mix sooner, but more roughly
STAKE = 0.5  # the share of its capital that this bet risks, so that a rare cell cannot ruin it
COLUMN = np.dtype(
    [
        ("size", "i8"),
        ("capital", "f8", BETS),
        ("best_run", "f8", BETS),  # the most that a bet would have won from any one start
        ("run_start", "i8", BETS),
        ("recent", "f8", len(WIDTHS)),  # each cell's recent share, less its width
        ("dependence", "f8"),  # τ − 1
        ("steady_since", "i8"),  # the seq of its last alarm that stood
        ("ends_at", "i8"),  # the count at which its open incident ends, or 0
        ("news", "i1"),
        ("is_clock", "?"),
        *wandering.WANDERING,
    ],
    align=True,
)
ALARMED, JUMPED, STEADY = 1, 2, 3  # an input's news
STATE = np.dtype([("count", "i8"), ("seed", "i8"), ("threshold", "f8")])
STATES, COLUMNS, ANCHORS, COUNTS, WATCHED, OFFERED = range(6)  # the arrays of the block


@inlined
def _bet(columns: Array, at: int, cell: int, seq: int) -> float:
    column, total = columns[at], 0.0
    for bet in range(BETS):
        payoff = PAYOFFS[cell, bet] if bet < BETS - 1 else 1.0 + STAKE * column.recent[cell] / WIDTHS[cell]
        if column.dependence > 0:  # the last bet wins on any such input
            payoff = payoff ** (1.0 / (1.0 + column.dependence)) if bet < BETS - 1 else 0.0
        column.capital[bet] = (column.capital[bet] + 1.0) * payoff
        total += column.capital[bet]
        fresh = column.best_run[bet] <= 1.0
        column.run_start[bet] = seq if fresh else column.run_start[bet]
        column.best_run[bet] = max(column.best_run[bet], 1.0) * payoff
    for other in range(len(WIDTHS)):
        column.recent[other] = (1.0 - FOLLOWING) * column.recent[other] - FOLLOWING * WIDTHS[other]
    column.recent[cell] += FOLLOWING
    return total


@kernel
def has_room(block: int) -> bool:
    capacity = matrix(block, ANCHORS, ANCHOR).shape[1]
    return bool(capacity == GAPS or vector(block, STATES, STATE)[0].count < capacity)


@kernel
def take(block: int, sample: int, stride: int) -> int:
    """Bet on the sample's latest row, and return 1 if an input has news. There must be room."""
    row, offered = latest_row(sample), vector(block, OFFERED, np.int64)
    offered[0] += 1
    states = vector(block, STATES, STATE)
    columns, watched = vector(block, COLUMNS, COLUMN), vector(block, WATCHED, np.int64)
    anchors, counts = matrix(block, ANCHORS, ANCHOR), matrix(block, COUNTS, np.uint32)
    if not len(watched) or (stride > 1 and (offered[0] - 1) % stride):
        return 0
    state, seq, news = states[0], int(row[0]), 0
    for at in watched:
        column, value = columns[at], row[at + 1]
        if column.ends_at and state.count >= column.ends_at:
            column.news = STEADY
        if not column.is_clock:
            size = column.size % FULL
            tie, place = (
                uniform(state.seed, state.count, 2 * at),
                uniform(state.seed, state.count, 2 * at + 1),
            )
            rank = rank_and_add(
                anchors, counts, at, size, -math.inf if math.isnan(value) else value, tie, place
            )
            column.size = size + 1
            if (state.count + 1) % FADES_EVERY == 0 and column.dependence > 0:
                column.dependence = max((column.dependence - 1.0) / 2, 0.1)
            if _bet(columns, at, cell_of(rank), seq) >= state.threshold:
                column.news = ALARMED
            if column.wanders and wandering.has_jumped(columns, at, value, seq):
                column.news = JUMPED
        news |= column.news != 0
    state.count += 1
    return news


@Direct
@kernel
def update(block: int, sample: int, stride: int) -> int:
    return take(block, sample, stride) if has_room(block) else NO_ROOM
