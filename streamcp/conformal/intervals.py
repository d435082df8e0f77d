"""Kernels that issue and settle intervals, one event at a time or over arrays.

A label may come long after its prediction, and must be judged against the interval that was issued. So
issuing changes no state, and writes a ticket for settling to read. A ticket is an array of floats: the count
of labels settled at issue, each level's two bounds, and for adaptive calibration the interval's shape.

`states` is one record: the count of labels settled, the delay being seen, and the adaptive scale. `levels`
has a record for each ε. `window` holds the latest absolute errors, and has no columns when calibration is
adaptive.

With a window of n errors, the radius is the ⌊ε(n + 1)⌋-th largest, and unbounded if that rank is 0. If the
new error and those n are exchangeable, it is as likely to take any rank among them, so it exceeds the radius
with probability at most ε. Without a window, `adaptive.py` gives the bounds. Either way, each interval is
then widened to hold those of larger ε, which can only remove misses.

Settling updates the delay, notes the levels that missed, and then teaches `adaptive.py` or adds the error to
the window. `run` calls the same two helpers as `issue` and `settle`, so arrays and single events give equal
numbers.
"""

import math

import numpy as np

from streamcp.conformal import adaptive
from streamcp.conformal.compiled import DRAW_TIE, Array, inlined, kernel, uniform
from streamcp.conformal.tracker import allowed_misses, track_delay
from streamcp.conformal.window import SORTED, add_score, p_value

STATE = np.dtype(
    [
        ("settled", "i8"),
        ("delay", "f8"),
        ("prompt_run", "i8"),
        ("seed", "i8"),
        ("smoothed", "i8"),
        *adaptive.SCALE.descr,
    ]
)


def ticket_size(levels: int, is_adaptive: bool) -> int:
    return 1 + 2 * levels + (adaptive.shape_size(levels) if is_adaptive else 0)


@inlined
def _issue(states: Array, levels: Array, window: Array, point: float, ticket: Array) -> bool:
    settled, count = states[0].settled, len(levels)
    ticket[0] = settled
    bounds = ticket[1 : 1 + 2 * count]
    if window.shape[1] == 0:
        adaptive.issue(states, levels, settled, point, bounds, ticket[1 + 2 * count :])
    else:
        kept = min(settled, window.shape[1])
        for index in range(count):
            rank = allowed_misses(levels[index].epsilon, kept + 1)
            radius = window[SORTED, kept - rank] if rank else math.inf
            bounds[2 * index], bounds[2 * index + 1] = point - radius, point + radius
    warming_up = False
    for outer in range(count):
        for inner in range(count):
            if levels[inner].epsilon > levels[outer].epsilon:
                bounds[2 * outer] = min(bounds[2 * outer], bounds[2 * inner])
                bounds[2 * outer + 1] = max(bounds[2 * outer + 1], bounds[2 * inner + 1])
        warming_up |= bounds[2 * outer + 1] == math.inf
    return warming_up


@inlined
def _settle(
    states: Array, levels: Array, window: Array, ticket: Array, point: float, y: float, seq: int
) -> tuple[int, float]:
    state, count, error = states[0], len(levels), y - point
    state.settled += 1
    late = max(0, state.settled - 1 - int(ticket[0]))
    state.delay, state.prompt_run = track_delay(state.delay, state.prompt_run, late, state.settled)
    mask, shape = 0, ticket[1 + 2 * count :]
    for index in range(count):
        lower, upper = ticket[1 + 2 * index], ticket[2 + 2 * index]
        missed = not lower <= y <= upper
        mask |= missed << index
        if window.shape[1] == 0 and upper < math.inf:
            adaptive.learn_shape(levels, index, shape, state.settled, error, missed, state.delay)
    if window.shape[1] == 0:
        adaptive.learn_scale(states, shape, state.settled, point, error, state.delay)
        return mask, math.nan
    tie_share = uniform(state.seed, seq, DRAW_TIE) if state.smoothed else 1.0
    rank = p_value(window, state.settled - 1, abs(error), tie_share)
    add_score(window, state.settled - 1, abs(error))
    return mask, rank


@kernel
def issue(states: Array, levels: Array, window: Array, point: float, ticket: bytearray) -> bool:
    """Fill the ticket, and return whether any level is still warming up."""
    return _issue(states, levels, window, point, np.frombuffer(ticket, np.float64))


@kernel
def settle(
    states: Array, levels: Array, window: Array, ticket: bytes, point: float, y: float, seq: int
) -> tuple[int, float, float]:
    """Return a bit for each level that missed, the p-value, and the delay being seen."""
    mask, rank = _settle(states, levels, window, np.frombuffer(ticket, np.float64), point, y, seq)
    return mask, rank, states[0].delay


@kernel
def run(
    states: Array, levels: Array, window: Array, points: Array, labels: Array, tickets: Array, first_seq: int
) -> tuple[Array, Array, Array, Array, Array]:
    """Issue and settle a whole stream. Each label comes `len(tickets) - 1` predictions late."""
    events, count, delay = len(points), len(levels), len(tickets) - 1
    bounds = np.empty((events, 2 * count))
    warming_up = np.empty(events, np.bool_)
    missed = np.empty((events, count), np.bool_)
    ranks, delays = np.empty(events), np.empty(events)
    for step in range(events + delay):
        if step < events:
            ticket = tickets[step % len(tickets)]
            warming_up[step] = _issue(states, levels, window, points[step], ticket)
            for column in range(2 * count):
                bounds[step, column] = ticket[1 + column]
        if step >= delay:
            due = step - delay
            ticket = tickets[due % len(tickets)]
            mask, ranks[due] = _settle(
                states, levels, window, ticket, points[due], labels[due], first_seq + due
            )
            delays[due] = states[0].delay
            for index in range(count):
                missed[due, index] = mask >> index & 1
    return bounds, warming_up, missed, ranks, delays
