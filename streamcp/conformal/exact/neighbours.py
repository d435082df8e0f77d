"""Classification by the ratio of distances to the nearest neighbours."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from streamcp.conformal import checks
from streamcp.conformal.compiled import Array, grown, pack, unpack
from streamcp.conformal.exact.classifier import ExactClassifier, Rank
from streamcp.conformal.exact.neighbour_tables import admit, distances_to, rank_candidates


class NearestNeighbourClassifier(ExactClassifier):
    """An example is strange if it is far from its own label and near another (Shafer and Vovk 2008, 4.3).

    The score is the sum of the k least distances to the same label, over that to other labels. A missing
    neighbour is infinitely far; 0/0 is 0, and ∞/∞ is ∞. If the examples are exchangeable, each set misses
    with probability at most ε, and exactly ε with smoothing. An event costs O(n·d), on average once the
    window is full, and O(n) for each class.

    Parameters
    ----------
    k
        How many neighbours count on each side.
    mondrian
        With "label", the error rate holds within each label.
    classes
        Labels that are candidates before they are seen. Any other may be missed when it first comes.
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> classifier = NearestNeighbourClassifier(epsilon=0.2, smoothed=False)
    >>> for size, label in ((1, "cat"), (2, "cat"), (8, "dog"), (10, "dog")):
    ...     classifier.learn_one({"size": size}, label)
    >>> prediction = classifier.predict_region({"size": 9})
    >>> prediction.region.labels, prediction.p_values
    (('dog',), {'cat': 0.2, 'dog': 0.8})
    """

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        k: int = 1,
        mondrian: Literal["label"] | None = None,
        classes: Iterable[Any] = (),
        window: int = 10_000,
        smoothed: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(
            epsilon, mondrian=mondrian, classes=classes, window=window, smoothed=smoothed, seed=seed
        )
        if not isinstance(k, int) or k < 1:
            raise ValueError(f"k must be a whole number of neighbours, at least 1; got {k!r}")
        self.k = k
        self._near: Array = np.zeros((0, 2, k))
        self._links: Array = np.zeros((0, 2, k), np.int32)
        self._measured: tuple[bytes, Array] | None = None

    def _distances(self, vector: Array) -> Array:
        """Kept until the next example is learnt, so that predicting and observing measure once."""
        if self._measured is None or self._measured[0] != vector.tobytes():
            self._measured = vector.tobytes(), distances_to(self._points, self._count, vector)
        return self._measured[1]

    def _compare(self, vector: Array, in_category: Array) -> list[Rank]:
        own, greater, equal, peers = rank_candidates(
            self._near,
            self._labels,
            self._distances(vector),
            in_category,
            len(self._classes) + 1,
            self._by_label,
        )
        return list(zip(own.tolist(), greater.tolist(), equal.tolist(), peers.tolist(), strict=True))

    def _stored(self, slot: int, vector: Array) -> None:
        if len(self._near) < len(self._labels):
            shape = (len(self._labels), 2, self.k)
            self._near, self._links = grown(self._near, *shape), grown(self._links, *shape)
        distances = self._distances(vector)
        if len(distances) < self._count:  # measured before this example had a slot
            distances = np.append(distances, 0.0)
        admit(self._near, self._links, self._points, self._labels, slot, distances)
        self._measured = None

    def _options(self) -> list[Any]:
        return [self.k]

    def _examples_state(self) -> Any:
        return [super()._examples_state(), pack(self._near[: self._count]), pack(self._links[: self._count])]

    def _restore_examples(self, state: Any) -> None:
        examples, near, links = state
        super()._restore_examples(examples)
        self._near, self._links, self._measured = unpack(near, "f8"), unpack(links, "i4"), None
