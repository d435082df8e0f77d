"""The five detectors' kernel: bet on each outcome, and alarm when the capital is too large for chance.

In the block, `states` is one `STATE` record, and `offered` counts outcomes, with those that a stride skips.
`detectors` has an under- and an over-coverage record for each level, then one each for larger scores, smaller
scores and bias. `anchors` and `counts` are the bags (`bag.py`) of scores and of signed residuals. `history` is a
ring of the latest outcomes, for dating and explaining a change. One outcome, as a score row, does this:

1. Its score and residual are ranked in their bags, and it joins the history.
2. Each bet (`bets.py`) moves its capital by the Shiryaev–Roberts rule, C ← (C + 1)·payoff. The added 1 starts
   a fresh bet at every event, so a long quiet stretch does not slow detection.
3. A detector whose capital totals the threshold alarms (`incidents.py`), and starts again from 0. A rank
   detector also empties its bag, so the new errors become the reference. The two score detectors share a bag,
   and restart together.
4. A detector that has an open incident, and did not alarm, may resolve it.

While payoffs have mean at most 1 given the past, each bet's capital gains at most 1 an event on average, and
each alarm spends at least the threshold. So t outcomes give at most t·bets/threshold false alarms on average.
Rank bets meet that condition if errors are independent and identically distributed in the order in which
labels come. Coverage bets meet it if the chance of a miss, given the past, is within the tolerance of ε.
Calibrators do that only approximately, least of all with late labels.
"""

import math

import numpy as np

from streamcp.conformal import score_row
from streamcp.conformal.compiled import (
    DRAW_BAGS,
    NO_ROOM,
    Array,
    Direct,
    inlined,
    kernel,
    matrix,
    uniform,
    vector,
)
from streamcp.monitors.detectors import incidents
from streamcp.monitors.detectors.bag import ANCHOR, FULL, rank_and_add
from streamcp.monitors.detectors.bets import (
    BET_COUNTS,
    BIAS,
    LARGER,
    OVER,
    RECOVERY_ODDS,
    SMALLER,
    UNDER,
    cell_of,
    coverage_payoff,
    payoff,
)

HISTORY_LENGTH = 8192  # the furthest back that a change can be dated, against memory for each key
SLACK_SAMPLE, SLACK_DELAY = 1000, 20  # at this delay, the error rate wanders as that of so many scores
SLACK_ERRORS = 2  # standard errors of that sample: more gives fewer false alarms, and slower true ones
MOST_GROWTH = 5.0  # or very late labels would excuse almost any error rate
STATE = np.dtype([("count", "i8"), ("bag_sizes", "i8", 2), ("seed", "i8"), ("threshold", "f8")])
# One watched outcome. `missed` and `unfilled` have a bit for each level, and `judged` one for each coverage kind.
# `value` is the residual, or without one the score, for explanations.
EVENT = np.dtype(
    [
        ("seq", "i8"),
        ("value", "f4"),
        ("missed", "u2"),
        ("unfilled", "u2"),
        ("cells", "u1", 2),
        ("judged", "u1"),
    ]
)
SCORES, RESIDUALS = 0, 1
STATES, DETECTORS, ANCHORS, COUNTS, HISTORY, OFFERED = range(6)
QUIET, NEWS = 0, 1  # what became of an outcome, if it was not `NO_ROOM`
# A monitor's tuning is an array of floats, which ends with the levels.
STRIDE, TOLERANCE, FOLLOWS_DELAY, EPSILONS = range(4)


def tuning_for(epsilons: tuple[float, ...], tolerance: float | str, stride: int) -> bytes:
    follows_delay = tolerance == "auto"
    return np.array([stride, 0.0 if follows_delay else tolerance, follows_delay, *epsilons], float).tobytes()


def new_detectors(levels: int) -> Array:
    detectors = np.zeros(2 * levels + 3, incidents.DETECTOR)
    detectors["kind"] = [UNDER, OVER] * levels + [LARGER, SMALLER, BIAS]
    detectors["level"][: 2 * levels] = np.repeat(np.arange(levels), 2)
    return detectors


@kernel
def slack_for(delay: float) -> float:
    """The tolerance for labels this late, in units of √(ε(1 − ε)).

    While labels are in flight the calibrator cannot correct itself, so its error rate wanders: at a delay
    of 20 as much as that of a fixed sample of 1,000 scores, and more when one interval serves a whole
    large batch. The growth is fitted to simulations; `benchmarks.monitors` checks it.
    """
    lateness = delay / SLACK_DELAY
    growth = lateness if delay < SLACK_DELAY else min(math.sqrt(math.sqrt(lateness)), MOST_GROWTH)
    return SLACK_ERRORS / math.sqrt(SLACK_SAMPLE) * growth


@inlined
def _seen_by(kind: int, level: int, history: Array, at: int) -> int:
    """What a detector bets on in an event, or -1 if the event is not for it."""
    event = history[at]
    if kind > OVER:
        return int(event.cells[RESIDUALS if kind == BIAS else SCORES])
    if not event.judged >> kind & 1:
        return -1
    return int(np.int64(event.missed if kind == UNDER else event.unfilled) >> level & 1)


