"""How regions have fared of late, over all keys and in each, in sums that fade."""

import math
from collections.abc import Callable, Iterable
from heapq import nlargest

import numpy as np
from msgspec import Struct

from streamcp.conformal import score_row
from streamcp.conformal.compiled import Array, grown
from streamcp.engine.results import Results
from streamcp.summary.coverage import KeyNumbers

MEMORY, KEY_MEMORY = 1000, 300  # labels
WORST_KEYS = 10


class RecentLevel(Struct, array_like=True):
    epsilon: float
    labels: float = 0.0
    misses: float = 0.0
    bounded: float = 0.0
    size: float = 0.0


class RecentKey(Struct, array_like=True):
    """At the largest ε."""

    key: str | None
    labels: float
    misses: float
    excess: float
    """Of misses, in standard deviations."""

    @property
    def error_rate(self) -> float:
        return self.misses / self.labels


def worst_of(keys: Iterable[RecentKey]) -> list[RecentKey]:
    return nlargest(WORST_KEYS, keys, key=lambda own: own.excess)


class Lately:
    def __init__(self, levels: Iterable[RecentLevel], keys: Iterable[RecentKey]) -> None:
        self._levels = {
            own.epsilon: np.array([own.labels, own.misses, own.bounded, own.size]) for own in levels
        }
        self._keys, known = KeyNumbers(by_key=True), list(keys)
        self._keys.of([own.key for own in known])
        self._sums = np.array([(own.labels, own.misses) for own in known]).reshape(-1, 2)

    def add(self, results: Results) -> None:
        if not (fair := results.sampled()).outcomes:
            return
        scores, before, self._levels = fair.scores(), self._levels, {}
        fading = (1 - 1 / MEMORY) ** np.arange(len(scores), -1, -1)
        for at, epsilon in enumerate(results.epsilons):
            size = scores[:, score_row.HEAD + score_row.PER_LEVEL * at + score_row.SIZE]
            warm, bounded = ~np.isnan(size), np.isfinite(size)
            missed = warm & (scores[:, score_row.MISSED].astype(np.int64) >> at & 1 > 0)
            columns = np.array([warm, missed, bounded, np.where(bounded, size, 0.0)])
            self._levels[epsilon] = fading[0] * before.get(epsilon, 0.0) + columns @ fading[1:]
            if epsilon == max(results.epsilons):
                self._add_keys(fair, columns[:2])

    def _add_keys(self, results: Results, columns: Array) -> None:
        keys, rows = np.unique(self._keys.of(results.outcome_keys), return_inverse=True)
        if len(self._keys) > len(self._sums):
            self._sums = grown(self._sums, 2 * len(self._keys), 2)
        added = np.column_stack([np.bincount(rows, column) for column in columns])
        kept = np.exp(-added[:, :1] / KEY_MEMORY)
        self._sums[keys] = kept * self._sums[keys] + KEY_MEMORY * (1 - kept) * added / np.maximum(
            added[:, :1], 1
        )

    def levels(self) -> list[RecentLevel]:
        return [RecentLevel(epsilon, *sums.tolist()) for epsilon, sums in self._levels.items()]

    def worst(self, exists: Callable[[str | None], bool]) -> list[RecentKey]:
        """Also forgets the keys that have gone."""
        live = {key: number for key, number in self._keys.items() if exists(key)}
        self._keys, self._sums = KeyNumbers(by_key=True), self._sums[list(live.values())]
        self._keys.of(list(live))
        epsilon = max(self._levels, default=0.5)
        return worst_of(
            RecentKey(
                key, labels, misses, (misses - epsilon * labels) / math.sqrt(labels * epsilon * (1 - epsilon))
            )
            for key, (labels, misses) in zip(live, self._sums.tolist(), strict=True)
            if labels > 0
        )
