"""How the options that fit regions to a decision have fared: groups, classes, distributions, priors and automation."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from streamcp.conformal import score_row
from streamcp.engine.results import Results
from streamcp.settings import Settings
from streamcp.summary.coverage import CoverageTotals
from streamcp.summary.point import is_right

MOST_GROUPS = 10_000  # over all keys


class AutomationTotals:
    """Each label counts for all the events that it stands for."""

    def __init__(self) -> None:
        self.marked = self.labelled = 0
        self.events = self.squares = self.errors = 0.0

    def add(self, results: Results) -> None:
        self.marked += sum(getattr(event, "automated", None) is True for event in results.predictions)
        errors = results.scores()[:, score_row.ERROR].tolist() if results.outcomes else ()
        for prediction, event, error in zip(results.settled, results.outcomes, errors, strict=True):
            if prediction and prediction.automated:
                weight = 1 / (event.chance or 1.0)
                self.labelled += 1
                self.events += weight
                self.squares += weight**2
                self.errors += weight * (not is_right(prediction, event.y, error))


class FittedTotals:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups, self._classes = (
            CoverageTotals(settings.conformal.levels, by_key=True) for _ in range(2)
        )
        self._named: set[str] = set()
        self._automation = AutomationTotals()
        self._borrowed = 0
        self._sums = defaultdict[tuple[str, str, float], float](float)  # by answer, total and number

    def add(self, results: Results) -> None:
        conformal = self._settings.conformal
        self._borrowed += sum(getattr(event, "borrowed", None) is True for event in results.predictions)
        if conformal.automate:
            self._automation.add(results)
        if not results.outcomes:
            return
        if conformal.class_epsilon:
            self._classes.add_part([event.y for event in results.outcomes], results.scores())
        if members := list(self._members(results)):
            rows, groups = zip(*members, strict=True)
            self._groups.add_part(groups, results.scores()[list(rows)])
        for prediction, event in (
            zip(results.settled, results.outcomes, strict=True)
            if conformal.quantiles or conformal.thresholds
            else ()
        ):
            self._add_answers(prediction, event.y, 1 / (event.chance or 1.0))

    def _members(self, results: Results) -> Iterator[tuple[int, str]]:
        for row, prediction in enumerate(results.settled):
            for group in prediction.extras.groups if prediction and prediction.extras else ():
                if len(self._named) < MOST_GROUPS or group in self._named:
                    self._named.add(group)
                    yield row, group

    def _add_answers(self, prediction: Any, y: float, weight: float) -> None:
        sums = self._sums
        for share, value in prediction.quantiles.items():
            if value is not None:
                sums["quantile", "events", share] += weight
                sums["quantile", "below", share] += weight * (y <= value)
                sums["quantile", "pinball_loss", share] += weight * (y - value) * (share - (y < value))
        for threshold, chance in prediction.exceeds.items():
            if chance is not None:
                sums["threshold", "events", threshold] += weight
                sums["threshold", "forecast", threshold] += weight * chance
                sums["threshold", "observed", threshold] += weight * (y > threshold)
                sums["threshold", "square_loss", threshold] += weight * (chance - (y > threshold)) ** 2

    def _answers(self, kind: str, numbers: tuple[float, ...], *totals: str) -> list[dict[str, Any]]:
        return [
            {kind: number} | {total: self._sums[kind, total, number] / events for total in totals}
            for number in sorted(numbers)
            if (events := self._sums[kind, "events", number])
        ]

    def figures(self, predictions: int, ends: int) -> dict[str, Any]:
        """Each is in summary.json only if its setting is in use."""
        conformal, task, own = self._settings.conformal, self._settings.model.task, self._automation
        groups, classes = (
            [
                {name: part, "scored": tally.scored, "levels": tally.figures(task, ends)}
                for part, tally in totals.by_key()
            ]
            for name, totals in (("group", self._groups), ("class", self._classes))
        )
        automation = {
            "target": conformal.automate,
            "automated": own.marked,
            "share": own.marked / max(1, predictions),
            "error_rate": own.errors / own.events if own.labelled else None,
            "scored": own.labelled,
            "effective_scored": own.events**2 / own.squares if own.labelled else 0,
        }
        found = (
            (conformal.groups, "groups", groups),
            (conformal.class_epsilon, "classes", classes),
            (
                conformal.quantiles,
                "quantiles",
                self._answers("quantile", conformal.quantiles, "below", "pinball_loss"),
            ),
            (
                conformal.thresholds,
                "thresholds",
                self._answers("threshold", conformal.thresholds, "forecast", "observed", "square_loss"),
            ),
            (conformal.prior, "borrowed", self._borrowed),
            (conformal.automate, "automation", automation),
        )
        return {name: figure for is_set, name, figure in found if is_set}
