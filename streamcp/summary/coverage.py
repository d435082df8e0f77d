"""Running totals of how regions fared, in a row of sums for each key.

One kernel adds score rows to them in order, so that the last digits of a total do not depend on batches. A
level counts from when it has warmed up. Its sizes and distances are over bounded regions. A label that was picked by
chance counts for all the events that it stands for, except in `WARM` and `UNBOUNDED`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from streamcp.conformal import score_row
from streamcp.conformal.compiled import Array, grown, kernel
from streamcp.engine.events import AnomalyEvent
from streamcp.engine.results import Results

PREDICTIONS, LABELLED, SCORED, FIRST_LEVEL = range(4)
WARM, UNBOUNDED, EVENTS, SQUARES, MISSES, BOUNDED, SIZE, DISTANCE, LEEWAY, PER_LEVEL = range(10)


@kernel
def _add(sums: Array, keys: Array, scores: Array, epsilons: Array) -> None:
    for outcome, key in enumerate(keys):
        row, is_scored = scores[outcome], False
        weight = 1.0 / (row[score_row.CHANCE] or 1.0)
        for level in range(int(row[score_row.LEVELS])):
            own, at = (
                sums[key, FIRST_LEVEL + PER_LEVEL * level :],
                score_row.HEAD + score_row.PER_LEVEL * level,
            )
            size = row[at + score_row.SIZE]
            if not math.isnan(size):
                is_scored = True
                own[WARM] += 1
                own[UNBOUNDED] += size == math.inf
                own[EVENTS] += weight
                own[SQUARES] += weight**2
                own[MISSES] += weight * (int(row[score_row.MISSED]) >> level & 1)
                own[BOUNDED] += weight * (size < math.inf)
                own[SIZE] += weight * size if size < math.inf else 0.0
                own[DISTANCE] += weight * row[at + score_row.DISTANCE]
                own[LEEWAY] += (
                    weight * (row[score_row.PROMISED] - epsilons[level]) if row[score_row.PROMISED] else 0.0
                )
        sums[key, LABELLED] += 1
        sums[key, SCORED] += is_scored


class KeyNumbers(dict[str | None, int]):
    """Numbers keys from 0, as they are first looked up."""

    def __init__(self, by_key: bool) -> None:
        self._by_key = by_key

    def __missing__(self, key: str | None) -> int:
        return self.setdefault(key, len(self))

    def of(self, keys: Sequence[str | None]) -> Array:
        if not self._by_key:
            return np.full(len(keys), self[None] if keys else 0)
        return np.fromiter(map(self.__getitem__, keys), np.int64, len(keys))


class CoverageTotals:
    def __init__(self, epsilons: tuple[float, ...], by_key: bool) -> None:
        self._epsilons = epsilons
        self._keys = KeyNumbers(by_key)
        self._sums = np.zeros((1, FIRST_LEVEL + PER_LEVEL * len(epsilons)))

    def add(self, results: Results) -> None:
        predicted, labelled = self._keys.of(results.prediction_keys), self._keys.of(results.outcome_keys)
        self._make_room()
        np.add.at(self._sums[:, PREDICTIONS], predicted, 1.0)
        if results.outcomes:
            _add(self._sums, labelled, results.scores(), np.array(self._epsilons))
        elif results.predictions and type(results.predictions[0]) is AnomalyEvent:
            self._add_flags(results.predictions, predicted)

    def add_part(self, names: Sequence[str], scores: Array) -> None:
        """Score rows, each under a name in the place of a key."""
        numbers = self._keys.of(names)
        self._make_room()
        _add(self._sums, numbers, scores, np.array(self._epsilons))

    def _make_room(self) -> None:
        if len(self._keys) > len(self._sums):
            self._sums = grown(self._sums, 2 * len(self._keys), self._sums.shape[1])

    def _add_flags(self, events: list[Any], keys: Array) -> None:
        """Anomalies have no labels, and a flag counts as a miss."""
        is_warm = [not event.warming_up for event in events]
        for column in (SCORED, FIRST_LEVEL + WARM, FIRST_LEVEL + EVENTS, FIRST_LEVEL + SQUARES):
            np.add.at(self._sums[:, column], keys, is_warm)
        np.add.at(self._sums[:, FIRST_LEVEL + MISSES], keys, [event.flagged for event in events])

    def total(self) -> "Coverage":
        in_order = self._sums[[self._keys[key] for key in self._sorted_keys()] or [0]]
        return Coverage(self._epsilons, np.cumsum(in_order, axis=0)[-1].tolist())

    def by_key(self) -> list[tuple[str | None, "Coverage"]]:
        return [
            (key, Coverage(self._epsilons, self._sums[self._keys[key]].tolist()))
            for key in self._sorted_keys()
        ]

    def _sorted_keys(self) -> list[str | None]:
        return sorted(self._keys, key=lambda key: key or "")


class Level(Struct, gc=False):
    epsilon: float
    scored: int
    unbounded: int
    events: float
    squares: float
    misses: float
    bounded: float
    size: float
    distance: float
    """From each missed label to its region, summed."""
    leeway: float
    """The misses that classes with error rates of their own may have beyond ε."""


class Coverage:
    """One row of sums."""

    __slots__ = ("labelled", "levels", "predictions", "scored")

    def __init__(self, epsilons: tuple[float, ...], sums: list[float]) -> None:
        self.predictions, self.labelled, self.scored = map(int, sums[:FIRST_LEVEL])
        self.levels = [
            Level(epsilon, *map(int, sums[at : at + EVENTS]), *sums[at + EVENTS : at + PER_LEVEL])
            for epsilon, at in zip(epsilons, range(FIRST_LEVEL, len(sums), PER_LEVEL), strict=True)
        ]

    def figures(self, task: str, ends: int = 2) -> list[dict[str, Any]]:
        """The `levels` of summary.json, for regions with so many ends."""
        rows = []
        for level in self.levels:
            bounded = level.bounded
            row = {
                "epsilon": level.epsilon,
                "error_rate": _mean(level.misses, level.events),
                "mean_size": None if task == "anomaly" else _mean(level.size, bounded),
            }
            if task == "regression":
                row["interval_score"] = _mean(level.size + ends / level.epsilon * level.distance, bounded)
            if level.leeway:
                row["promised"] = level.epsilon + level.leeway / level.events
            if level.events != level.scored:
                row["effective_scored"] = level.events**2 / level.squares
            rows.append(row | {"unbounded": level.unbounded, "scored": level.scored})
        return rows


def _mean(total: float, count: float) -> float | None:
    return total / count if count else None
