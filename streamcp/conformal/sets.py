"""Kernels that issue and settle sets of classes, one event at a time or over arrays.

Each candidate class is scored as if it were the label, and ranked among the scores of recent true labels. A
set takes the classes whose p-value is above ε. If the label's score and the window's are exchangeable, its
p-value is at most ε with probability at most ε, and that bounds the chance of missing a known class. Adaptive
calibration uses the level ε·exp(−θ) instead, and has the long-run guarantee of `tracker.py` if new classes
are rare. With `fill`, an empty set gets the likeliest class, which can only remove misses.

A group's block has the options, each window's levels, the trackers and the windows. Scores are kept in one window,
or in one for each class (Mondrian by label), and each window has a tracker. `rows` gives each candidate class its
window, with -1 for a class that has none yet. With `GIVEN` scores, the probabilities are followed by a score for
each row of the ticket.

Issuing changes no state. It writes a ticket: an array of floats, with a row for each candidate and a last row
for any other label. A row says at which levels the class was `CHOSEN` by its p-value, and at which it was
`ISSUED`, after filling. Settling reads the label's row alone, so a late label is judged against the set that
was issued. It updates the delay, moves θ at each level past its warm-up if calibration is adaptive, and adds
the score to the window.
"""

import math

import numpy as np

from streamcp.conformal import score_row
from streamcp.conformal.class_scores import GIVEN, class_score
from streamcp.conformal.compiled import (
    DRAW_SHARE,
    DRAW_TIE,
    NO_ROOM,
    Array,
    Direct,
    cube,
    inlined,
    kernel,
    matrix,
    uniform,
    vector,
)
from streamcp.conformal.levels import Levels, moved_bits
from streamcp.conformal.tracker import allowed_misses, track_delay, track_error_rate
from streamcp.conformal.window import add_score, p_value

OPTIONS = np.dtype(
    [("seed", "i8"), ("score", "i8"), ("smoothed", "?"), ("adaptive", "?"), ("by_label", "?"), ("fill", "?")]
)
PROMISES, TRACKERS, WINDOWS = 1, 2, 3  # in a block
# A tracker is a row of floats: the count of labels settled, what `track_delay` keeps, then θ for each level.
SETTLED, DELAY, PROMPT_RUN, THETAS = range(4)
# The columns of a ticket. The last three hold a bit for each level.
SCORE, P_VALUE, SETTLED_AT_ISSUE, COLD, CHOSEN, ISSUED = range(6)
TICKET_COLUMNS = 6
# The last row has no p-value. Its place holds the levels at which every class is warming up.
ALL_COLD = P_VALUE


def releveled(ticket: bytes, old: Levels, new: Levels) -> bytes:
    """At a level that it was not issued at, every class is in the set and warming up."""
    entries = np.frombuffer(ticket).reshape(-1, TICKET_COLUMNS).copy()
    for column in (COLD, CHOSEN, ISSUED):
        entries[:, column] = moved_bits(entries[:, column], old, new, added=True)
    return entries.tobytes()


@inlined
def _judge(epsilons: Array, tracker: Array, widenings: Array, kept: int, rank: float) -> tuple[int, int]:
    """Return the levels that are warming up, and those whose set takes a class with this p-value."""
    cold = chosen = 0
    for index in range(len(epsilons)):
        level = epsilons[index] * math.exp(
            -tracker[THETAS + index] - (widenings[index] if len(widenings) else 0.0)
        )
        if allowed_misses(epsilons[index], kept + 1) == 0:
            cold |= 1 << index
        if cold >> index & 1 or rank > level or level < 1.0 / (kept + 1):
            for outer in range(len(epsilons)):
                if epsilons[outer] <= epsilons[index]:
                    chosen |= 1 << outer
    return cold, chosen


