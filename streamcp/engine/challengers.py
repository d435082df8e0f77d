"""Further served predictions of one key, each calibrated and scored in the shadow of the champion."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from streamcp.conformal import Prediction
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.score_row import ERROR, SKIPPED
from streamcp.engine.context import Context
from streamcp.engine.predictors.predictor import Rehearser
from streamcp.engine.results import Shadowed
from streamcp.errors import Unusable
from streamcp.features import NO_FEATURES
from streamcp.monitors import Alert, ChallengerMonitor
from streamcp.monitors.alerts import resolved
from streamcp.monitors.contest import loss_of
from streamcp.records.reading import Reading

Shadows = dict[str, Prediction[Any]]


class Challenger(Struct):
    predictor: Rehearser
    monitor: ChallengerMonitor


class Challengers:
    __slots__ = ("_context", "_seed", "members")

    def __init__(self, context: Context, seed: int) -> None:
        self._context, self._seed = context, seed
        self.members: dict[str, Challenger] = {}

    def follow(self, fresh: Callable[[], Any], seq: int) -> list[Alert]:
        """Keep just those that the settings name."""
        named, before = self._context.settings.fields.challengers, self.members
        self.members = {
            name: before.pop(name) if name in before else self._new(name, fresh()) for name in named
        }
        return [
            resolved(gone.monitor.open, seq, "restarted") for gone in before.values() if gone.monitor.open
        ]

    def _new(self, name: str, predictor: Rehearser) -> Challenger:
        return Challenger(predictor, ChallengerMonitor(name, self._seed))

    def swap(self, demoted: str, predictor: Any, promoted: str) -> Any:
        """Return the promoted one's predictor, if it has been a challenger here. Its monitor must have no incident."""
        winner = self.members.pop(promoted, None)
        self.members[demoted] = self._new(demoted, predictor)
        return winner and winner.predictor

    def rehearse(self, reading: Reading, issued: Prediction[Any]) -> Shadows:
        """A challenger's bad value costs only its own prediction."""
        given, shadows = Given(reading.time, groups=issued.extras.groups if issued.extras else ()), {}
        for name, own in self.members.items():
            try:
                supplied = self._context.reader.supplied(reading.flat, reading.layout, name)
                shadows[name] = own.predictor.rehearse(
                    NO_FEATURES, supplied, issued.category, issued.seq, given
                )
            except Unusable:
                self._context.counters["challenger_values_skipped"] += 1
        return shadows

    def review(
        self,
        shadows: Shadows,
        issued: Prediction[Any],
        error: float,
        y: Any,
        chance: float | None,
        is_watched: bool,
    ) -> list[Alert]:
        """`error` is the champion's."""
        news, first = [], loss_of(issued, error)
        for name, shadow in shadows.items():
            own = self.members.get(name)
            if own and tuple(shadow.regions) == own.predictor.calibrator.epsilons:
                with suppress(Unusable):
                    row = own.predictor.review(shadow, NO_FEATURES, y, chance)
                    values = memoryview(row).cast("d")
                    second = loss_of(shadow, values[ERROR])
                    self._context.tape.results.shadowed.append(Shadowed(name, row, first, second))
                    if is_watched and not values[SKIPPED]:
                        news += own.monitor.take(first, second, issued.seq)
        return news

    @property
    def open_incidents(self) -> list[Alert]:
        return [own.monitor.open for own in self.members.values() if own.monitor.open]

    def restart(self, seq: int) -> list[Alert]:
        closed = [resolved(alert, seq, "restarted") for alert in self.open_incidents]
        self.members = {name: self._new(name, own.predictor) for name, own in self.members.items()}
        return closed

    def reopen(self, incidents: list[Alert]) -> None:
        for name, own in self.members.items():
            own.monitor.open = next((alert for alert in incidents if alert.challenger == name), None)

    def state(self) -> list[Any]:
        return [[own.monitor, own.predictor.parts(None)] for own in self.members.values()]

    def restore(self, state: list[Any], fresh: Callable[[], Any]) -> None:
        for monitor, parts in state:
            own = Challenger(fresh(), msgspec.convert(monitor, ChallengerMonitor))
            own.predictor.load(parts, None)
            self.members[own.monitor.name] = own
