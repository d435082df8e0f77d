"""One key's flags, from a detector's scores or from served ones. It has no labels, and so no outcomes."""

from datetime import datetime
from typing import Any

import msgspec

from streamcp.conformal import AnomalyCalibrator, Prediction
from streamcp.conformal.levels import Levels
from streamcp.engine.events import AnomalyEvent
from streamcp.engine.models.users_model import UsersModel, from_factory
from streamcp.engine.predictors.calibrated import calibrator_options
from streamcp.features import Features
from streamcp.monitors import Alert
from streamcp.monitors.alerts import firing, percent, resolved, scope
from streamcp.settings import Settings

KIND = "many_anomalies"
TRAINING = 2  # windows: longer gives a better detector, and needs a longer start without anomalies


class Flagger:
    """A prediction's `point` is its `Flag`. Each Mondrian category has its own reference."""

    __slots__ = ("_calibrators", "_model", "_open", "_options", "groups")

    def __init__(self, settings: Settings, seed: int) -> None:
        self.groups: Any = None
        self._model = (
            None if settings.fields.prediction else UsersModel(settings, *from_factory(settings.model.kind))
        )
        self._options = calibrator_options(settings, seed)
        self._options["training"] = TRAINING * settings.conformal.window if self._model else 0
        self._calibrators = {None: self._new_calibrator()}
        self._open: dict[Any, Alert] = {}

    def _new_calibrator(self) -> AnomalyCalibrator:
        return AnomalyCalibrator(**self._options)

    def predict(
        self, features: Features, supplied: Any, category: Any, seq: int, given: None
    ) -> Prediction[Any]:
        calibrator = self._calibrators.get(category) or self._new_calibrator()
        flag = calibrator.judge(self._model.score(features) if self._model else supplied)
        return Prediction(flag, (), flag.warming_up, seq, category)

    def event(
        self, prediction: Prediction[Any], id: str, key: str | None, time: datetime | None
    ) -> AnomalyEvent:
        flag = prediction.point
        return AnomalyEvent(
            id, key, prediction.seq, time, flag.score, flag.p_value, flag.flagged, flag.warming_up
        )

    def absorb(self, prediction: Prediction[Any], features: Features) -> list[Alert]:
        """Learn from an event, or raise and change nothing."""
        category, seq = prediction.category, prediction.seq
        calibrator = self._calibrators.get(category) or self._new_calibrator()
        if self._model and calibrator.is_training:
            self._model.learn_unlabelled(features)
        self._calibrators.setdefault(category, calibrator).learn(prediction.point)
        if calibrator.frozen == (category in self._open):
            return []
        if not calibrator.frozen:
            return [resolved(self._open.pop(category), seq, "back_to_normal")]
        epsilon, (flags, events) = calibrator.epsilons[0], calibrator.quarantined
        message = (
            f"{flags:,} of the last {events:,} events{scope(category)} were flagged, where chance gives "
            f"{percent(epsilon)}. They are anomalies, or the stream has changed. None has joined the reference."
        )
        facts = {"epsilon": epsilon, "error_rate": flags / max(1, events), "category": category}
        identity = calibrator.seed, KIND, category, seq
        self._open[category] = firing(KIND, identity, seq, max(0, seq + 1 - events), message, **facts)
        return [self._open[category]]

    @property
    def open_incidents(self) -> list[Alert]:
        return list(self._open.values())

    def reopen(self, incidents: list[Alert]) -> None:
        self._open = {alert.category: alert for alert in incidents if alert.kind == KIND}

    def restart(self, seq: int) -> list[Alert]:
        """The scores that come next are the normal ones."""
        closed = [resolved(alert, seq, "restarted") for alert in self._open.values()]
        self._calibrators, self._open = {}, {}
        return closed

    def retune(self, settings: Settings) -> None:
        pass

    def relevel(self, epsilons: Levels) -> None:
        self._options["epsilon"] = epsilons
        for calibrator in self._calibrators.values():
            calibrator.epsilons = epsilons

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        references = [[category, calibrator._state()] for category, calibrator in self._calibrators.items()]
        own = {"calibrator": {"references": references, "open": self.open_incidents}}
        return own | (self._model.parts(secret) if self._model else {})

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if own := parts.pop("calibrator", None):
            self._calibrators = {}
            for category, state in own["references"]:
                self._calibrators.setdefault(category, self._new_calibrator())._restore(state)
            self.reopen(msgspec.convert(own["open"], list[Alert]))
        if self._model:
            self._model.load(parts, secret)
