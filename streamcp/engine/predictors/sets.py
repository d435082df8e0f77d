"""One key's sets of classes, around probabilities."""

import math
import struct
from collections.abc import Collection
from datetime import datetime
from typing import Any

from msgspec import UNSET, structs

from streamcp.conformal import ClassificationCalibrator, LabelSet, Prediction, checks, sets
from streamcp.conformal.classes import UnknownClass, plain_match, side_of
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.fitting.probabilities import FORECASTS
from streamcp.conformal.levels import Levels, with_levels
from streamcp.conformal.prediction import NO_EXTRAS
from streamcp.conformal.score_row import CHANCE, row_width
from streamcp.engine.events import SetEvent, set_event
from streamcp.engine.predictors.calibrated import Calibrated, calibrator_options, served_row
from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.records.numbers import spells_number
from streamcp.records.two_classes import TwoClasses
from streamcp.settings import Settings
from streamcp.text import shown


def require_room_for_class(y: Any, known: Collection[Any], most: int) -> None:
    if len(known) >= most and y not in known:
        raise Unusable("too_many_classes", f"{shown(y)} is past limits.classes ({most:,})")


def takes_na(known: Collection[Any]) -> bool | None:
    """Whether NA is a class beside those seen: it is among names, and not among numbers or yes and no."""
    return any(side_of(name) is None and not spells_number(name) for name in known) if known else None


