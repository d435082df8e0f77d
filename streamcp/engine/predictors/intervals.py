"""One key's intervals, around a point prediction."""

from datetime import datetime
from typing import Any

from msgspec import structs

from streamcp.conformal import Intervals, Prediction, RegressionCalibrator, intervals
from streamcp.conformal.checks import LARGEST
from streamcp.conformal.levels import Levels
from streamcp.engine.events import interval_event
from streamcp.engine.predictors.calibrated import Calibrated, calibrator_options, served_row
from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.settings import Settings


class Groups(dict[Any, int]):
    """The handle of each Mondrian category's block."""

    __slots__ = ("_calibrator",)

    def __init__(self, calibrator: RegressionCalibrator) -> None:
        self._calibrator = calibrator

    def __missing__(self, category: Any) -> int:
        return self.setdefault(category, self._calibrator._group_with_room(category, 0).handle)

    def make_room(self, category: Any) -> None:
        self._calibrator._group_with_room(category, 1, has_times=True)


class IntervalPredictor(Calibrated):
    __slots__ = ("groups",)
    calibrator: RegressionCalibrator
    event = staticmethod(interval_event)

    def __init__(self, settings: Settings, seed: int) -> None:
        self.calibrator = RegressionCalibrator(**calibrator_options(settings, seed))
        self.groups: Groups | None = Groups(self.calibrator)
        super().__init__(settings)

    def predict(
        self, features: Features, supplied: Any, category: str | None, seq: int
    ) -> Prediction[Intervals]:
        if self.model is None:
            return Prediction(supplied, (), False, seq, category)
        point, memo = self.model.predict(features, seq)
        if not abs(point) < LARGEST:
            raise Unusable("out_of_range", "the prediction for it would be 1e100 or more")
        return Prediction(point, (), False, seq, category, memo=memo)

    def rehearse(
        self, features: Features, category: str | None, seq: int, time: datetime | None
    ) -> Prediction[Intervals]:
        """As `predict`, but whole and off the tape, for `review`."""
        point = self.predict(features, None, category, seq)
        return structs.replace(
            self.calibrator._issue(point.point, category, seq, None, time), memo=point.memo
        )

    def review(self, rehearsal: Prediction[Intervals], features: Features, y: float) -> float:
        """Return its loss."""
        self.observe(rehearsal, features, y)
        return self.calibrator._settle(rehearsal, y).score

    def takes_na(self, prediction: Prediction[Intervals]) -> bool:
        return False

    def observe(
        self, prediction: Prediction[Intervals], features: Features, y: float
    ) -> tuple[float, Any, bytes]:
        if self.model is not None:
            self.model.learn(features, y, prediction)
        return y, prediction.category, b""

    def releveled(self, kept: Prediction[Intervals], old: Levels) -> Prediction[Intervals]:
        return structs.replace(
            kept, levels=(), ticket=intervals.releveled(kept.ticket, old, self.calibrator.epsilons)
        )

    def as_served(self, kept: Prediction[Any], published: Prediction[Any] | None = None) -> Prediction[Any]:
        if published:
            return structs.replace(published, category=kept.category, x=kept.x)
        regions = self.calibrator._regions_in(kept.ticket)
        return structs.replace(kept, levels=regions, warming_up=any(r.unbounded for r in regions), ticket=b"")

    def observe_served(
        self, served: Prediction[Any], features: Features | None, y: float
    ) -> tuple[float, Any, bytes]:
        if self.model is not None and features is not None:
            self.model.learn(features, y, structs.replace(served, memo=b""))
        return (
            y,
            served.category,
            served_row(served, self.calibrator.epsilons, y, abs(y - served.point), y - served.point),
        )

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        super().load(parts, secret)
        self.groups = Groups(self.calibrator)
