"""The detectors of one Mondrian category, and the alerts that they have open."""

import math
from typing import Any

import msgspec
import numpy as np

from streamcp.conformal.compiled import Array, OwnsArrays, grown, pack, unpack
from streamcp.conformal.window import capacity_for
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import outcome_bets
from streamcp.monitors.detectors.bag import ANCHOR, NO_COUNTS, with_room
from streamcp.monitors.detectors.bets import BIAS, KINDS, OVER, UNDER
from streamcp.monitors.detectors.incidents import DETECTOR, FIRED, FIRST_HOLD
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample

REFERENCE = 2000


class OutcomeDetectors(OwnsArrays):
    __slots__ = ("anchors", "category", "counts", "detectors", "history", "offered", "open", "room", "states")

    def __init__(self, category: Any, levels: int, signed: bool, seed: int) -> None:
        self.category = category
        self.states = np.zeros(1, outcome_bets.STATE)
        self.states["seed"] = seed
        self.detectors = outcome_bets.new_detectors(levels)
        self.anchors, self.counts = np.zeros((2 if signed else 1, 0), ANCHOR), NO_COUNTS
        self.history = np.zeros(0, outcome_bets.EVENT)
        self.open: dict[int, Alert] = {}
        self.offered = 0  # outcomes, with those that a stride skips
        self.room: float = 0  # outcomes that fit before the arrays must grow

    @property
    def count(self) -> int:
        return int(self.states["count"][0])

    @property
    def signed(self) -> bool:
        """Whether outcomes have residuals, which get a bag of their own."""
        return len(self.anchors) == 2

    def make_room(self, extra: int) -> None:
        capacity = capacity_for(self.count + extra, outcome_bets.HISTORY_LENGTH)
        if capacity > len(self.history):
            self.history = grown(self.history, capacity)
            self.anchors, self.counts = with_room(self.anchors, self.counts, len(self.anchors), capacity)
        full_size = len(self.history) == outcome_bets.HISTORY_LENGTH
        self.room = math.inf if full_size else len(self.history) - self.count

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
        return self.history[np.arange(max(0, self.count - count), self.count) % len(self.history)]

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
        values = self._latest(min(age + REFERENCE, len(self.history)))["value"].astype(float)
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
        arrays = (self.states, self.detectors, self.anchors, self.counts, self.history)
        return [self.category, self.offered, msgspec.to_builtins(list(self.open.items())), *map(pack, arrays)]

    @classmethod
    def restore(cls, state: Any) -> "OutcomeDetectors":
        watch = cls.__new__(cls)
        watch.category, watch.offered, opened, states, capital, anchors, counts, history = state
        watch.open = {index: msgspec.convert(alert, Alert) for index, alert in opened}
        watch.states, watch.detectors = unpack(states, outcome_bets.STATE), unpack(capital, DETECTOR)
        watch.anchors, watch.counts = unpack(anchors, ANCHOR), unpack(counts, NO_COUNTS.dtype)
        watch.history = unpack(history, outcome_bets.EVENT)
        watch.room = 0
        return watch


def _miss_rate(events: Array, kind: int, level: int) -> float:
    misses = events["missed" if kind == UNDER else "unfilled"][events["judged"] >> int(kind) & 1 > 0]
    return float((misses >> int(level) & 1).mean())