@inlined
def _issue(
    options: Array,
    epsilons: Array,
    trackers: Array,
    windows: Array,
    rows: Array,
    probabilities: Array,
    widenings: Array,
    seq: int,
    ticket: Array,
) -> None:
    option, candidates, every_level = options[0], len(rows), (1 << epsilons.shape[1]) - 1
    tie_share = uniform(option.seed, seq, DRAW_TIE) if option.smoothed else 1.0
    share = uniform(option.seed, seq, DRAW_SHARE)
    filled, open_ended, all_cold = 0, every_level, every_level
    for candidate in range(candidates + 1):
        own = probabilities[candidate] if candidate < candidates else 0.0
        row = rows[candidate] if candidate < candidates else (-1 if option.by_label else 0)
        entry = ticket[candidate]
        if option.score == GIVEN:
            entry[SCORE] = probabilities[candidates + candidate]
        else:
            entry[SCORE] = class_score(option.score, probabilities, own, share)
        settled, rank, cold, chosen = 0, tie_share, every_level, every_level
        if row >= 0:
            settled = int(trackers[row, SETTLED])
            kept = min(settled, windows.shape[2])
            rank = p_value(windows[row], settled, entry[SCORE], tie_share)
            cold, chosen = _judge(epsilons[row], trackers[row], widenings, kept, rank)
            # Only a set that takes a class of p-value 0 is open to labels never seen.
            open_ended &= _judge(epsilons[row], trackers[row], widenings, kept, 0.0)[1]
            all_cold &= cold
        entry[P_VALUE], entry[SETTLED_AT_ISSUE], entry[COLD] = rank, settled, cold
        entry[CHOSEN] = entry[ISSUED] = chosen
        if candidate < candidates:
            filled |= chosen
    other = ticket[candidates]
    other[CHOSEN] = other[ISSUED] = open_ended
    other[ALL_COLD] = all_cold
    if option.fill and candidates and filled != every_level:
        ticket[np.argmax(probabilities[:candidates]), ISSUED] = every_level


@inlined
def _settle(
    options: Array,
    epsilons: Array,
    tracker: Array,
    window: Array,
    entry: Array,
    seq: int,
    share: float,
    copies: int,
) -> tuple[int, int, float]:
    option, seen = options[0], int(tracker[SETTLED])
    if copies:
        tracker[SETTLED] += copies
        late = max(0, seen - int(entry[SETTLED_AT_ISSUE]))
        tracker[DELAY], tracker[PROMPT_RUN] = track_delay(
            tracker[DELAY], int(tracker[PROMPT_RUN]), late, seen + 1
        )
    cold, chosen, issued = int(entry[COLD]), int(entry[CHOSEN]), int(entry[ISSUED])
    for index in range(len(epsilons)):
        if option.adaptive and not cold >> index & 1:
            theta, missed = tracker[THETAS + index], not issued >> index & 1
            tracker[THETAS + index] = track_error_rate(theta, missed, epsilons[index], tracker[DELAY], share)
    tie_share = uniform(option.seed, seq, DRAW_TIE) if option.smoothed else 1.0
    rank = p_value(window, seen, entry[SCORE], tie_share)
    for copy in range(copies):
        add_score(window, seen + copy, entry[SCORE])
    return ~issued & (1 << len(epsilons)) - 1, issued & ~chosen, rank


@inlined
def _arrays(group: int) -> tuple[Array, Array, Array, Array]:
    options, epsilons = vector(group, 0, OPTIONS), matrix(group, PROMISES, np.float64)
    return options, epsilons, matrix(group, TRACKERS, np.float64), cube(group, WINDOWS, np.float64)


@inlined
def _write_levels(row: Array, ticket: Array, count: int, cold: int, missed: int) -> None:
    row[score_row.LEVELS], row[score_row.MISSES], row[score_row.WARMING_UP] = count, 0, cold > 0
    for index in range(count):
        row[score_row.MISSES] += missed >> index & 1
        size = math.inf if int(ticket[-1, ISSUED]) >> index & 1 else 0.0
        for candidate in range(len(ticket) - 1):
            size += int(ticket[candidate, ISSUED]) >> index & 1
        score_row.write_level(row, index, math.nan if cold >> index & 1 else size, 0.0, math.nan, math.nan)


