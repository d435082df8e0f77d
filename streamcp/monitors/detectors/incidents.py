"""A detector's capital, and the incident that turns its many alarms into one alert and one resolution."""

import math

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
FIRST_HOLD, LONGEST_HOLD, RELAPSE_WITHIN = 1_000, 64_000, 20_000
RECOVERED = math.log(1000)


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
    detector.hold = min(4 * detector.hold, LONGEST_HOLD) if relapse else FIRST_HOLD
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
