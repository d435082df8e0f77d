"""Kernels that issue and settle intervals, one event at a time or over arrays.

A label may come long after its prediction, and must be judged against the interval that was issued. So
issuing changes no state, and writes a ticket for settling to read. A ticket is an array of floats: the count
of labels settled at issue, each level's two bounds, and for adaptive calibration the interval's shape. If
events have times, it ends with their season (`cycle.py`).

A group's block has four arrays. `states` is one record: the count of labels settled, the delay being seen, and the
adaptive scale. `levels` has a record for each ε. `window` holds the latest absolute errors, and has no columns when
calibration is adaptive. `cycles` has one record once it is needed, and none before.

With a window of n errors, the radius is the ⌊ε(n + 1)⌋-th largest, and unbounded if that rank is 0. If the
new error and those n are exchangeable, it is as likely to take any rank among them, so it exceeds the radius
with probability at most ε. Without a window, `adaptive.py` gives the bounds. Either way, each interval is
then widened to hold those of larger ε, which can only remove misses.

`fitting/` may reshape an interval before it is issued. It then says which levels missed, and how
much the label counts.

Settling updates the delay, notes the levels that missed, and then teaches `adaptive.py` or adds the error to
the window. `run` calls the same two helpers as `issue` and `settle`, so arrays and single events give equal
numbers.
"""

import math

import numpy as np

from streamcp.conformal import adaptive, cycle, score_row
from streamcp.conformal.compiled import (
    DRAW_TIE,
    NO_ROOM,
    Array,
    Direct,
    floats_in,
    inlined,
    kernel,
    matrix,
    uniform,
    vector,
)
from streamcp.conformal.levels import Levels
from streamcp.conformal.levels import kept as kept_levels
from streamcp.conformal.tracker import allowed_misses, track_delay
from streamcp.conformal.window import SORTED, add_score, p_value

STATE = np.dtype(
    [
        ("settled", "i8"),
        ("delay", "f8"),
        ("prompt_run", "i8"),
        ("seed", "i8"),
        ("smoothed", "i8"),
        ("side", "i8"),  # 1 or -1 if only the upper or the lower end will be used
        *adaptive.SCALE.descr,
    ]
)
STATES, LEVELS, WINDOW, CYCLES = range(4)


def ticket_size(levels: int, is_adaptive: bool, has_time: bool = False) -> int:
    return 1 + 2 * levels + is_adaptive * (adaptive.shape_size(levels) + has_time * cycle.SEASON_SIZE)


def is_sound(ticket: bytes, levels: int, is_adaptive: bool) -> bool:
    """For one that has come from another process."""
    if len(ticket) not in (8 * ticket_size(levels, is_adaptive, has_time) for has_time in (False, True)):
        return False
    values = memoryview(ticket).cast("d")
    return bool(0 <= values[0] < 2**53 and math.hypot(*values[1 + 2 * levels :]) < 1e150)


def releveled(ticket: bytes, old: Levels, new: Levels) -> bytes:
    """A level that it was not issued at is unbounded, so its label teaches that level nothing."""
    values, season = np.split(np.frombuffer(ticket), [ticket_size(len(old), is_adaptive=True)])
    bounds, shape = values[1 : 1 + 2 * len(old)].reshape(-1, 2), values[1 + 2 * len(old) :]
    quantiles = shape[adaptive.QUANTILES :].reshape(len(old), -1)
    new_bounds, new_quantiles = (
        np.tile([-math.inf, math.inf], (len(new), 1)),
        np.zeros((len(new), quantiles.shape[1])),
    )
    for was, at in kept_levels(old, new):
        new_bounds[at], new_quantiles[at] = bounds[was], quantiles[was]
    return b"".join(
        part.tobytes()
        for part in (values[:1], new_bounds, shape[: adaptive.QUANTILES], new_quantiles, season)
    )


@inlined
def _season(ticket: Array, levels: int) -> Array:
    return ticket[1 + adaptive.QUANTILES + 2 * (1 + adaptive.SPEEDS) * levels :]


@kernel
def _is_timed(season: Array) -> bool:
    return len(season) > 0 and season[cycle.TIME] != 0