@Direct
@kernel
def issue(
    group: int, rows: bytes, probabilities: bytes, widenings: bytes, seq: int, ticket: bytearray
) -> bool:
    """Fill the ticket, and return whether every class is still warming up at some level.

    `widenings` is empty, or has more θ for each level.
    """
    options, epsilons, trackers, windows = _arrays(group)
    entries = np.frombuffer(ticket, np.float64).reshape(-1, TICKET_COLUMNS)
    own_rows, chances = np.frombuffer(rows, np.int64), np.frombuffer(probabilities, np.float64)
    _issue(
        options,
        epsilons,
        trackers,
        windows,
        own_rows,
        chances,
        np.frombuffer(widenings, np.float64),
        seq,
        entries,
    )
    return bool(entries[-1, ALL_COLD] > 0)


@Direct
@kernel
def settle(
    group: int,
    most_kept: int,
    classes: int,
    label: int,
    ticket: bytes,
    at: int,
    error: float,
    seq: int,
    share: float,
    copies: int,
    scored: bytearray,
) -> tuple[int, int, float, float, int, float]:
    """Fill the score row. Returns the levels missed and rescued, p-value, score, levels in warm-up, and delay."""
    options, epsilons, trackers, windows = _arrays(group)
    capacity, by_label = windows.shape[2], options[0].by_label
    own_row = label if by_label else 0
    if (by_label and classes > len(trackers)) or (
        capacity < most_kept and trackers[:, SETTLED].max() + copies > capacity
    ):
        return NO_ROOM, 0, 0.0, 0.0, 0, 0.0
    entries = np.frombuffer(ticket, np.float64).reshape(-1, TICKET_COLUMNS)
    missed, rescued, rank = _settle(
        options,
        epsilons[own_row],
        trackers[own_row],
        windows[own_row],
        entries[at],
        seq,
        share,
        copies,
    )
    row, cold, delay = np.frombuffer(scored, np.float64), int(entries[at, COLD]), trackers[own_row, DELAY]
    if len(row):
        row[score_row.SEQ], row[score_row.LABEL], row[score_row.P_VALUE] = seq, math.nan, rank
        row[score_row.ERROR], row[score_row.RESIDUAL], row[score_row.SCORE] = (
            error,
            math.nan,
            entries[at, SCORE],
        )
        row[score_row.DELAY], row[score_row.MISSED], row[score_row.RESCUED] = delay, missed, rescued
        _write_levels(row, entries, epsilons.shape[1], cold, missed)
    return missed, rescued, rank, entries[at, SCORE], cold, delay


@kernel
def run(
    group: int, rows: Array, probabilities: Array, labels: Array, delay: int, first_seq: int
) -> tuple[Array, Array, Array, Array]:
    """Issue and settle a whole stream: each class's levels, and the label's entry, p-value and delay."""
    options, epsilons, trackers, windows = _arrays(group)
    events, candidates = len(probabilities), len(rows)
    ticket = np.empty((candidates + 1, TICKET_COLUMNS))
    issued = np.empty((events, candidates), np.int64)
    entries = np.empty((events, TICKET_COLUMNS))
    ranks, delays = np.empty(events), np.empty(events)
    for step in range(events + delay):
        if step < events:
            _issue(
                options,
                epsilons,
                trackers,
                windows,
                rows,
                probabilities[step],
                ranks[:0],
                first_seq + step,
                ticket,
            )
            for candidate in range(candidates):
                issued[step, candidate] = ticket[candidate, ISSUED]
            for column in range(TICKET_COLUMNS):
                entries[step, column] = ticket[labels[step], column]
        if step >= delay:
            due = step - delay
            row = rows[labels[due]]
            ranks[due] = _settle(
                options, epsilons[row], trackers[row], windows[row], entries[due], first_seq + due, 1.0, 1
            )[2]
            delays[due] = trackers[row, DELAY]
    return issued, entries, ranks, delays
