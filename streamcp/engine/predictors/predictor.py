"""What a key asks of whatever makes its regions, and the table that picks one from the settings.

A new way to make regions is a file with one class of this shape, and a row in `PREDICTORS`.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol

from streamcp.conformal import Prediction
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.levels import Levels
from streamcp.engine.events import PredictionEvent
from streamcp.engine.predictors.anomalies import Flagger
from streamcp.engine.predictors.exact import ExactAdapter
from streamcp.engine.predictors.intervals import Groups, IntervalPredictor
from streamcp.engine.predictors.sets import SetPredictor
from streamcp.features import Features
from streamcp.settings import Settings

Scored = tuple[Any, Any, bytes]
"""An outcome's label, its Mondrian category, and its score row unless the tape's loop is to make that."""


class Predictor(Protocol):
    """One key's model and calibration. A method that raises `Unusable` has changed nothing."""

    groups: Groups | None
    """The calibration, if the tape's loop is to make its regions and events. `predict` then gives only the point."""

    def predict(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given | None
    ) -> Prediction[Any]:
        """Changes nothing. `supplied` is what a model served elsewhere put in the record.

        `given` is the rest of what it says, if the settings fit regions to a decision.
        """

    def event(
        self, prediction: Prediction[Any], id: str, key: str | None, time: datetime | None
    ) -> PredictionEvent:
        """The prediction as users see it."""

    def takes_na(self, prediction: Prediction[Any]) -> bool | None:
        """Whether the label NA is a class. None until there is another class to tell by."""

    def observe(
        self, prediction: Prediction[Any], features: Features, y: Any, chance: float | None
    ) -> Scored:
        """Score what was issued, however long ago, and learn from its label."""

    def retune(self, settings: Settings) -> None:
        """Take the settings that may change while state is kept."""

    def relevel(self, epsilons: Levels) -> None:
        """Go on at these levels, with all that is still valid."""

    def releveled(self, kept: Prediction[Any], old: Levels) -> Prediction[Any]:
        """One that was issued at the old levels, for `observe` to take now."""

    def as_served(self, kept: Prediction[Any], published: Prediction[Any] | None = None) -> Prediction[Any]:
        """For `observe_served`: with its own regions, or else with those that were published in its place."""

    def observe_served(
        self, served: Prediction[Any], features: Features | None, y: Any, chance: float | None
    ) -> Scored:
        """Score regions that this calibration did not make. Only the model learns, and only if it has features."""

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        """Its state, by part name. `secret` signs a pickled model."""

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        """Take its own parts out of `parts`."""


class Rehearser(Predictor, Protocol):
    """One that can also work apart from a key's tape: as a rival, as a challenger, or in a `kafka.Reader`."""

    calibrator: Any

    def rehearse(
        self, features: Features, supplied: Any, category: str | None, seq: int, given: Given
    ) -> Prediction[Any]:
        """As `predict`, but always with its regions."""

    def review(self, rehearsal: Prediction[Any], features: Features, y: Any, chance: float | None) -> bytes:
        """As `observe`, but always gives the score row."""

    def is_sound(self, answered: Prediction[Any]) -> bool:
        """Whether kernels can take a rehearsal that has come from another process."""

    def adopted(self, answered: Prediction[Any]) -> Prediction[Any]:
        """Such a one, in the form that `predict` gives."""


# Which settings each serves, and what makes it from them and a seed. The first that fits is taken.
PREDICTORS: list[tuple[Callable[[Settings], bool], Callable[[Settings, int], Predictor]]] = [
    (lambda settings: settings.flags_anomalies, Flagger),  # type: ignore[list-item]  # it is never given a label
    (lambda settings: settings.exact, ExactAdapter),
    (lambda settings: settings.classifies, SetPredictor),
    (lambda settings: True, IntervalPredictor),
]


def new_predictor(settings: Settings, seed: int) -> Predictor:
    return next(make for fits, make in PREDICTORS if fits(settings))(settings, seed)
