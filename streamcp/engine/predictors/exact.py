"""One key's exact predictor, which is its model and its calibrator in one."""

from datetime import datetime
from typing import Any

from msgspec import structs

from streamcp.conformal import Outcome, Prediction, exact
from streamcp.conformal.exact.columns import TooManyColumns
from streamcp.conformal.exact.predictor import ExactPredictor
from streamcp.conformal.levels import Levels, with_levels
from streamcp.conformal.score_row import row_of
from streamcp.engine.events import IntervalEvent, SetEvent, interval_event, set_event
from streamcp.engine.predictors.calibrated import served_row
from streamcp.engine.predictors.sets import require_room_for_class, takes_na
from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.settings import Settings


def _new_predictor(settings: Settings, seed: int) -> ExactPredictor:
    model, conformal = settings.model, settings.conformal
    options: dict[str, Any] = {"window": model.window, "seed": seed}
    if model.kind == "gaussian":
        return exact.GaussianRegressor(conformal.levels, **options)
    options["smoothed"] = conformal.smoothed
    if model.kind == "ridge":
        return exact.RidgeRegressor(conformal.levels, penalty=model.penalty, **options)
    if not settings.classifies:
        return exact.NearestNeighbourRegressor(conformal.levels, **options)
    by_label: Any = "label" if conformal.mondrian == "label" else None
    return exact.NearestNeighbourClassifier(conformal.levels, k=model.k, mondrian=by_label, **options)


class ExactAdapter:
    __slots__ = ("_classifies", "_most_classes", "_predictor", "groups")

    def __init__(self, settings: Settings, seed: int) -> None:
        self._classifies = settings.classifies
        self.groups: Any = None
        self._predictor: Any = _new_predictor(settings, seed)

    def retune(self, settings: Settings) -> None:
        self._most_classes = settings.limits.classes

    def relevel(self, epsilons: Levels) -> None:
        self._predictor.epsilons = epsilons

    def releveled(self, kept: Prediction[Any], old: Levels) -> Prediction[Any]:
        return with_levels(kept, self._predictor.epsilons, self._classifies)

    def as_served(self, kept: Prediction[Any], published: Prediction[Any] | None = None) -> Prediction[Any]:
        shown = published or kept
        return structs.replace(kept, point=shown.point, levels=shown.levels, warming_up=shown.warming_up)

    def observe_served(
        self, served: Prediction[Any], features: Features | None, y: Any, chance: float | None
    ) -> tuple[Any, Any, bytes]:
        """It keeps examples, and no scores, so it can learn this one like any other."""
        if features is None:
            residual = None if self._classifies else y - served.point
            return (
                y,
                served.category,
                served_row(served, self._predictor.epsilons, y, abs(residual or 0.0), residual),
            )
        known = served.ticket if len(served.ticket) == 8 else self._predictor.labels_seen.to_bytes(8)
        return self.observe(structs.replace(self.releveled(served, ()), ticket=known), features, y, None)

    def predict(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: object
    ) -> Prediction[Any]:
        try:
            prediction: Prediction[Any] = self._predictor.predict_region(
                features.as_dict(), category=category, seq=seq
            )
        except TooManyColumns as error:
            raise Unusable("too_many_features", str(error)) from error
        return prediction

    def takes_na(self, prediction: Prediction[Any]) -> bool | None:
        return takes_na(self._predictor._classes)

    def observe(
        self, prediction: Prediction[Any], features: Features, y: Any, chance: float | None
    ) -> tuple[Any, Any, bytes]:
        if self._classifies:
            require_room_for_class(y, self._predictor._classes, self._most_classes)
        try:
            outcome: Outcome = self._predictor.observe(prediction, y)
        except TooManyColumns as error:
            raise Unusable("too_many_features", str(error)) from error
        return outcome.y, outcome.category, row_of(outcome, self._predictor.epsilons)

    def event(
        self, prediction: Prediction[Any], id: str, key: str | None, time: datetime | None
    ) -> IntervalEvent | SetEvent:
        return (set_event if self._classifies else interval_event)(prediction, id, key, time)

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return {"model": self._predictor._state()}

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if "model" in parts:
            self._predictor._restore(parts.pop("model"))
