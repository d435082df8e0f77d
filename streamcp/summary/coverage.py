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
    scored: int = 0
    """Each level counts from when it has warmed up."""
    misses: int = 0
    unbounded: int = 0
    size: float = 0.0
    distance: float = 0.0
    """From each missed label to its region, summed."""


class CoverageTotals:
    __slots__ = ("labelled", "levels", "predictions", "scored")

    def __init__(self, epsilons: tuple[float, ...]) -> None:
        self.predictions = self.labelled = self.scored = 0
        self.levels = [Level(epsilon) for epsilon in epsilons]

    def add(self, outcome: Outcome, classifies: bool) -> None:
        self.labelled += 1
        regions = outcome.warm_regions
        if outcome.prediction is None or (outcome.warming_up and not any(regions)):
            return
        self.scored += 1
        for level, region in zip(self.levels, regions, strict=True):
            if region is None:
                continue
            level.scored += 1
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
        warm = np.isfinite(columns.upper[rows])
        self.predictions += len(rows)
        self.labelled += len(rows)
        self.scored += int(warm.any(axis=1).sum())
        for at, level in enumerate(self.levels):
            scored = rows[warm[:, at]]
            y, lower, upper = columns.labels[scored], columns.lower[scored, at], columns.upper[scored, at]
            missed = columns.missed[scored, at]
            level.scored += len(scored)
            level.misses += int(missed.sum())
            distances = np.minimum(np.abs(y - lower), np.abs(y - upper))[missed]
            # Summed in order, so that the last digits are those of `add`.
            level.size = float(np.cumsum(np.append(level.size, upper - lower))[-1])
            level.distance = float(np.cumsum(np.append(level.distance, distances))[-1])

    def absorb(self, other: "CoverageTotals") -> None:
        self.predictions += other.predictions
        self.labelled += other.labelled
        self.scored += other.scored
        for level, more in zip(self.levels, other.levels, strict=True):
            level.scored += more.scored
            level.misses += more.misses
            level.unbounded += more.unbounded
            level.size += more.size
            level.distance += more.distance

    def figures(self, classifies: bool) -> list[dict[str, Any]]:
        """The `levels` of summary.json."""
        rows = []
        for level in self.levels:
            bounded = level.scored - level.unbounded
            row = {
                "epsilon": level.epsilon,
                "error_rate": _mean(level.misses, level.scored),
                "mean_size": _mean(level.size, bounded),
            }
            if not classifies:
                row["interval_score"] = _mean(level.size + 2 / level.epsilon * level.distance, bounded)
            rows.append(row | {"unbounded": level.unbounded, "scored": level.scored})
        return rows


def _mean(total: float, count: int) -> float | None:
    return total / count if count else None