class SetPredictor(Calibrated):
    """With a single probability the classes are the sides False and True, and `two_classes` has their names."""

    __slots__ = ("_most_classes", "_threshold", "groups", "two_classes")
    calibrator: ClassificationCalibrator

    def __init__(self, settings: Settings, seed: int) -> None:
        conformal, self.two_classes = settings.conformal, TwoClasses(settings)
        by_side = {self.two_classes.is_positive(name): rate for name, rate in conformal.class_epsilon.items()}
        self.calibrator = ClassificationCalibrator(
            score=conformal.score,
            mondrian="label" if conformal.mondrian == "label" else None,
            allow_empty=conformal.allow_empty,
            class_epsilon={**conformal.class_epsilon, **by_side},
            **calibrator_options(settings, seed),
        )
        self.groups: Any = None
        super().__init__(settings)

    def retune(self, settings: Settings) -> None:
        super().retune(settings)
        self._threshold, self._most_classes = settings.costs.threshold, settings.limits.classes

    def predict(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given | None
    ) -> Prediction[LabelSet]:
        groups = given.groups if given else ()
        if self.model is not None:
            probabilities, memo = self.model.predict(features, seq)
            return self.calibrator._issue(probabilities, category, seq, None, memo, groups)
        if type(supplied) is float:
            supplied = {False: 1.0 - supplied, True: supplied}
        self._require_same_form(next(iter(supplied)))
        try:
            checks.total(sum(supplied.values()))
        except ValueError as error:
            raise Unusable("not_a_probability", str(error)) from None
        return self.calibrator._issue(supplied, category, seq, None, b"", groups)

    def rehearse(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given
    ) -> Prediction[LabelSet]:
        return self.predict(features, supplied, category, seq, given)

    def review(
        self, rehearsal: Prediction[LabelSet], features: Features, y: str, chance: float | None
    ) -> bytes:
        return bytes(self.observe(rehearsal, features, y, chance)[2])

    def is_sound(self, answered: Prediction[LabelSet]) -> bool:
        count, extras = len(answered.classes), answered.extras or NO_EXTRAS
        return (
            len(answered.ticket) == 8 * sets.TICKET_COLUMNS * (count + 1)
            and count == len(answered.class_p_values) == len(answered.class_probabilities) > 0
            and count == len(extras.probabilities or answered.classes)
            and len(extras.forecasts) in (0, 8 * (FORECASTS + 1) * count)
            and all(type(name) is type(answered.point) for name in answered.classes)
            and all(name in answered.classes for region in answered.levels for name in region.labels)
            and not any(map(math.isnan, memoryview(answered.ticket).cast("d")))
            and all(
                0 <= chance <= 1.001
                for chance in (
                    *answered.class_probabilities,
                    *(extras.probabilities or ()),
                    *memoryview(extras.forecasts).cast("d"),
                )
            )
        )

    def adopted(self, answered: Prediction[LabelSet]) -> Prediction[LabelSet]:
        return answered

    def hand_down(self, fresh: Any) -> bool:
        fresh.two_classes = self.two_classes  # the names of the sides outlive a model
        return super().hand_down(fresh)

    def takes_na(self, prediction: Prediction[LabelSet]) -> bool | None:
        if type(prediction.point) is bool:
            return "NA" in (self.two_classes.positive, self.two_classes.negative)
        if self.model is None:
            return plain_match("NA", prediction.classes) is not None
        return takes_na(self.calibrator._classes)

    def observe(
        self, prediction: Prediction[LabelSet], features: Features, label: str, chance: float | None
    ) -> tuple[str, Any, Any]:
        names, calibrator, has_sides = self.two_classes, self.calibrator, type(prediction.point) is bool
        y: Any = names.side(label) if has_sides else label
        if self.model is None:
            self._require_same_form(y)  # both forms can be held before the first label fixes one
        if not has_sides:
            y = self._matched(prediction, label)
        if self.model is not None:
            self.model.learn(features, y, prediction)
        row, weight = (
            bytearray(8 * row_width(len(calibrator.epsilons))),
            calibrator._weigh(chance),
        )
        calibrator._score(prediction, y, row, weight)
        if chance or calibrator._class_epsilon:
            struct.pack_into(
                "3d", row, 8 * CHANCE, chance or 0.0, not weight.is_sampled, calibrator._promised(y) or 0.0
            )
        category = calibrator._category_of(prediction, y)
        if has_sides:
            names.learn(label, y)
            y, category = names.name(y), names.name(y) if category is y else category
        return y, category, row

    def releveled(self, kept: Prediction[LabelSet], old: Levels) -> Prediction[LabelSet]:
        new = self.calibrator.epsilons
        return structs.replace(
            with_levels(kept, new, classifies=True), ticket=sets.releveled(kept.ticket, old, new)
        )

    def as_served(self, kept: Prediction[Any], published: Prediction[Any] | None = None) -> Prediction[Any]:
        regions = (published or kept).levels
        if published and type(kept.point) is bool:
            regions = tuple(
                [
                    structs.replace(r, labels=tuple(map(self.two_classes.is_positive, r.labels)))
                    for r in regions
                ]
            )
        return structs.replace(kept, levels=regions, warming_up=(published or kept).warming_up, ticket=b"")

    def observe_served(
        self, served: Prediction[Any], features: Features | None, label: str, chance: float | None
    ) -> tuple[str, Any, bytes]:
        has_sides, y = type(served.point) is bool, label
        if has_sides or self.model is None:
            y = self.two_classes.side(label) if has_sides else plain_match(label, served.classes) or label  # type: ignore[assignment]
        if self.model is not None and features is not None:
            self.model.learn(features, y, structs.replace(served, memo=b""))
        own = dict(zip(served.classes, served.class_probabilities, strict=False)).get(y, 0.0)
        row = served_row(served, self.calibrator.epsilons, y, 1.0 - own, None, self.calibrator._weigh(chance))
        if has_sides:
            self.two_classes.learn(label, bool(y))
        return self.two_classes.name(bool(y)) if has_sides else y, served.category, row

    def _matched(self, prediction: Prediction[LabelSet], label: str) -> Any:
        """A model that learns here takes its classes from the labels, so only a served one can disagree with them."""
        matcher, seen = self.calibrator._matcher, self.calibrator._classes
        try:
            y = matcher.match(prediction, label, seen) if self.model is None else label
        except UnknownClass as error:
            way_out = "spell them alike, or name an array's classes in model.classes"
            raise Unusable("unmatched_class", f"{error}; {way_out}") from None
        require_room_for_class(y, seen, self._most_classes)
        if self.model is None:
            matcher.note(prediction, label, y, seen)
        return y

    def event(
        self, prediction: Prediction[LabelSet], id: str, key: str | None, time: datetime | None
    ) -> SetEvent:
        event = set_event(prediction, id, key, time)
        if type(prediction.point) is bool:
            names = (self.two_classes.name(False), self.two_classes.name(True))
            event.prediction = names[prediction.point]
            event.p_values = dict(zip(names, prediction.class_p_values, strict=True))
            event.regions = tuple(
                [
                    LabelSet(r.epsilon, tuple(map(names.__getitem__, r.labels)), r.unbounded)
                    for r in event.regions
                ]
            )
        if extras := prediction.extras:
            if extras.probabilities is not None:
                event.probabilities = dict(zip(event.p_values, extras.probabilities, strict=True))
            event.automated = UNSET if extras.automated is None else extras.automated
            event.borrowed = extras.borrowed if self.calibrator._fit.prior else UNSET
        if self._threshold is not None:
            event.decision = self.two_classes.decide(prediction, self._threshold)
        return event

    def _require_same_form(self, label: str | bool) -> None:
        known = self.calibrator._classes
        if known and type(next(iter(known))) is not type(label):
            message = "a single probability and an object of class probabilities cannot share a key"
            raise Unusable("not_a_probability", message)

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return super().parts(secret) | {"classes": [self.two_classes.positive, self.two_classes.negative]}

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        super().load(parts, secret)
        if "classes" in parts:
            self.two_classes.positive, self.two_classes.negative = parts.pop("classes")
