"""A detector's capital, and the incident that follows what it has found.

    armed --alarm, and dependence does not explain it--> open --recovered, or steady at a new level--> armed

A `DETECTOR` record holds each bet's capital, and whether an incident is open. Its times are counts of outcomes, never
a clock's. The kernel only sets `news`. Python then judges an alarm, and opens or closes the incident.

An open incident runs the opposite test. `recovery` is a CUSUM of the log likelihood ratio of "nothing is wrong"
against the fault as it has been, so a gross fault is soon ruled out and a slight one slowly. Three things guard against
flapping. The evidence that is needed grows with the incident's age, as do the chances for luck to end it. An
incident lasts at least until the echo of its fault is over, since a calibrator that has followed a fault misses
again when it ends. And each quick relapse asks for more evidence.

An incident opens only on an alarm, so any bound on false alarms also bounds false incidents.
"""

import math
from typing import Any

import numpy as np

from streamcp.conformal.compiled import kernel
from streamcp.monitors.detectors.bets import MOST_BETS

DETECTOR = np.dtype(
    [
        ("capital", "f8", MOST_BETS),
        ("recovery", "f8"),
        ("started_at", "i8"),  # the count when the capital was last zeroed
        ("alarmed_at", "i8"),  # and when the incident opened
        ("resolved_at", "i8"),
        ("dependence", "f4", MOST_BETS),  # τ − 1
        ("reported", "f8"),  # the miss rate that an open incident has last given
        ("misses", "i8"),  # since the page opened
        ("fault_rate", "f8"),  # their rate, when it last looked as if little had recovered
        ("change_age", "i4"),  # how many outcomes before the alarm the change seems to have begun
        ("kind", "i1"),
        ("level", "i1"),
        ("best_bet", "i1"),
        ("open", "?"),
        ("news", "i1"),
        ("relapses", "i1"),
    ],
    align=True,
)
ALARMED, RECOVERED, STEADY = 1, 2, 3
RECOVERY = math.log(1000)  # the evidence that ends an incident, and that each relapse adds
MOST_RELAPSES, RELAPSE_WITHIN = 5, 200  # a fault that begins so few outcomes after an end had not ended
SHORTEST, SHORTEST_PER_DELAY, MOST_SHORTEST = 50, 4, 250  # outcomes that an incident lasts
AGEING = 1.5  # above 1, so that the chances of a false end add up to little however long a fault lasts
NEW_LEVEL = 1000  # outcomes, after which errors that have stayed different are the normal ones


@kernel
def has_recovered(recovery: float, relapses: int, age: int, delay: float) -> bool:
    return recovery >= RECOVERY * (1 + relapses) + AGEING * math.log1p(age / SHORTEST) and age >= min(
        SHORTEST + SHORTEST_PER_DELAY * delay, MOST_SHORTEST
    )


def rearm(detector: Any, now: int) -> None:
    detector["capital"], detector["started_at"], detector["recovery"] = 0.0, now, 0.0


def begin(detector: Any, now: int) -> None:
    began = now - int(detector["change_age"])
    is_relapse = detector["resolved_at"] > 0 and began - detector["resolved_at"] <= max(
        RELAPSE_WITHIN, now - began
    )
    detector["relapses"] = min(detector["relapses"] + 1, MOST_RELAPSES) if is_relapse else 0
    detector["open"], detector["alarmed_at"], detector["misses"] = True, now, 0
    rearm(detector, now)


def end(detector: Any, now: int) -> None:
    detector["open"], detector["resolved_at"] = False, now
    rearm(detector, now)
