"""The kernel that bets on each watched input's rank. All inputs share one alarm.

Inputs can show a change before any label does. Each input has a bag (`bag.py`) that turns its values into
p-values, and a `COLUMN` record with ten bets on them: six on a shift, three on a change of spread, and one
that backs the cells seen of late. A missing value ranks as the lowest.

An event ranks each watched input and moves each bet's capital by C ← (C + 1)·payoff. When the capital of all
inputs together reaches the threshold, they alarm. The richest input is blamed, and the change is dated to the
start of its richest bet's best run. That input's bag is emptied, so its new distribution becomes the
reference, and all capital starts again from 0.

If examples are independent and identically distributed, every payoff has mean 1 given that input's past: the
tenth bet's too, since it uses only earlier cells. The total then gains 1 for each bet and event on average,
and an alarm spends at least the threshold. So t events give at most t·bets/threshold false alarms on average.
A change in how inputs go together, with each one's own distribution unchanged, is not seen.
"""

import math
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import NO_ROOM, Array, Direct, inlined, kernel, matrix, uniform, vector
from streamcp.monitors.detectors import incidents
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
    ]
)
STATE = np.dtype([("count", "i8"), ("seed", "i8"), ("threshold", "f8"), ("column", "i8"), ("since", "i8")])
STATES, DETECTORS, COLUMNS, ANCHORS, COUNTS, WATCHED, OFFERED = range(7)  # the arrays of the block


@inlined
def _bet(columns: Array, at: int, cell: int, seq: int) -> float:
    column, total = columns[at], 0.0
    for bet in range(BETS):
        payoff = PAYOFFS[cell, bet] if bet < BETS - 1 else 1.0 + STAKE * column.recent[cell] / WIDTHS[cell]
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
    """Bet on the sample's latest row, and return 1 if the incident opened or resolved. There must be room."""
    row, offered = latest_row(sample), vector(block, OFFERED, np.int64)
    offered[0] += 1
    states, detectors = vector(block, STATES, STATE), vector(block, DETECTORS, incidents.DETECTOR)
    columns, watched = vector(block, COLUMNS, COLUMN), vector(block, WATCHED, np.int64)
    anchors, counts = matrix(block, ANCHORS, ANCHOR), matrix(block, COUNTS, np.uint32)
    if not len(watched) or (stride > 1 and (offered[0] - 1) % stride):
        return 0
    state, seq = states[0], int(row[0])
    total, most, richest = 0.0, 0.0, 0
    for at in watched:
        value, size = row[at + 1], columns[at].size % FULL
        tie, place = uniform(state.seed, state.count, 2 * at), uniform(state.seed, state.count, 2 * at + 1)
        rank = rank_and_add(anchors, counts, at, size, -math.inf if math.isnan(value) else value, tie, place)
        columns[at].size = size + 1
        capital = _bet(columns, at, cell_of(rank), seq)
        total += capital
        if capital > most:
            most, richest = capital, at
    state.count += 1
    if total < state.threshold:
        return int(bool(detectors[0].open) and incidents.resolve_if_quiet(detectors, 0, state.count))
    state.column, state.since = richest, columns[richest].run_start[np.argmax(columns[richest].capital)]
    columns[richest].size = 0
    for at in watched:
        for bet in range(BETS):
            columns[at].capital[bet] = columns[at].best_run[bet] = 0.0
    return int(incidents.alarm(detectors, 0, state.count))


@Direct
@kernel
def update(block: int, sample: int, stride: int) -> int:
    return take(block, sample, stride) if has_room(block) else NO_ROOM
