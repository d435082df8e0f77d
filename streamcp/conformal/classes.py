"""Matching a label to the classes that a model gives probabilities for, however each side spells them."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from streamcp.conformal.prediction import Prediction

# Each word for the positive one of two classes, with its opposite.
OPPOSITES = {
    "1": "0",
    "true": "false",
    "t": "f",
    "yes": "no",
    "y": "n",
    "positive": "negative",
    "pos": "neg",
}
MINUS_ONE = "-1"  # the negative class where the labels are -1 and 1, and a third class where 0 is one too
_SIDES = dict.fromkeys([*OPPOSITES, "+1"], True) | dict.fromkeys([*OPPOSITES.values(), MINUS_ONE], False)
# A new class can turn up this often in place of one that has yet to be a label. More is a misspelling.
MOST_DOUBTS = 3
MOST_LISTED = 12


class UnknownClass(ValueError):
    """The labels and the probabilities do not name the same classes."""


def spelling(label: Any) -> str:
    return str(label).strip().casefold().removesuffix(".0")


def side_of(label: Any) -> bool | None:
    """
    >>> side_of("Yes"), side_of(0.0), side_of("cat")
    (True, False, None)
    """
    return _SIDES.get(spelling(label))


def plain_match(label: Any, classes: Collection[Any]) -> Any:
    """The one class that the label spells in another way, or None.

    >>> plain_match("Cat", ["cat", "dog"]), plain_match(True, ["0", "1"]), plain_match(3, [0, 1, 2])
    ('cat', '1', None)
    """
    spelt = spelling(label)
    alike = [name for name in classes if spelling(name) == spelt]
    if not alike and len(classes) == 2 and set(map(side_of, classes)) == {False, True}:
        alike = [name for name in classes if side_of(name) == side_of(label)]
    return alike[0] if len(alike) == 1 else None


def may_be_third(label: Any, negative: Any) -> bool:
    return (spelling(label) == MINUS_ONE) != (spelling(negative) == MINUS_ONE)


def listed(classes: Iterable[Any]) -> str:
    names = [f'"{name!s:.40}"' for name in islice(classes, MOST_LISTED + 1)]
    return ", ".join(names[:MOST_LISTED]) + ", …" * (len(names) > MOST_LISTED)


def mismatch(labels: Iterable[Any], classes: Iterable[Any]) -> str:
    return f"the labels ({listed(labels)}) do not match the classes of the probabilities ({listed(classes)})"


class ClassMatcher:
    """Tells a label that is spelt differently, or numbered differently, from a class that is really new.

    A new class must be scored, since it is a miss. But if a model always lists the same classes, and a label
    outside them keeps coming where it expects one that has never been a label, it is that one under another name.
    """

    __slots__ = ("doubts", "minus_one", "offered")

    def __init__(
        self,
        doubts: Iterable[tuple[Any, int]] = (),
        minus_one: bool = False,
        offered: Iterable[Any] | None = (),
    ) -> None:
        self.doubts = dict(doubts)
        self.minus_one = minus_one
        self.offered = None if offered is None else dict.fromkeys(offered)
        """The model's classes. None once it has listed others, as one that gives only its likeliest does."""

    def match(self, prediction: Prediction[Any], label: Any, seen: Collection[Any]) -> Any:
        """The class that the label stands for, given the classes `seen` as labels. Changes nothing."""
        if label not in prediction.classes:
            found = plain_match(label, prediction.classes)
            if found is not None and (self.minus_one or found not in seen or not may_be_third(label, found)):
                return found
        if self.doubts and self.doubts.get(self._displaced(prediction, label, seen), 0) >= MOST_DOUBTS:
            raise UnknownClass(mismatch(sorted({*seen, label}, key=str), self.offered or ()))
        return label

    def note(self, prediction: Prediction[Any], label: Any, matched: Any, seen: Collection[Any]) -> None:
        if self.offered is not None and not all(map(self.offered.__contains__, prediction.classes)):
            # A prediction also has the classes seen as labels, at probability 0.
            chances = zip(prediction.classes, prediction.class_probabilities, strict=True)
            listed = dict.fromkeys(name for name, chance in chances if chance or name not in seen)
            if not listed.keys() <= self.offered.keys():
                self.offered = None if self.offered else listed
        if matched is not label:
            self.minus_one |= may_be_third(label, matched)
        elif (displaced := self._displaced(prediction, label, seen)) is not None:
            self.doubts[displaced] = self.doubts.get(displaced, 0) + 1

    def _displaced(self, prediction: Prediction[Any], label: Any, seen: Collection[Any]) -> Any:
        """For a label that the model does not offer: the class, never yet a label, that it may stand for."""
        if not self.offered or label in self.offered or prediction.point not in self.offered:
            return None
        first = next(iter(self.offered))
        counted_from_one = spelling(first) == "0" and spelling(label) == str(len(self.offered))
        expected = first if counted_from_one and first not in seen else prediction.point
        return None if expected in seen else expected

    def state(self) -> list[Any]:
        return [
            list(self.doubts.items()),
            self.minus_one,
            None if self.offered is None else list(self.offered),
        ]
