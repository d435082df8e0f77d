"""The detectors of one Mondrian category, and the alerts that they have open."""

import functools
from typing import Any

import msgspec
import numpy as np

from streamcp.conformal.compiled import Array, Block, grown, pack, unpack
from streamcp.conformal.levels import Levels, kept, moved_bits
from streamcp.conformal.window import capacity_for
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import outcome_bets
from streamcp.monitors.detectors.bag import ANCHOR, NO_COUNTS, with_room
from streamcp.monitors.detectors.bets import BIAS, KINDS, OVER, UNDER
from streamcp.monitors.detectors.incidents import DETECTOR, FIRED, FIRST_HOLD, set_open
from streamcp.monitors.detectors.outcome_bets import ANCHORS, DETECTORS, HISTORY, OFFERED, STATES
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample

REFERENCE = 2000


_new_detectors = functools.lru_cache(maxsize=16)(outcome_bets.new_detectors)
_DTYPES = (outcome_bets.STATE, DETECTOR, ANCHOR, NO_COUNTS.dtype, outcome_bets.EVENT)


class OutcomeDetectors:
    __slots__ = ("block", "category", "open")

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

    def reopen(self, incidents: list[Alert], epsilons: Levels) -> None:
        """Make these the open ones, whatever the detectors have made of the outcomes."""
        detectors, self.open = self.detectors, {}
        for index, (kind, level) in enumerate(detectors[["kind", "level"]].tolist()):
            own = (KINDS[kind], epsilons[level] if kind <= OVER else None)
            if fitting := [alert for alert in incidents if (alert.kind, alert.epsilon) == own]:
                self.open[index] = fitting[-1]
            set_open(detectors[index], index in self.open, self.count)

    def take_news(
        self, epsilons: tuple[float, ...], learning_until: int, sample: Sample | None
    ) -> list[Alert]:
        news = []
        for index in np.flatnonzero(self.detectors["news"]).tolist():
            detector = self.detectors[index]
            if detector["news"] == FIRED:
                alert = self._firing(detector, epsilons, learning_until)
                self.open[index] = self._explained(alert, int(detector["change_age"]), sample)
                news.append(self.open[index])
            else:
                news.append(self._resolved(detector, self.open.pop(index)))
            detector["news"] = 0
        return news

    def _latest(self, count: int) -> Array:
        history = self.block[HISTORY]
        return history[np.arange(max(0, self.count - min(count, len(history))), self.count) % len(history)]

    def _firing(self, detector: Any, epsilons: tuple[float, ...], learning_until: int) -> Alert:
        number, level = int(detector["kind"]), int(detector["level"])
        kind, events = KINDS[number], self._latest(int(detector["change_age"]))
        seq, since = int(events["seq"][-1]), int(events["seq"][0])
        epsilon = rate = None
        if number <= OVER:
            epsilon, rate = epsilons[level], _miss_rate(events, number, level)
            facts = {"promised": alerts.percent(epsilon), "rate": alerts.percent(rate)}
        else:
            facts = {"direction": "higher" if detector["best_bet"] % 2 == 0 else "lower"}
        message = alerts.outcome_message(kind, self.category, since, count=len(events), **facts)
        severity = "info" if number == BIAS and self.offered <= learning_until else alerts.SEVERITY_OF[kind]
        incident = alerts.incident_id(int(self.states["seed"][0]), kind, epsilon, self.count, seq)
        return Alert(
            incident, None, kind, "firing", severity, seq, since, None, epsilon, rate, message, self.category
        )

    def _explained(self, alert: Alert, age: int, sample: Sample | None) -> Alert:
        values = self._latest(age + REFERENCE)["value"].astype(float)
        before, after = values[:-age], values[-age:]
        residuals = (before, after) if self.signed else None
        if residuals and alert.kind != "bias":
            before, after = np.abs(before), np.abs(after)
        features = changed_features(sample, alert.since_seq) if sample else ()
        return explained(alert, explanation(before, after, residuals, features), inputs_known=bool(sample))

    def _resolved(self, detector: Any, alert: Alert) -> Alert:
        events = self._latest(FIRST_HOLD)
        seq = int(events["seq"][-1])
        if detector["kind"] > OVER:
            return alerts.resolved(alert, seq, "new_level")
        return alerts.resolved(
            alert, seq, "back_to_normal", _miss_rate(events, detector["kind"], detector["level"])
        )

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


def _miss_rate(events: Array, kind: int, level: int) -> float:
    misses = events["missed" if kind == UNDER else "unfilled"][events["judged"] >> int(kind) & 1 > 0]
    return float((misses >> int(level) & 1).mean())