@kernel
def _change_age(history: Array, now: int, span: int, kind: int, level: int, bet: int, rate: float) -> int:
    """The length of the latest stretch on which the winning bet gained most."""
    gain, best_gain, best_age = 0.0, -math.inf, 1
    for age in range(1, min(span, len(history)) + 1):
        seen = _seen_by(kind, level, history, (now - age) % len(history))
        if seen >= 0:
            gain += math.log(payoff(kind, bet, seen, rate))
            if gain > best_gain:
                best_gain, best_age = gain, age
    return best_age


@kernel
def has_room(block: int) -> bool:
    capacity = len(vector(block, HISTORY, EVENT))
    return bool(capacity == HISTORY_LENGTH or vector(block, STATES, STATE)[0].count < capacity)


@kernel
def take(block: int, tuning: Array, row: Array) -> int:
    """Take one outcome, and return `NEWS` if an incident opened or resolved. There must be room.

    The coverage detectors allow ε to be off by the tolerance, and by slack_for(delay)·√(ε(1 − ε)) more if they
    follow the delay.
    """
    offered, stride = vector(block, OFFERED, np.int64), int(tuning[STRIDE])
    offered[0] += 1
    if stride > 1 and (offered[0] - 1) % stride:
        return QUIET
    states, detectors = vector(block, STATES, STATE), vector(block, DETECTORS, incidents.DETECTOR)
    anchors, counts = matrix(block, ANCHORS, ANCHOR), matrix(block, COUNTS, np.uint32)
    state, history = states[0], vector(block, HISTORY, EVENT)
    error, residual = row[score_row.ERROR], row[score_row.RESIDUAL] if len(anchors) == 2 else math.nan
    slack = slack_for(row[score_row.DELAY] if tuning[FOLLOWS_DELAY] else 0.0)
    # In warm-up, larger ε may be past theirs. So a miss counts, unless it is of a class that is new to them all.
    is_warm = not row[score_row.WARMING_UP]
    tells_of_misses = is_warm or row[score_row.LEVELS] not in (1.0, row[score_row.MISSES])
    missed, rescued = int(row[score_row.MISSED]), int(row[score_row.RESCUED])
    at = state.count % len(history)
    event = history[at]
    event.seq, event.judged = int(row[score_row.SEQ]), tells_of_misses << UNDER | is_warm << OVER
    event.value = min(max(error if math.isnan(residual) else residual, -1e38), 1e38)
    event.missed, event.unfilled = missed * tells_of_misses, (missed | rescued) * is_warm
    for bag in range(1 if math.isnan(residual) else 2):
        size = state.bag_sizes[bag] % FULL
        tie = uniform(state.seed, state.count, DRAW_BAGS + 2 * bag)
        place = uniform(state.seed, state.count, DRAW_BAGS + 2 * bag + 1)
        rank = rank_and_add(anchors, counts, bag, size, residual if bag else error, tie, place)
        event.cells[bag] = cell_of(rank)
        state.bag_sizes[bag] = size + 1
    state.count += 1
    now, news, scores_alarmed = state.count, False, False
    for index in range(len(detectors) - math.isnan(residual)):
        detector = detectors[index]
        kind, rate = int(detector.kind), 0.0
        seen = _seen_by(kind, detector.level, history, at)
        if seen < 0:
            continue
        if kind <= OVER:
            epsilon = tuning[EPSILONS + detector.level]
            margin = tuning[TOLERANCE] + slack * math.sqrt(epsilon * (1 - epsilon))
            rate = min(epsilon + margin, 1.0) if kind == UNDER else max(epsilon - margin, 0.0)
        total = 0.0
        if kind != OVER or rate > 0:
            for bet in range(BET_COUNTS[kind]):
                detector.capital[bet] = (detector.capital[bet] + 1.0) * payoff(kind, bet, seen, rate)
                total += detector.capital[bet]
        if total >= state.threshold:
            if incidents.alarm(detectors, index, now):
                span = now - detector.started_at
                detector.change_age = _change_age(
                    history, now, span, kind, detector.level, detector.best_bet, rate
                )
                news = True
            incidents.restart(detectors, index, now)
            if kind == BIAS:
                state.bag_sizes[RESIDUALS] = 0
            scores_alarmed |= kind in (LARGER, SMALLER)
        elif detector.open:
            if kind <= OVER:
                loss = -math.log(coverage_payoff(RECOVERY_ODDS[kind], seen, rate))
                detector.recovery = max(0.0, detector.recovery + loss)
            if kind > OVER or detector.recovery >= incidents.RECOVERED or rate == 0:
                news |= incidents.resolve_if_quiet(detectors, index, now)
    if scores_alarmed:
        state.bag_sizes[SCORES] = 0
        incidents.restart(detectors, len(detectors) - 3, now)
        incidents.restart(detectors, len(detectors) - 2, now)
    return NEWS if news else QUIET


@Direct
@kernel
def update(block: int, tuning: bytes, heads: bytes, start: int) -> tuple[int, int]:
    """Take the heads of score rows until one brings `NEWS` or finds `NO_ROOM`. Returns that, and where to go on."""
    own_tuning, values = np.frombuffer(tuning, np.float64), np.frombuffer(heads, np.float64)
    count = len(values) // score_row.HEAD
    for at in range(start, count):
        if not has_room(block):
            return NO_ROOM, at
        if take(block, own_tuning, values[score_row.HEAD * at :]) == NEWS:
            return NEWS, at + 1
    return QUIET, count
