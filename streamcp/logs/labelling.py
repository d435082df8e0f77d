"""Which of a replay's predictions got labels, over all keys together."""

from collections import Counter
from random import Random

import numpy as np

from streamcp.engine.gaps.selection import Traits, selection_effect

MOST_SAMPLED = 8000
MOST_CLASSES = 1000


class Labelling:
    def __init__(self) -> None:
        self.classes: Counter[str] = Counter()
        self.predictions = 0
        self.next_pick = 0
        """The number, among all predictions, of the next one for `pick`."""
        self.sample: dict[tuple[str | None, int], tuple[Traits, bool]] = {}
        self._stride = 1
        self._random = Random(0)

    def pick(self, key: str | None, seq: int, traits: Traits, labelled: bool) -> None:
        self.sample[key, seq] = traits, labelled
        if len(self.sample) > MOST_SAMPLED:
            self.sample = {at: seen for at, seen in self.sample.items() if self._random.random() < 0.5}
            self._stride *= 2
        # Uneven steps, since a stream's own periods would line up with even ones.
        self.next_pick += self._random.randint(1, 2 * self._stride - 1)

    def count_class(self, name: str) -> None:
        if len(self.classes) < MOST_CLASSES or name in self.classes:
            self.classes[name] += 1

    def selection(self, latest_labelled: dict[str | None, int]) -> float:
        """How far the labelled predictions are from all. Those after a key's latest label may yet get theirs."""
        sides: tuple[list[Traits], list[Traits]] = ([], [])
        for (key, seq), (traits, labelled) in self.sample.items():
            if seq <= latest_labelled.get(key, seq):
                sides[labelled].append(traits)
        unlabelled, labelled_ones = (np.array(side, float).reshape(-1, 2) for side in sides)
        return selection_effect(labelled_ones, unlabelled, len(unlabelled) / max(1, sum(map(len, sides))))
