"""Fitting sets: what a prediction of classes gets beside them, and what each part learns from a label."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.conformal.fitting.automation import Automation
from streamcp.conformal.fitting.chances import Weight
from streamcp.conformal.fitting.groups import Groups
from streamcp.conformal.fitting.options import Fit
from streamcp.conformal.fitting.probabilities import Probabilities
from streamcp.conformal.prediction import Extras, Prediction
from streamcp.conformal.regions import LabelSet


class ClassFitting:
    __slots__ = ("_automation", "_probabilities", "groups", "seeded")

    def __init__(self, state: Sequence[Any] = ()) -> None:
        groups, seeded, probabilities, automation = state or ([], (), None, None)
        self.groups = msgspec.convert(groups, Groups)
        self.seeded: dict[Any, int] = dict(seeded)  # by Mondrian category: the scores that came from a prior
        self._probabilities = probabilities and Probabilities(*probabilities)
        self._automation = automation and Automation(*automation)

    def state(self) -> list[Any]:
        learnt = (part and part.state() for part in (self._probabilities, self._automation))
        return [self.groups, list(self.seeded.items()), *learnt]

    def extras(
        self,
        fit: Fit,
        classes: tuple[Any, ...],
        chances: tuple[float, ...],
        groups: tuple[str, ...],
        is_borrowed: bool,
    ) -> Extras:
        calibrated, forecasts, marked = None, b"", None
        if fit.probabilities:
            calibrated, forecasts = (
                (self._probabilities or Probabilities()).forecast(classes, chances) if classes else ((), b"")
            )
        if fit.automate is not None:
            marked = bool(
                classes and self._automation and self._automation.is_marked(_confidence(chances, calibrated))
            )
        return Extras(groups, is_borrowed, probabilities=calibrated, forecasts=forecasts, automated=marked)

    def learn(
        self, fit: Fit, prediction: Prediction[LabelSet], extras: Extras, y: Any, weight: Weight, delay: float
    ) -> None:
        classes, chances = prediction.classes, prediction.class_probabilities
        if extras.forecasts and y in classes:
            self._probabilities = self._probabilities or Probabilities()
            self._probabilities.learn(classes, chances, extras.forecasts, y, weight.share, delay)
        if fit.automate is not None and classes:
            self._automation = self._automation or Automation()
            confidence = _confidence(chances, extras.probabilities)
            self._automation.learn(
                fit.automate, confidence, bool(extras.automated), y != prediction.point, weight
            )


def _confidence(chances: tuple[float, ...], calibrated: tuple[float, ...] | None) -> float:
    """The probability of the class that was predicted."""
    return (calibrated or chances)[chances.index(max(chances))]
