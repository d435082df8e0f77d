"""One key's model and calibrator, as the settings describe them."""

import errno
import re
from collections.abc import Callable, Collection
from datetime import datetime
from typing import Any

from msgspec import structs

from streamcp.conformal import (
    ClassificationCalibrator,
    LabelSet,
    Outcome,
    Prediction,
    RegressionCalibrator,
    checks,
)
from streamcp.conformal.classes import UnknownClass, plain_match, side_of
from streamcp.engine.events import IntervalEvent, SetEvent, prediction_event
from streamcp.engine.predictors.models import new_model
from streamcp.engine.predictors.own_model import OwnModel
from streamcp.engine.state.snapshot import PICKLE, pickle_model, unpickle_model
from streamcp.errors import Stopped, Unusable
from streamcp.records.numbers import spells_number
from streamcp.records.two_classes import TwoClasses
from streamcp.settings import Settings
from streamcp.settings.sections import Limits
from streamcp.text import as_text, shown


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


def takes_na(known: Collection[Any]) -> bool | None:
    """Whether NA is a class beside those seen: it is among names, and not among numbers or yes and no."""
    return any(side_of(name) is None and not spells_number(name) for name in known) if known else None


class CalibratedPredictor:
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
                try:
                    checks.total(sum(supplied.values()))
                except ValueError as error:
                    raise Unusable("not_a_probability", str(error)) from None
            return issue(supplied, category, seq, None)
        if not isinstance(self.model, OwnModel):
            return issue(_from_users_model("predicting", self._checked_answer, x), category, seq, x)
        answer = self._answer(x)
        if self.two_classes is None and not abs(answer) < checks.LARGEST:
            raise Unusable("out_of_range", "the prediction for it would be 1e100 or more")
        return issue(answer, category, seq, x)

    def takes_na(self, prediction: Prediction[Any]) -> bool | None:
        if self.two_classes and _has_sides(prediction):
            return "NA" in (self.two_classes.positive, self.two_classes.negative)
        if self.model is None:
            return plain_match("NA", prediction.classes) is not None
        return takes_na(self.calibrator._classes)

    def observe(self, prediction: Prediction[Any], y: Any, limits: Limits) -> Outcome:
        names, label, calibrator = self.two_classes, y, self.calibrator
        if names and _has_sides(prediction):
            y = names.side(label)
        if names and self.model is None:
            self._require_same_form(y)  # both forms can be held before the first label fixes one
        if names and not _has_sides(prediction):
            y = self._matched(prediction, label, limits)
        if isinstance(self.model, OwnModel):
            self.model.learn_one(prediction.x or {}, y)
        elif self.model is not None:
            _from_users_model("learning", self.model.learn_one, {**(prediction.x or {})}, y)
        outcome: Outcome = calibrator._settle(prediction, y)
        if names is None or not _has_sides(prediction):
            return outcome
        names.learn(label, y)
        category = names.name(y) if outcome.category is y else outcome.category
        return structs.replace(outcome, y=names.name(y), category=category)

    def _matched(self, prediction: Prediction[Any], label: str, limits: Limits) -> Any:
        """A model that learns here takes its classes from the labels, so only a served one can disagree with them."""
        matcher, seen = self.calibrator._matcher, self.calibrator._classes
        try:
            y = matcher.match(prediction, label, seen) if self.model is None else label
        except UnknownClass as error:
            way_out = "spell them alike, or name an array's classes in model.classes"
            raise Unusable("unmatched_class", f"{error}; {way_out}") from None
        require_room_for_class(y, seen, limits)
        if self.model is None:
            matcher.note(prediction, label, y, seen)
        return y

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

    def _checked_answer(self, x: dict[str, Any]) -> Any:
        answer = self._answer(x.copy())  # a model may change what it is given
        return (
            checks.number("the prediction", answer)
            if self.two_classes is None
            else checks.probabilities(answer)
        )

    def _answer(self, x: dict[str, Any]) -> Any:
        if self.two_classes is None:
            point = self.model.predict_one(x)
            return 0.0 if point is None else point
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


def _from_users_model(doing: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Only what the user's code raises can be the record's fault, and not even that if the machine is full."""
    try:
        return call(*arguments)
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise Stopped(
                f"the model ran out of memory or disk while {doing} ({error!r}). Make room"
            ) from error
        # An object's address would differ between a run and its replay.
        detail = re.sub(r" at 0x[0-9a-f]+", "", str(error))[:300]
        raise Unusable(
            "model_error", f"the model raised {type(error).__name__} while {doing}: {detail}"
        ) from error
