"""On-line compression models (Shafer and Vovk 2008, section 5)."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

import numpy as np

from streamcp.conformal.exact.ties import count_against

Example = tuple[dict[Any, Any], Any]
Measure = Callable[[list[Example], Example], float]
"""A(bag, example): how strange an example is among the others. It must ignore the order of the bag."""


@runtime_checkable
class CompressionModel(Protocol):
    """A summary of the examples, and a backward law for the last example given the summary.

    If the data follow the model, the smoothed p-values of successive examples are independent and uniform.

    Examples
    --------
    >>> isinstance(Exchangeability(lambda bag, example: example[1]), CompressionModel)
    True
    """

    def add(self, example: Example, category: Any) -> None:
        """Update the summary."""

    def drop_oldest(self) -> None:
        """Take the oldest example out of the summary."""

    def rank(self, example: Example, category: Any, tie_share: float) -> tuple[float, float]:
        """The example's score, and the chance of a greater one plus `tie_share` of that of an equal one."""


class Exchangeability:
    """The summary is the bag of examples, and each of them is as likely as any other to have come last.

    Parameters
    ----------
    measure
        `A(bag, example)`: how strange an example is among the others, whatever their order.

    Examples
    --------
    >>> model = Exchangeability(lambda bag, example: example[1])
    >>> for y in (1, 2, 3):
    ...     model.add(({}, y), None)
    >>> model.rank(({}, 2), None, tie_share=0.5)
    (2.0, 0.5)
    """

    def __init__(self, measure: Measure) -> None:
        self.measure = measure
        self._history: deque[tuple[Example, Any]] = deque()

    def add(self, example: Example, category: Any) -> None:
        self._history.append((example, category))

    def drop_oldest(self) -> None:
        self._history.popleft()

    def rank(self, example: Example, category: Any, tie_share: float) -> tuple[float, float]:
        history = [*self._history, (example, category)]
        bag = [member for member, _ in history]
        group = self._group(example, category)
        scores = [
            float(self.measure(bag[:at] + bag[at + 1 :], member))
            for at, (member, its_category) in enumerate(history)
            if self._group(member, its_category) == group
        ]
        if any(map(math.isnan, scores)):
            raise ValueError("the nonconformity measure returned NaN")
        # The numbers behind a user's scores are unknown, so the largest score stands in for their size.
        scale = max((abs(score) for score in scores if math.isfinite(score)), default=0.0)
        greater, equal = count_against(np.array(scores), scores[-1], scale)
        return scores[-1], (greater + tie_share * equal) / len(scores)

    def _group(self, example: Example, category: Any) -> Any:
        """Examples of one group could have come in each other's place."""
        return None


class WithinCategory(Exchangeability):
    """Exchangeability within each category and, if `by_label`, within each label (a Mondrian model).

    The error rate holds in each group, however the groups' frequencies drift. Scores use all the examples.

    Parameters
    ----------
    measure
        As for `Exchangeability`.
    by_label
        Whether each label within a category is a group of its own.

    Examples
    --------
    >>> model = WithinCategory(lambda bag, example: example[0]["size"])
    >>> for size, label in ((1, "cat"), (8, "dog"), (9, "dog")):
    ...     model.add(({"size": size}, label), None)
    >>> model.rank(({"size": 2}, "cat"), None, tie_share=1.0)
    (2.0, 0.5)
    """

    def __init__(self, measure: Measure, by_label: bool = True) -> None:
        super().__init__(measure)
        self.by_label = by_label

    def _group(self, example: Example, category: Any) -> Any:
        return (category, example[1]) if self.by_label else category
