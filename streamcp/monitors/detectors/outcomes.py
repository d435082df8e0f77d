"""The detectors of one Mondrian category, and the alerts that they have open."""

import functools
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from streamcp.conformal.compiled import Array, Block, grown, pack, unpack
from streamcp.conformal.levels import Levels, kept, moved_bits
from streamcp.conformal.window import capacity_for
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import alarms, incidents, outcome_bets
from streamcp.monitors.detectors.bag import ANCHOR, NO_COUNTS, with_room
from streamcp.monitors.detectors.bets import BIAS, KINDS, LARGER, OVER, SMALLER, UNDER
from streamcp.monitors.detectors.incidents import ALARMED, DETECTOR, STEADY
from streamcp.monitors.detectors.outcome_bets import (
    ANCHORS,
    DETECTORS,
    HISTORY,
    IN_PAGE,
    OFFERED,
    STATES,
)
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample

REFERENCE = 2000
# An incident of the first kind ends one of the second, and keeps it from opening.
OVERRULES = {UNDER: OVER, LARGER: SMALLER}


_new_detectors = functools.lru_cache(maxsize=16)(outcome_bets.new_detectors)
_DTYPES = (outcome_bets.STATE, DETECTOR, ANCHOR, NO_COUNTS.dtype, outcome_bets.EVENT)


