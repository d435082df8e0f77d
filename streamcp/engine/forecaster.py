"""One key's model and calibrator, as the settings describe them."""

import re
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from msgspec import structs

from streamcp.conformal import ClassificationCalibrator, LabelSet, Outcome, Prediction, RegressionCalibrator
from streamcp.engine.errors import Unusable
from streamcp.engine.events import IntervalEvent, SetEvent, prediction_event
from streamcp.engine.models import new_model
from streamcp.engine.models.own import OwnModel
from streamcp.engine.sections import Limits
from streamcp.engine.settings import Settings
from streamcp.engine.snapshot import PICKLE, pickle_model, unpickle_model
from streamcp.engine.two_classes import TwoClasses
from streamcp.engine.values import as_text, shown


def new_calibrator(settings: Settings, seed: int) -> RegressionCalibrator | ClassificationCalibrator:
    conformal = settings.conformal
    shared: dict[str, Any] = {
        "calibration": conformal.calibration,
        "window": conformal.window,
        "smoothed": conformal.smoothed,
        "seed": seed,
    }
    if not settings.classifies:
        return RegressionCalibrator(conformal.levels, **shared)
    by_label: Any = "label" if conformal.mondrian == "label" else None
    return ClassificationCalibrator(
        conformal.levels,
        score=conformal.score,
        mondrian=by_label,
        allow_empty=conformal.allow_empty,
        **shared,
    )


def require_room_for_class(y: Any, known: Collection[Any], limits: Limits) -> None:
    if len(known) >= limits.classes and y not in known:
        raise Unusable("too_many_classes", f"{shown(y)} is past limits.classes ({limits.classes:,})")


class Forecaster:
    __slots__ = ("calibrator", "model", "threshold", "two_classes")

    def __init__(self, settings: Settings, seed: int) -> None:
        self.calibrator: Any = new_calibrator(settings, seed)
        self.model: Any = None if settings.fields.prediction else new_model(settings)
        self.two_classes = TwoClasses(settings) if settings.classifies else None
        self.threshold = settings.costs.threshold

    def retune(self, settings: Settings) -> None:
        self.threshold = settings.costs.threshold
        if isinstance(self.model, OwnModel):
            self.model.most_categories = settings.limits.categories

    def reset_model(self, settings: Settings) -> None:
        if self.model is not None:
            self.model = new_model(settings)

    def predict(self, x: dict[str, Any], supplied: Any, category: str | None, seq: int) -> Prediction[Any]:
        issue: Callable[..., Prediction[Any]] = self.calibrator._issue
        if self.model is None:
            if self.two_classes and type(supplied) is float:
                supplied = {False: 1.0 - supplied, True: supplied}
            if self.two_classes:
                self._require_same_form(next(iter(supplied)))
            return issue(supplied, category, seq, None)
        try:
            if self.two_classes is None:
                point = self.model.predict_one(x.copy())  # a model may change what it is given
                return issue(0.0 if point is None else point, category, seq, x)
            return issue(self._probabilities(x.copy()), category, seq, x)
        except Exception as error:
            raise _model_error("predicting", error) from error

    def observe(self, prediction: Prediction[Any], y: Any, limits: Limits) -> Outcome:
        names, label = self.two_classes, y
        if names and _has_sides(prediction):
            y = names.side(label)
        elif names:
            require_room_for_class(y, self.calibrator._classes, limits)
        if names and self.model is None:
            self._require_same_form(y)  # both forms can be held before the first label fixes one
        if self.model is not None:
            try:
                self.model.learn_one(prediction.x, y)
            except Exception as error:
                raise _model_error("learning", error) from error
        outcome: Outcome = self.calibrator.observe(prediction, y)
        if names is None or y is label:
            return outcome
        names.learn(label, y)
        category = names.name(y) if outcome.category is y else outcome.category
        return structs.replace(outcome, y=names.name(y), category=category)

    def event(
        self, prediction: Prediction[Any], id: str, key: str | None, time: datetime | None
    ) -> IntervalEvent | SetEvent:
        event = prediction_event(prediction, self.two_classes is not None, id, key, time)
        if self.two_classes and isinstance(event, SetEvent) and _has_sides(prediction):
            name = self.two_classes.name
            event.prediction = name(prediction.point)
            event.p_values = {name(side): p_value for side, p_value in prediction.p_values.items()}
            event.regions = tuple(
                [LabelSet(r.epsilon, tuple(map(name, r.labels)), r.unbounded) for r in event.regions]
            )
        if self.threshold is not None and self.two_classes and isinstance(event, SetEvent):
            event.decision = self.two_classes.decide(prediction, self.threshold)
        return event

    def _probabilities(self, x: dict[str, Any]) -> dict[Any, float]:
        probabilities = self.model.predict_proba_one(x)
        if getattr(self.model, "_multiclass", True):
            return {as_text(name): chance for name, chance in probabilities.items()}
        return {False: probabilities.get(False, 0.0), True: probabilities.get(True, 0.0)}

    def _require_same_form(self, label: str | bool) -> None:
        known = self.calibrator._classes
        if known and type(next(iter(known))) is not type(label):
            message = "a single probability and an object of class probabilities cannot share a key"
            raise Unusable("not_a_probability", message)

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        parts = {"calibrator": self.calibrator._state()}
        if self.two_classes:
            parts["classes"] = [self.two_classes.positive, self.two_classes.negative]
        foreign = self.model
        if isinstance(self.model, OwnModel):
            parts["model"], foreign = self.model.state(), self.model.inner
        if foreign is not None:
            parts[PICKLE] = pickle_model(foreign, secret)
        return parts

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if "calibrator" in parts:
            self.calibrator._restore(parts.pop("calibrator"))
        if self.two_classes and "classes" in parts:
            self.two_classes.positive, self.two_classes.negative = parts.pop("classes")
        if isinstance(self.model, OwnModel):
            if "model" in parts:
                self.model.restore(parts.pop("model"))
            if self.model.inner is not None and PICKLE in parts:
                self.model.inner = unpickle_model(parts.pop(PICKLE), secret)
        elif self.model is not None and PICKLE in parts:
            self.model = unpickle_model(parts.pop(PICKLE), secret)


def _has_sides(prediction: Prediction[Any]) -> bool:
    return type(prediction.point) is bool


def _model_error(doing: str, error: Exception) -> Unusable:
    # An object's address would differ between a run and its replay.
    detail = re.sub(r" at 0x[0-9a-f]+", "", str(error))[:300].encode(errors="replace").decode()
    return Unusable("model_error", f"the model raised {type(error).__name__} while {doing}: {detail}")