@inlined
def _issue(
    states: Array,
    levels: Array,
    window: Array,
    cycles: Array,
    point: float,
    time: float,
    ticket: Array,
) -> bool:
    settled, count = states[0].settled, len(levels)
    ticket[0] = settled
    bounds = ticket[1 : 1 + 2 * count]
    if window.shape[1] == 0:
        season, shift, stretch = _season(ticket, count), 0.0, 1.0
        if len(season):
            cycle.issue(cycles, time, season)
            shift, stretch = season[cycle.SHIFT], math.exp(season[cycle.LOG_STRETCH])
        adaptive.issue(states, levels, settled, point, shift, stretch, bounds, ticket[1 + 2 * count :])
    else:
        kept = min(settled, window.shape[1])
        for index in range(count):
            rank = allowed_misses(levels[index].epsilon, kept + 1)
            radius = window[SORTED, kept - rank] if rank else math.inf
            bounds[2 * index], bounds[2 * index + 1] = point - radius, point + radius
    warming_up = False
    for outer in range(count):
        for inner in range(count):
            # A larger ε is unbounded alone only if it has just been added.
            if levels[inner].epsilon > levels[outer].epsilon and bounds[2 * inner + 1] < math.inf:
                bounds[2 * outer] = min(bounds[2 * outer], bounds[2 * inner])
                bounds[2 * outer + 1] = max(bounds[2 * outer + 1], bounds[2 * inner + 1])
        warming_up |= bounds[2 * outer + 1] == math.inf
    return warming_up


@kernel
def _missed(ticket: Array, count: int, y: float) -> int:
    mask = 0
    for index in range(count):
        mask |= (not ticket[1 + 2 * index] <= y <= ticket[2 + 2 * index]) << index
    return mask


@inlined
def _settle(
    states: Array,
    levels: Array,
    window: Array,
    cycles: Array,
    ticket: Array,
    point: float,
    y: float,
    seq: int,
    mask: int,
    share: float,
    is_kept: bool,
) -> float:
    """Return the p-value. A label that is not kept moves only θ."""
    state, count, error = states[0], len(levels), y - point
    if is_kept:
        state.settled += 1
        late = max(0, state.settled - 1 - int(ticket[0]))
        state.delay, state.prompt_run = track_delay(state.delay, state.prompt_run, late, state.settled)
    for index in range(count if window.shape[1] == 0 else 0):
        if ticket[2 + 2 * index] < math.inf:
            adaptive.learn_rate(levels, index, mask >> index & 1 > 0, state.delay, share)
    if not is_kept:
        return math.nan
    shape, season, left, stretch = ticket[1 + 2 * count :], _season(ticket, count), error, 1.0
    is_timed = _is_timed(season)
    if is_timed:
        left, stretch = error - season[cycle.SHIFT], math.exp(season[cycle.LOG_STRETCH])
    if window.shape[1] == 0:
        offset = adaptive.offset(states)
        adaptive.learn_offset(states, state.settled, left, state.delay)
        left -= offset
        for index in range(count):
            if ticket[2 + 2 * index] < math.inf:
                adaptive.learn_shape(
                    levels, index, shape, state.settled, left, stretch, state.side, state.delay
                )
        scale = shape[adaptive.SLOW]
        if is_timed and state.settled > cycle.FIRST_LABELS and scale > 0:
            surprise, unit = left - scale * shape[adaptive.FORECAST], scale * stretch
            cycle.learn_weights(cycles, season, surprise / unit, unit, state.fast / state.slow, state.delay)
            cycle.learn_tables(cycles, season, error, surprise, max(state.fast, state.slow))
        adaptive.learn_scale(states, shape, state.settled, point, left, stretch, error == 0, state.delay)
        return math.nan
    tie_share = uniform(state.seed, seq, DRAW_TIE) if state.smoothed else 1.0
    score = state.side * error if state.side else abs(error)
    rank = p_value(window, state.settled - 1, score, tie_share)
    add_score(window, state.settled - 1, score)
    return rank


@inlined
def _arrays(group: int) -> tuple[Array, Array, Array, Array]:
    return (
        vector(group, STATES, STATE),
        vector(group, LEVELS, adaptive.LEVEL),
        matrix(group, WINDOW, np.float64),
        vector(group, CYCLES, cycle.CYCLE),
    )


@inlined
def _write_levels(row: Array, ticket: Array, count: int, y: float, mask: int) -> None:
    row[score_row.LEVELS], row[score_row.MISSES], row[score_row.WARMING_UP] = count, 0, 0
    for index in range(count):
        lower, upper, missed = ticket[1 + 2 * index], ticket[2 + 2 * index], mask >> index & 1
        row[score_row.MISSES] += missed
        if upper == math.inf:
            row[score_row.WARMING_UP] = 1
            score_row.write_level(row, index, math.nan, 0.0, math.nan, math.nan)
        else:
            distance = min(abs(y - lower), abs(y - upper)) if missed else 0.0
            score_row.write_level(row, index, upper - lower, distance, lower, upper)


@kernel
def issue_into(group: int, point: float, time: float, ticket: Array) -> bool:
    """Fill the ticket, and return whether any level is still warming up."""
    states, levels, window, cycles = _arrays(group)
    return _issue(states, levels, window, cycles, point, time, ticket)


