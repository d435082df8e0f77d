"""Running totals of how regions fared. They take constant memory."""

from typing import Any

import numpy as np
from msgspec import Struct

from streamcp.conformal import Outcome
from streamcp.conformal.compiled import Array
from streamcp.engine.columns import Columns


class Level(Struct, gc=False):
    """Totals at one ε. Sizes and scores are over bounded regions."""

    epsilon: float
    misses: int = 0
    unbounded: int = 0
    size: float = 0.0
    distance: float = 0.0
    """From each missed label to its region, summed."""


class Tally:
    __slots__ = ("labelled", "levels", "predictions", "scored")

    def __init__(self, epsilons: tuple[float, ...]) -> None:
        self.predictions = self.labelled = self.scored = 0
        self.levels = [Level(epsilon) for epsilon in epsilons]

    def add(self, outcome: Outcome, classifies: bool) -> None:
        self.labelled += 1
        if outcome.warming_up or outcome.prediction is None:
            return
        self.scored += 1
        for level, region in zip(self.levels, outcome.prediction.levels, strict=True):
            if region.unbounded:
                level.unbounded += 1
            elif classifies:
                level.size += len(region.labels)
            else:
                for lower, upper in region.intervals:
                    level.size += upper - lower
            if level.epsilon in outcome.missed:
                level.misses += 1
                if not classifies and not region.unbounded:
                    # An empty region counts as its point prediction.
                    ends = [end for ends in region.intervals for end in ends] or [outcome.prediction.point]
                    level.distance += min(abs(outcome.y - end) for end in ends)

    def add_columns(self, columns: Columns, rows: Array) -> None:
        scored = rows[~columns.warming_up[rows]]
        self.predictions += len(rows)
        self.labelled += len(rows)
        self.scored += len(scored)
        y, by_level = (
            columns.labels[scored],
            (c[scored].T for c in (columns.lower, columns.upper, columns.missed)),
        )
        for level, lower, upper, missed in zip(self.levels, *by_level, strict=True):
            level.misses += int(missed.sum())
            distances = np.minimum(np.abs(y - lower), np.abs(y - upper))[missed]
            # Summed in order, so that the last digits are those of `add`.
            level.size = float(np.cumsum(np.append(level.size, upper - lower))[-1])
            level.distance = float(np.cumsum(np.append(level.distance, distances))[-1])

    def absorb(self, other: "Tally") -> None:
        self.predictions += other.predictions
        self.labelled += other.labelled
        self.scored += other.scored
        for level, more in zip(self.levels, other.levels, strict=True):
            level.misses += more.misses
            level.unbounded += more.unbounded
            level.size += more.size
            level.distance += more.distance

    def figures(self, classifies: bool) -> list[dict[str, Any]]:
        """The `levels` of summary.json."""
        rows = []
        for level in self.levels:
            bounded = self.scored - level.unbounded
            row = {
                "epsilon": level.epsilon,
                "error_rate": _mean(level.misses, self.scored),
                "mean_size": _mean(level.size, bounded),
            }
            if not classifies:
                row["interval_score"] = _mean(level.size + 2 / level.epsilon * level.distance, bounded)
            rows.append(row | {"unbounded": level.unbounded})
        return rows


def _mean(total: float, count: int) -> float | None:
    return total / count if count else None
