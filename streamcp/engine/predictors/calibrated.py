"""What the predictors share that put a calibrator around a model, be that ours, the user's, or served elsewhere."""

import functools
from typing import Any

from streamcp.conformal import Outcome, Prediction
from streamcp.conformal.fitting.chances import WHOLE, Weight
from streamcp.conformal.fitting.options import Fit, checked_fit
from streamcp.conformal.levels import Levels, with_levels
from streamcp.conformal.score_row import ERROR, row_of
from streamcp.engine.models.model import Model, new_model
from streamcp.engine.state.snapshot import FITTING
from streamcp.settings import Settings


def calibrator_options(settings: Settings, seed: int) -> dict[str, Any]:
    conformal = settings.conformal
    return {
        "epsilon": conformal.levels,
        "calibration": conformal.calibration,
        "window": conformal.window,
        "smoothed": conformal.smoothed,
        "seed": seed,
    }


@functools.lru_cache(maxsize=16)
def _checked_fit(calibration: str, *options: Any) -> Fit:
    return checked_fit(calibration, **dict(zip(Fit.__struct_fields__, options, strict=True)))


def served_row(
    served: Prediction[Any],
    epsilons: Levels,
    y: Any,
    score: float,
    residual: float | None,
    weight: Weight = WHOLE,
) -> bytes:
    """The score row of regions that have no ticket."""
    served = with_levels(served, epsilons, classifies=residual is None)
    missed = tuple([region.epsilon for region in served.levels if y not in region])
    outcome = Outcome(
        served.seq,
        y,
        score,
        None,
        missed,
        served.warming_up,
        residual=residual,
        prediction=served,
        chance=weight.chance,
        skipped=not weight.is_sampled,
    )
    return row_of(outcome, epsilons)


def loss_of(prediction: Prediction[Any], y: Any, row: bytes) -> float:
    """Of a point prediction. `row` is its score row, which only one of numbers may lack."""
    return memoryview(row).cast("d")[ERROR] if row else float(abs(y - prediction.point))


class Calibrated:
    __slots__ = ("calibrator", "model")
    calibrator: Any

    def __init__(self, settings: Settings) -> None:
        self.model: Model | None = None if settings.is_served else new_model(settings)

    def retune(self, settings: Settings) -> None:
        conformal = settings.conformal
        self.calibrator._refit(
            _checked_fit(conformal.calibration, *(getattr(conformal, name) for name in Fit.__struct_fields__))
        )
        if self.model:
            self.model.most_categories = settings.limits.categories

    def hand_down(self, fresh: "Calibrated") -> bool:
        """Give a rival what it cannot learn for itself. False if it is no rival, as the factory gave the same model."""
        return getattr(fresh.model, "inner", fresh) is not getattr(self.model, "inner", self)

    def relevel(self, epsilons: Levels) -> None:
        self.calibrator._relevel(epsilons)

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        own = {"calibrator": self.calibrator._state()}
        if fitting := self.calibrator._fitting_state():
            own[FITTING] = fitting
        return own | (self.model.parts(secret) if self.model else {})

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if "calibrator" in parts:
            self.calibrator._restore(parts.pop("calibrator"))
        if FITTING in parts:
            self.calibrator._restore_fitting(parts.pop(FITTING))
        if self.model:
            self.model.load(parts, secret)