@kernel
def has_room(group: int, most_kept: int, ticket: Array) -> bool:
    states, levels, window, cycles = _arrays(group)
    if _is_timed(_season(ticket, len(levels))):
        return bool(len(cycles) or states[0].settled < cycle.FIRST_LABELS)
    return not (0 < window.shape[1] < most_kept and states[0].settled >= window.shape[1])


@kernel
def _settle_in(
    group: int,
    ticket: Array,
    point: float,
    y: float,
    seq: int,
    mask: int,
    share: float,
    copies: float,
) -> tuple[float, float]:
    """Return the p-value, and the delay being seen."""
    states, levels, window, cycles = _arrays(group)
    rank = _settle(states, levels, window, cycles, ticket, point, y, seq, mask, share, copies > 0)
    return rank, states[0].delay


@kernel
def settle_into(group: int, ticket: Array, point: float, y: float, seq: int, row: Array) -> None:
    """Fill the score row. There must be room."""
    count = len(vector(group, LEVELS, adaptive.LEVEL))
    mask = _missed(ticket, count, y)
    rank, delay = _settle_in(group, ticket, point, y, seq, mask, 1.0, 1.0)
    row[score_row.SEQ], row[score_row.LABEL], row[score_row.P_VALUE] = seq, y, rank
    row[score_row.ERROR] = row[score_row.SCORE] = abs(y - point)
    row[score_row.RESIDUAL], row[score_row.DELAY] = y - point, delay
    row[score_row.MISSED], row[score_row.RESCUED] = mask, 0
    _write_levels(row, ticket, count, y, mask)


@Direct
@kernel
def issue(group: int, point: float, time: float, ticket: bytearray) -> bool:
    return issue_into(group, point, time, np.frombuffer(ticket, np.float64))


@Direct
@kernel
def issue_expecting(group: int, point: float, time: float, ticket: bytearray) -> tuple[float, float]:
    """Return where the label is expected, and the scale of its error."""
    values = np.frombuffer(ticket, np.float64)
    issue_into(group, point, time, values)
    states, levels, window, _ = _arrays(group)
    if window.shape[1]:
        return point, 1.0
    shape, season, stretch = values[1 + 2 * len(levels) :], _season(values, len(levels)), 1.0
    if len(season):
        point, stretch = point + season[cycle.SHIFT], math.exp(season[cycle.LOG_STRETCH])
    expected, width = adaptive.expectation(states, levels, shape)
    return point + expected, stretch * width


@Direct
@kernel
def settle(
    group: int, most_kept: int, ticket: bytes, point: float, y: float, seq: int
) -> tuple[int, float, float]:
    """Return a bit for each level that missed, the p-value, and the delay being seen."""
    values = floats_in(ticket)
    if not has_room(group, most_kept, values):
        return NO_ROOM, 0.0, 0.0
    mask = _missed(values, len(vector(group, LEVELS, adaptive.LEVEL)), y)
    rank, delay = _settle_in(group, values, point, y, seq, mask, 1.0, 1.0)
    return mask, rank, delay


@Direct
@kernel
def settle_judged(
    group: int,
    ticket: bytes,
    point: float,
    y: float,
    seq: int,
    mask: int,
    share: float,
    copies: float,
) -> tuple[float, float]:
    """For an interval that was reshaped. There must be room."""
    return _settle_in(group, floats_in(ticket), point, y, seq, mask, share, copies)


@kernel
def run(
    group: int, points: Array, labels: Array, times: Array, tickets: Array, first_seq: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Issue and settle a whole stream. Each label comes `len(tickets) - 1` predictions late."""
    states, levels, window, cycles = _arrays(group)
    events, count, delay = len(points), len(levels), len(tickets) - 1
    bounds = np.empty((events, 2 * count))
    warming_up = np.empty(events, np.bool_)
    missed = np.empty((events, count), np.bool_)
    ranks, delays = np.empty(events), np.empty(events)
    for step in range(events + delay):
        if step < events:
            ticket = tickets[step % len(tickets)]
            warming_up[step] = _issue(states, levels, window, cycles, points[step], times[step], ticket)
            for column in range(2 * count):
                bounds[step, column] = ticket[1 + column]
        if step >= delay:
            due = step - delay
            ticket = tickets[due % len(tickets)]
            mask = _missed(ticket, count, labels[due])
            ranks[due] = _settle(
                states,
                levels,
                window,
                cycles,
                ticket,
                points[due],
                labels[due],
                first_seq + due,
                mask,
                1.0,
                True,
            )
            delays[due] = states[0].delay
            for index in range(count):
                missed[due, index] = mask >> index & 1
    return bounds, warming_up, missed, ranks, delays
