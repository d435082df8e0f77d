"""What a key asks of whatever makes its regions, and the table that picks one from the settings.

A new way to make regions is a file with one class of this shape, and a row in `PREDICTORS`.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol

from streamcp.conformal import Outcome, Prediction
from streamcp.engine.events import IntervalEvent, SetEvent
from streamcp.engine.predictors.calibrated import CalibratedPredictor
from streamcp.engine.predictors.exact import ExactAdapter
from streamcp.settings import Settings
from streamcp.settings.sections import Limits


class Predictor(Protocol):
    """One key's model and calibration. A method that raises `Unusable` has changed nothing."""

    def predict(self, x: dict[str, Any], supplied: Any, category: str | None, seq: int) -> Prediction[Any]:
        """Changes nothing. `supplied` is what a model served elsewhere put in the record."""

    def event(
        self, prediction: Prediction[Any], id: str, key: str | None, time: datetime | None
    ) -> IntervalEvent | SetEvent:
        """The prediction as users see it."""

    def takes_na(self, prediction: Prediction[Any]) -> bool | None:
        """Whether the label NA is a class. None until there is another class to tell by."""

    def observe(self, prediction: Prediction[Any], y: Any, limits: Limits) -> Outcome:
        """Score what was issued, however long ago, and learn from its label."""

    def retune(self, settings: Settings) -> None:
        """Take the settings that may change while state is kept."""

    def reset_model(self, settings: Settings) -> None: ...

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        """Its state, by part name. `secret` signs a pickled model."""

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        """Take its own parts out of `parts`."""


# Which settings each serves, and what makes it from them and a seed. The first that fits is taken.
PREDICTORS: list[tuple[Callable[[Settings], bool], Callable[[Settings, int], Predictor]]] = [
    (lambda settings: settings.exact, ExactAdapter),
    (lambda settings: True, CalibratedPredictor),
]


def new_predictor(settings: Settings, seed: int) -> Predictor:
    return next(make for fits, make in PREDICTORS if fits(settings))(settings, seed)
