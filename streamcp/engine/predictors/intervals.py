"""One key's intervals, around a point prediction."""

import math
from array import array
from datetime import datetime
from typing import Any

from msgspec import UNSET, structs

from streamcp.conformal import Intervals, Prediction, RegressionCalibrator, intervals
from streamcp.conformal.checks import LARGEST
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.levels import Levels, with_levels
from streamcp.conformal.score_row import row_of
from streamcp.engine.events import IntervalEvent, interval_event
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

    def __init__(self, settings: Settings, seed: int) -> None:
        self.calibrator = RegressionCalibrator(
            side=settings.conformal.side, **calibrator_options(settings, seed)
        )
        self.groups: Groups | None = Groups(self.calibrator)
        super().__init__(settings)

    def retune(self, settings: Settings) -> None:
        """Regions that are fitted to a decision are made here, and the others by the tape's loop."""
        super().retune(settings)
        self.groups = None if settings.fitting else Groups(self.calibrator)

    def predict(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given | None
    ) -> Prediction[Intervals]:
        point, memo = (supplied, b"") if self.model is None else self.model.predict(features, seq)
        if not abs(point) < LARGEST:
            raise Unusable("out_of_range", "the prediction for it would be 1e100 or more")
        if given is None:
            return Prediction(point, (), False, seq, category, memo=memo)
        return structs.replace(self.calibrator._issue_fitted(point, category, seq, None, given), memo=memo)

    def event(
        self, prediction: Prediction[Intervals], id: str, key: str | None, time: datetime | None
    ) -> IntervalEvent:
        event = interval_event(prediction, id, key, time)
        if extras := prediction.extras:
            event.quantiles, event.exceeds = (
                {repr(number).removesuffix(".0"): answer for number, answer in answers.items()} or UNSET
                for answers in (extras.quantiles, extras.exceeds)
            )
            event.borrowed = extras.borrowed if self.calibrator._fit.prior else UNSET
        return event

    def rehearse(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given
    ) -> Prediction[Intervals]:
        point = self.predict(features, supplied, category, seq, given if self.groups is None else None)
        if self.groups is None:
            return point
        whole = self.calibrator._issue(point.point, category, seq, None, given.time)
        return structs.replace(whole, memo=point.memo) if point.memo else whole

    def review(
        self, rehearsal: Prediction[Intervals], features: Features, y: float, chance: float | None
    ) -> bytes:
        if self.model is not None:
            self.model.learn(features, y, rehearsal)
        return row_of(self.calibrator._settle(rehearsal, y, chance), self.calibrator.epsilons)

    def is_sound(self, answered: Prediction[Intervals]) -> bool:
        frame, regions = answered.extras and answered.extras.frame, answered.levels
        ends = [end for region in regions for ends in region.intervals for end in ends]
        return (
            intervals.is_sound(answered.ticket, len(regions), self.calibrator.calibration == "adaptive")
            and all(len(region.intervals) == 1 for region in regions)
            and not any(map(math.isnan, ends))
            and (
                not frame
                or (frame.stretch > 0 and all(abs(value or 0) < 1e200 for value in structs.astuple(frame)))
            )
        )

    def adopted(self, answered: Prediction[Intervals]) -> Prediction[Intervals]:
        """The tape's loop makes its event from the ticket, and judges it by that."""
        if self.groups is None:
            return answered
        ends = array("d", [end for region in answered.levels for end in region.intervals[0]]).tobytes()
        ticket = answered.ticket[:8] + ends + answered.ticket[8 + len(ends) :]
        return structs.replace(answered, levels=(), warming_up=False, ticket=ticket, extras=None)

    def takes_na(self, prediction: Prediction[Intervals]) -> bool:
        return False

    def observe(
        self, prediction: Prediction[Intervals], features: Features, y: float, chance: float | None
    ) -> tuple[float, Any, bytes]:
        if self.model is not None:
            self.model.learn(features, y, prediction)
        if self.groups is not None:
            return y, prediction.category, b""
        if not prediction.levels:  # the tape's loop issued it, under earlier settings
            prediction = structs.replace(self.as_served(prediction), ticket=prediction.ticket)
        return (
            y,
            prediction.category,
            row_of(self.calibrator._settle_fitted(prediction, y, chance), self.calibrator.epsilons),
        )

    def releveled(self, kept: Prediction[Intervals], old: Levels) -> Prediction[Intervals]:
        new = self.calibrator.epsilons
        moved = with_levels(kept, new, classifies=False) if kept.levels else kept
        return structs.replace(moved, ticket=intervals.releveled(kept.ticket, old, new))

    def as_served(self, kept: Prediction[Any], published: Prediction[Any] | None = None) -> Prediction[Any]:
        if published:
            return structs.replace(published, category=kept.category, x=kept.x)
        regions = kept.levels if kept.extras else self.calibrator._regions_in(kept.ticket)
        return structs.replace(kept, levels=regions, warming_up=any(r.unbounded for r in regions), ticket=b"")

    def observe_served(
        self, served: Prediction[Any], features: Features | None, y: float, chance: float | None
    ) -> tuple[float, Any, bytes]:
        if self.model is not None and features is not None:
            self.model.learn(features, y, structs.replace(served, memo=b""))
        return (
            y,
            served.category,
            served_row(
                served,
                self.calibrator.epsilons,
                y,
                abs(y - served.point),
                y - served.point,
                self.calibrator._weigh(chance),
            ),
        )

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        super().load(parts, secret)
        self.groups = None if self.groups is None else Groups(self.calibrator)
