"""The five detectors' kernel: bet on each outcome, and alarm when the capital is too large for chance.

In the block, `states` is one `STATE` record, and `offered` counts outcomes, with those that a stride skips.
`detectors` has an under- and an over-coverage record for each level, then one each for larger scores, smaller
scores and bias. `anchors` and `counts` are the bags (`bag.py`) of scores and of signed residuals. `history` is a
ring of the latest outcomes, for dating and explaining a change. One outcome, as a score row, does this:

1. Its score and residual are ranked in their bags, and it joins the history.
2. Each bet (`bets.py`) moves its capital by the Shiryaev–Roberts rule, C ← (C + 1)·payoff. The added 1 starts
   a fresh bet at every event, so a long quiet stretch does not slow detection. On a stream that has shown dependence,
   the payoff is tempered (`dependence.py`).
3. A detector whose capital totals the threshold has news for `outcomes.py`, which judges the alarm.
4. A detector with an open incident looks for its end instead (`incidents.py`). That of under-coverage also bets against
   the rate that it has reported.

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
    floats_in,
    inlined,
    kernel,
    matrix,
    uniform,
    vector,
)
from streamcp.monitors.dependence import FADES_EVERY
from streamcp.monitors.detectors import incidents
from streamcp.monitors.detectors.bag import ANCHOR, FULL, rank_and_add
from streamcp.monitors.detectors.bets import (
    BET_COUNTS,
    BIAS,
    BOLD,
    EDGES,
    GROSS_BETS,
    GROSS_ERROR,
    LARGER,
    LEAST_FAULT,
    MOST_BETS,
    MOST_FAULT,
    OVER,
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
STATE = np.dtype(
    [
        ("count", "i8"),
        ("bag_sizes", "i8", 2),
        ("seed", "i8"),
        ("threshold", "f8"),
        ("usual", "f8"),
        ("usual_count", "i8"),
        ("delay", "f8"),
        ("promised", "f8"),  # the error rate of a class that has its own
    ]
)
# One watched outcome. `missed` and `unfilled` have a bit for each level, and `judged` one for each coverage kind,
# and the bits `GROSS` and `IN_PAGE`.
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
GROSS, IN_PAGE = 64, 128
FEWEST_USUAL, USUAL_MEMORY = 20, 500  # outcomes behind the mean error
REPORTED_WEIGHT = 20  # outcomes. The rate at an alarm is too high, having been picked for that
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
def _seen_by(kind: int, level: int, is_gross: bool, history: Array, at: int) -> int:
    """What a detector bets on in an event, or -1 if the event is not for it."""
    event = history[at]
    if kind > OVER and is_gross and not event.judged & GROSS:
        return len(EDGES) - 2
    if kind > OVER:
        return int(event.cells[RESIDUALS if kind == BIAS else SCORES])
    if not event.judged >> kind & 1:
        return -1
    if is_gross and not event.judged & GROSS:
        return 0
    return int(np.int64(event.missed if kind == UNDER else event.unfilled) >> level & 1)


@kernel
def _change_age(history: Array, now: int, span: int, kind: int, level: int, bet: int, rate: float) -> int:
    """The length of the latest stretch on which the winning bet gained most."""
    gain, best_gain, best_age = 0.0, -math.inf, 1
    for age in range(1, min(span, len(history)) + 1):
        seen = _seen_by(kind, level, bet == GROSS_BETS[kind], history, (now - age) % len(history))
        if seen >= 0:
            gain += math.log(payoff(kind, bet, seen, rate))
            if gain > best_gain:
                best_gain, best_age = gain, age
    return best_age


@inlined
def _look_for_end(detectors: Array, index: int, seen: int, rate: float, now: int, delay: float) -> int:
    """Return the news of an open incident, or 0."""
    detector = detectors[index]
    kind, age = int(detector.kind), now - detector.alarmed_at
    if kind == UNDER:
        detector.misses += seen
        if detector.recovery < incidents.RECOVERY / 2:
            detector.fault_rate = (detector.misses + REPORTED_WEIGHT * detector.reported) / (
                age + REPORTED_WEIGHT
            )
        odds = detector.fault_rate * (1 - rate) / max(rate * (1 - detector.fault_rate), 1e-12)
        fault = coverage_payoff(min(max(odds, LEAST_FAULT), MOST_FAULT), seen, rate)
    else:  # no bolder than the second bet, in the direction of the one that won
        bet = min(detector.best_bet, 2 + detector.best_bet % 2 if kind == BIAS else 1)
        fault = payoff(kind, bet, seen, rate)
    detector.recovery = max(0.0, detector.recovery - math.log(fault))
    if incidents.has_recovered(detector.recovery, detector.relapses, age, delay) or (
        kind == OVER and rate == 0
    ):
        return incidents.RECOVERED
    return incidents.STEADY if kind > OVER and age >= incidents.NEW_LEVEL else 0


@kernel
def has_room(block: int) -> bool:
    capacity = len(vector(block, HISTORY, EVENT))
    return bool(capacity == HISTORY_LENGTH or vector(block, STATES, STATE)[0].count < capacity)


@kernel
def take(block: int, tuning: Array, row: Array) -> int:
    """Take one outcome, and return `NEWS` if a detector has any. There must be room.

    The coverage detectors allow ε to be off by the tolerance, and by slack_for(delay)·√(ε(1 − ε)) more if they
    follow the delay.
    """
    if row[score_row.SKIPPED]:
        return QUIET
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
    is_gross = state.usual_count >= FEWEST_USUAL and error > GROSS_ERROR * state.usual
    event.judged |= GROSS * is_gross
    state.delay, state.promised = row[score_row.DELAY], row[score_row.PROMISED]
    if tells_of_misses and not detectors[0].open:
        state.usual_count = min(state.usual_count + 1, USUAL_MEMORY)
        counted = GROSS_ERROR * state.usual if is_gross and state.usual > 0 else error
        state.usual += (counted - state.usual) / state.usual_count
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
    now, news = state.count, False
    for index in range(len(detectors) - math.isnan(residual)):
        detector = detectors[index]
        kind, rate = int(detector.kind), 0.0
        for bet in range(MOST_BETS if now % FADES_EVERY == 0 else 0):
            detector.dependence[bet] = max((detector.dependence[bet] - 1.0) / 2, 0.0)
        seen = _seen_by(kind, detector.level, False, history, at)
        if seen < 0:
            continue
        if kind <= OVER:
            epsilon = state.promised or tuning[EPSILONS + detector.level]
            margin = tuning[TOLERANCE] + slack * math.sqrt(epsilon * (1 - epsilon))
            rate = min(epsilon + margin, 1.0) if kind == UNDER else max(epsilon - margin, 0.0)
        first, last = 0, BET_COUNTS[kind] if kind != OVER or rate > 0 else 0
        if detector.open:
            detector.news = _look_for_end(detectors, index, seen, rate, now, row[score_row.DELAY])
            first, rate = BOLD if kind == UNDER else last, max(rate, detector.reported)
        total = 0.0
        for bet in range(first, last):
            gain = payoff(
                kind,
                bet,
                seen
                if is_gross or bet != GROSS_BETS[kind]
                else _seen_by(kind, detector.level, True, history, at),
                rate,
            )
            if detector.dependence[bet] > 0:
                gain **= 1.0 / (1.0 + detector.dependence[bet])
            detector.capital[bet] = (detector.capital[bet] + 1.0) * gain
            total += detector.capital[bet]
        if total >= state.threshold:
            best = int(np.argmax(detector.capital))
            detector.news, detector.best_bet = incidents.ALARMED, best
            detector.change_age = _change_age(
                history, now, now - detector.started_at, kind, detector.level, best, rate
            )
        news |= detector.news != 0
    return NEWS if news else QUIET


@Direct
@kernel
def update(block: int, tuning: bytes, heads: bytes, start: int) -> tuple[int, int]:
    """Take the heads of score rows until one brings `NEWS` or finds `NO_ROOM`. Returns that, and where to go on."""
    own_tuning, values = np.frombuffer(tuning, np.float64), floats_in(heads)
    count = len(values) // score_row.HEAD
    for at in range(start, count):
        if not has_room(block):
            return NO_ROOM, at
        if take(block, own_tuning, values[score_row.HEAD * at :]) == NEWS:
            return NEWS, at + 1
    return QUIET, count
