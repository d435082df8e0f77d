"""Names for the two sides of a single probability, which a predictor knows as True and False."""

import functools
from typing import Any

from streamcp.conformal import Prediction
from streamcp.conformal.classes import MINUS_ONE, OPPOSITES, side_of, spelling
from streamcp.errors import Unusable
from streamcp.settings import Settings
from streamcp.text import as_text, shown

_POSITIVES = {negative: positive for positive, negative in OPPOSITES.items()}


class TwoClasses:
    """The settings name the classes, or the labels do as they come."""

    __slots__ = ("_named", "negative", "positive")

    def __init__(self, settings: Settings) -> None:
        model = settings.model
        self._named = model.positive is not None
        self.positive = None if model.positive is None else as_text(model.positive)
        self.negative = None if model.negative is None else as_text(model.negative)

    def name(self, side: bool) -> str:
        positive = self.positive or _POSITIVES.get(self.negative or "", "1")
        if side or self.negative:
            return positive if side else str(self.negative)
        # A class that the settings name may be set against any other, whose name only a label can give.
        is_paired = not self._named or positive in ("1", "true")
        return OPPOSITES.get(spelling(positive), "0") if is_paired else f"not {positive}"

    def side(self, label: str) -> bool:
        # Beside 0 and 1, a -1 is a third class, or a mark for "not known".
        is_third = label == MINUS_ONE and MINUS_ONE not in (self.positive, self.negative or MINUS_ONE)
        for side in () if is_third else (True, False):
            if _spells(label, self.name(side)):
                return side
        # Beside the default 1 or true, a stray label must not take the place of 0 or false.
        if self._named and self.negative is None:
            return False
        raise Unusable(
            "unknown_class",
            f'{shown(label)} is neither "{self.name(True)}" nor "{self.name(False)}", and one probability '
            "covers two classes; name them with model.positive and model.negative",
        )

    def is_positive(self, name: str) -> bool:
        return _spells(name, self.name(True))

    def chance(self, prediction: Prediction[Any]) -> float | None:
        """The positive class's probability. None unless the classes are that one and at most one other."""
        classes, chances = prediction.classes, prediction.class_probabilities
        if prediction.extras and prediction.extras.probabilities:
            chances = prediction.extras.probabilities
        if classes == (False, True):
            return chances[1]
        sides = [self.is_positive(name) for name in classes]
        if sides.count(True) > 1 or sides.count(False) > 1:
            return None
        if True in sides:
            return chances[sides.index(True)]
        # A model gives no probability to a class that it has not met.
        return 0.0 if classes and (self._named or side_of(classes[0]) is False) else None

    def decide(self, prediction: Prediction[Any], threshold: float) -> str | None:
        if (chance := self.chance(prediction)) is None:
            return None
        side = chance >= threshold
        spelt = (name for name in prediction.classes if type(name) is str and self.is_positive(name) == side)
        return next(spelt, self.name(side))

    def learn(self, label: str, side: bool) -> None:
        if side:
            self.positive = self.positive or label
        elif self.negative in (None, MINUS_ONE):
            self.negative = label


@functools.lru_cache(maxsize=1024)
def _spells(label: str, name: str) -> bool:
    return label == name or spelling(label) == spelling(name) or side_of(label) is side_of(name) is not None