class OutcomeDetectors:
    __slots__ = ("block", "category", "is_muted", "open")
    is_muted: bool  # only a group's can be

    def __init__(self, category: Any, levels: int, signed: bool, seed: int) -> None:
        self.category = category
        states = np.zeros(1, outcome_bets.STATE)
        states["seed"] = seed
        anchors, history = np.zeros((2 if signed else 1, 0), ANCHOR), np.zeros(0, outcome_bets.EVENT)
        self.block = Block(states, _new_detectors(levels), anchors, NO_COUNTS, history, np.zeros(1, np.int64))
        self.open: dict[int, Alert] = {}

    @property
    def states(self) -> Array:
        return self.block[STATES]

    @property
    def detectors(self) -> Array:
        return self.block[DETECTORS]

    @property
    def offered(self) -> int:
        return int(self.block[OFFERED][0])

    @property
    def count(self) -> int:
        return int(self.states["count"][0])

    @property
    def signed(self) -> bool:
        """Whether outcomes have residuals, which get a bag of their own."""
        return len(self.block[ANCHORS]) == 2

    def make_room(self, extra: int) -> None:
        states, detectors, anchors, counts, history, offered = self.block.arrays()
        capacity = capacity_for(int(states["count"][0]) + extra, outcome_bets.HISTORY_LENGTH)
        if capacity > len(history):
            bags = with_room(anchors, counts, len(anchors), capacity)
            self.block.fill(states, detectors, *bags, grown(history, capacity), offered)

    def relevel(self, old: Levels, new: Levels) -> list[Alert]:
        """Return the open incidents of the levels that go."""
        (_, before, _, _, history, _), detectors = self.block.arrays(), outcome_bets.new_detectors(len(new))
        detectors["started_at"] = self.count
        places = {2 * was + kind: 2 * at + kind for was, at in kept(old, new) for kind in (UNDER, OVER)}
        places |= {len(before) - back: len(detectors) - back for back in (1, 2, 3)}
        levels = detectors["level"].copy()
        detectors[list(places.values())] = before[list(places)]
        detectors["level"] = levels
        for name in ("missed", "unfilled"):
            history[name] = moved_bits(history[name], old, new, added=False)
        self.block.replace({DETECTORS: detectors})
        gone = [alert for index, alert in self.open.items() if index not in places]
        self.open = {places[index]: alert for index, alert in self.open.items() if index in places}
        return gone

    def reopen(self, opened: list[Alert], epsilons: Levels) -> None:
        """Make these the open ones, whatever the detectors have made of the outcomes."""
        detectors, self.open = self.detectors, {}
        for index, (kind, level) in enumerate(detectors[["kind", "level"]].tolist()):
            own = (KINDS[kind], self._promised(epsilons, level) if kind <= OVER else None)
            if fitting := [alert for alert in opened if (alert.kind, alert.epsilon) == own]:
                self.open[index] = fitting[-1]
                if kind == UNDER and not detectors["open"][index]:
                    detectors["reported"][index] = fitting[-1].error_rate or 0.0
            if detectors[index]["open"] != (index in self.open):
                (incidents.begin if index in self.open else incidents.end)(detectors[index], self.count)

    def take_news(self, epsilons: Levels, learning_until: int, sample: Sample | None) -> list[Alert]:
        news, detectors = [], self.detectors
        for index in np.flatnonzero(detectors["news"]).tolist():
            detector, opened = detectors[index], self.open.get(index)
            what, detector["news"] = detector["news"], 0
            if what and what != ALARMED:
                news.append(self._close(index, is_steady=what == STEADY))
            elif what and self._stands(detector):
                alert = self._firing(detector, epsilons, learning_until)
                alert = self._explained(alert, int(detector["change_age"]), sample)
                if not alarms.is_gross(detector):
                    alert = alerts.weighed(alert, self.count - int(detector["change_age"]))
                news += [self._close(other) for other in self._open_of(OVERRULES.get(detector["kind"]))]
                incidents.rearm(detector, self.count) if opened else incidents.begin(detector, self.count)
                detector["reported"] = alert.error_rate or 0.0
                self.open[index] = alerts.worsened(opened, alert) if opened else alert
                news.append(self.open[index])
        return news

    def _promised(self, epsilons: Levels, level: int) -> float:
        return float(self.states["promised"][0]) or epsilons[level]

    def _open_of(self, kind: int | None) -> list[int]:
        return [index for index in self.open if self.detectors["kind"][index] == kind]

    def _stands(self, detector: Any) -> bool:
        """Whether an alarm is to be told."""
        kind, past = int(detector["kind"]), self._past
        is_overruled = any(self._open_of(graver) for graver, lesser in OVERRULES.items() if lesser == kind)
        if is_overruled or (kind > OVER and self.count - detector["change_age"] < alarms.FEWEST_BEFORE):
            incidents.rearm(detector, self.count)
            return False
        if kind == UNDER and alarms.is_too_soon(detector, past, float(self.states["delay"][0])):
            detector["capital"] **= 0.5
            return False
        return alarms.survives_dependence(detector, past, self.detectors[-3:])

    def _close(self, index: int, is_steady: bool = False) -> Alert:
        detectors, history, alert, now = self.detectors, self.block[HISTORY], self.open.pop(index), self.count
        detector, kind = detectors[index], int(detectors["kind"][index])
        began, seq = int(detector["alarmed_at"] - detector["change_age"]), int(self._past.latest(1)["seq"][0])
        incidents.end(detector, now)
        detector["news"] = 0
        if kind <= OVER:
            if kind == UNDER:
                history["judged"][np.arange(max(began, now - len(history), 0), now) % len(history)] |= IN_PAGE
            lately = self._past.latest(max(1, (now - int(detector["alarmed_at"])) // 2))
            return alerts.resolved(
                alert, seq, "back_to_normal", _miss_rate(lately[-100:], kind, detector["level"])
            )
        # Errors that have come to fill much of their bag look normal, whatever they have done.
        bag = int(kind == BIAS)
        if not is_steady and 3 * (now - began) < self.states["bag_sizes"][0, bag]:
            return alerts.resolved(alert, seq, "back_to_normal")
        self.states["bag_sizes"][0, bag] = 0
        for sharing in detectors[-1:] if bag else detectors[-3:-1]:
            incidents.rearm(sharing, now)
        return alerts.resolved(alert, seq, "new_level")

    @property
    def _past(self) -> alarms.Past:
        return alarms.Past(self.block[HISTORY], self.count)

    def _firing(self, detector: Any, epsilons: tuple[float, ...], learning_until: int) -> Alert:
        number, level = int(detector["kind"]), int(detector["level"])
        kind, events = KINDS[number], self._past.latest(int(detector["change_age"]))
        seq, since = int(events["seq"][-1]), int(events["seq"][0])
        epsilon = rate = None
        if number <= OVER:
            epsilon, rate = self._promised(epsilons, level), _miss_rate(events, number, level)
            facts = {"promised": alerts.percent(epsilon), "rate": alerts.percent(rate or 0.0)}
        else:
            facts = {"direction": "higher" if detector["best_bet"] % 2 == 0 else "lower"}
        message = alerts.outcome_message(kind, self.category, since, count=len(events), **facts)
        severity = "info" if number == BIAS and self.offered <= learning_until else alerts.SEVERITY_OF[kind]
        incident = alerts.incident_id(int(self.states["seed"][0]), kind, epsilon, self.count, seq)
        return Alert(
            incident, None, kind, "firing", severity, seq, since, None, epsilon, rate, message, self.category
        )

    def _explained(self, alert: Alert, age: int, sample: Sample | None) -> Alert:
        values = self._past.latest(age + REFERENCE)["value"].astype(float)
        before, after = values[:-age], values[-age:]
        residuals = (before, after) if self.signed else None
        if residuals and alert.kind != "bias":
            before, after = np.abs(before), np.abs(after)
        features = changed_features(sample, alert.since_seq) if sample else ()
        return explained(alert, explanation(before, after, residuals, features), inputs_known=bool(sample))

    def state(self) -> Any:
        opened = msgspec.to_builtins(list(self.open.items()))
        return [self.category, self.offered, opened, *map(pack, self.block.arrays()[:OFFERED])]

    @classmethod
    def restore(cls, state: Any) -> "OutcomeDetectors":
        watch = cls.__new__(cls)
        watch.category, offered, opened, *arrays = state
        watch.open = {index: msgspec.convert(alert, Alert) for index, alert in opened}
        watch.block = Block(
            *(unpack(*pair) for pair in zip(arrays, _DTYPES, strict=True)), np.array([offered])
        )
        return watch


class GroupDetectors(OutcomeDetectors):
    """Those of one of several overlapping groups. Only too many misses are news."""

    __slots__ = ()

    def _stands(self, detector: Any) -> bool:
        if detector["kind"] == UNDER and not self.is_muted:
            return super()._stands(detector)
        incidents.rearm(detector, self.count)
        return False

    def _firing(self, detector: Any, epsilons: tuple[float, ...], learning_until: int) -> Alert:
        return structs.replace(super()._firing(detector, epsilons, learning_until), subgroup=self.category)


def _miss_rate(events: Array, kind: int, level: int) -> float | None:
    misses = events["missed" if kind == UNDER else "unfilled"][events["judged"] >> int(kind) & 1 > 0]
    return float((misses >> int(level) & 1).mean()) if len(misses) else None
