"""A detector's capital, and the incident that turns its many alarms into one alert and one resolution.

A detector starts again from no capital after each alarm, so one lasting change makes it alarm again and
again. A person should hear of that once. A `DETECTOR` record holds each bet's capital, and whether an
incident is open. Its times are counts of events, never a clock's.

The first alarm opens an incident, and later ones keep it open. It may resolve after `hold` events with no
alarm. If it opens again soon after, the hold grows, so that a borderline fault does not flap. A coverage
detector also waits until `recovery`, a log likelihood ratio that `outcome_bets.py` keeps, reaches
`RECOVERED`.

Opening or resolving sets `news`, for Python to turn into an alert. An incident opens only on an alarm, so any
bound on false alarms also bounds false incidents. Resolving is a rule of thumb, with no guarantee.
"""

import math
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, inlined
from streamcp.monitors.detectors.bets import MOST_BETS

DETECTOR = np.dtype(
    [
        ("capital", "f8", MOST_BETS),
        ("recovery", "f8"),
        ("started_at", "i8"),  # the event count when the capital was last zeroed
        ("alarmed_at", "i8"),
        ("resolved_at", "i8"),
        ("hold", "i4"),
        ("change_age", "i4"),  # how many events before the alert the change seems to have begun
        ("kind", "i1"),
        ("level", "i1"),
        ("best_bet", "i1"),
        ("open", "?"),
        ("news", "i1"),
    ],
    align=True,
)
FIRED, RESOLVED = 1, 2
FIRST_HOLD = 1_000  # longer would flap less, and report the end later
RELAPSE_WITHIN, HOLD_GROWTH = 20_000, 4  # an incident that reopens this soon was resolved too early
LONGEST_HOLD = 64_000  # so that even a flapping incident can end
RECOVERED = math.log(1000)  # quiet alone is weak evidence, since a mild fault alarms seldom


def set_open(detector: Any, is_open: bool, now: int) -> None:
    """Without news, for an incident that was opened or resolved elsewhere."""
    if is_open and not detector["open"]:
        detector["alarmed_at"], detector["hold"], detector["recovery"] = (
            now,
            max(detector["hold"], FIRST_HOLD),
            0.0,
        )
    detector["open"] = is_open


@inlined
def restart(detectors: Array, index: int, now: int) -> None:
    detector = detectors[index]
    for bet in range(MOST_BETS):
        detector.capital[bet] = 0.0
    detector.started_at = now


@inlined
def alarm(detectors: Array, index: int, now: int) -> bool:
    """Note an alarm, and return whether it opens an incident."""
    detector = detectors[index]
    detector.alarmed_at, detector.recovery = now, 0.0
    if detector.open:
        return False
    relapse = detector.hold > 0 and now - detector.resolved_at <= RELAPSE_WITHIN
    detector.hold = min(HOLD_GROWTH * detector.hold, LONGEST_HOLD) if relapse else FIRST_HOLD
    detector.open, detector.news = True, FIRED
    detector.best_bet = np.argmax(detector.capital)
    return True


@inlined
def resolve_if_quiet(detectors: Array, index: int, now: int) -> bool:
    detector = detectors[index]
    if now - detector.alarmed_at < detector.hold:
        return False
    detector.open, detector.news, detector.resolved_at = False, RESOLVED, now
    return True
