"""How each version of a served model has fared, and each challenger."""

from collections import defaultdict
from typing import Any

import numpy as np

from streamcp.conformal.score_row import CHANCE
from streamcp.engine.results import Results
from streamcp.summary.coverage import Coverage, CoverageTotals


class VersionTotals:
    """Of the latest `most` to have had a first label."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._totals: dict[tuple[str, tuple[float, ...]], CoverageTotals] = {}

    def add(self, results: Results) -> None:
        rows = defaultdict(list)
        for row, name in enumerate(results.versions):
            if name is not None:
                rows[name, results.epsilons].append(row)
        for (name, levels), own in rows.items():
            totals = self._totals.get((name, levels)) or self._totals.setdefault(
                (name, levels), CoverageTotals(levels, False)
            )
            totals.add_part([name] * len(own), results.scores()[own])
            if len(self._totals) > self._most:
                del self._totals[next(iter(self._totals))]

    def by_name(self) -> list[tuple[str, Coverage]]:
        return [(name, totals.total()) for (name, _), totals in self._totals.items()]


class ChallengerTotals:
    def __init__(self, epsilons: tuple[float, ...]) -> None:
        self._coverage = CoverageTotals(epsilons, by_key=True)
        self._losses: dict[str, list[float]] = defaultdict(
            lambda: [0.0, 0.0, 0.0]
        )  # events, the champion's, its own
        self._calls: dict[str, dict[str | None, str]] = defaultdict(
            dict
        )  # by key: the kind of its open incident

    def add(self, results: Results) -> None:
        if shadowed := results.shadowed:
            scores = np.frombuffer(b"".join([own.score_row for own in shadowed])).reshape(len(shadowed), -1)
            self._coverage.add_part([own.name for own in shadowed], scores)
            for own, chance in zip(shadowed, scores[:, CHANCE].tolist(), strict=True):
                for at, value in enumerate((1.0, own.champion_loss, own.loss)):
                    self._losses[own.name][at] += value / (chance or 1.0)
        for alert in results.alerts:
            if alert.challenger and alert.status == "firing":
                self._calls[alert.challenger][alert.key] = alert.kind.removeprefix("challenger_")
            elif alert.challenger:
                self._calls[alert.challenger].pop(alert.key, None)

    def figures(self, task: str, ends: int) -> list[dict[str, Any]]:
        return [
            self._figures(name or "", tally.scored, tally.figures(task, ends))
            for name, tally in self._coverage.by_key()
        ]

    def _figures(self, name: str, scored: int, levels: list[dict[str, Any]]) -> dict[str, Any]:
        (events, champion, own), calls = self._losses[name], list(self._calls[name].values())
        return {
            "challenger": name,
            "verdict": "mixed" if len(set(calls)) > 1 else calls[0] if calls else "undecided",
            "keys_better": calls.count("better"),
            "keys_worse": calls.count("worse"),
            "mean_loss": own / events,
            "champion_loss": champion / events,
            "difference": own / champion - 1 if champion else None,
            "scored": scored,
            "levels": levels,
        }
