"""Gathering each key's first outcomes from a replay, for `--save-prior`."""

from collections import defaultdict

from streamcp.conformal import score_row
from streamcp.conformal.fitting import borrowing
from streamcp.engine.events import OUTCOMES, PREDICTIONS
from streamcp.engine.results import Results
from streamcp.errors import Refused
from streamcp.priors import Prior
from streamcp.settings import Settings

MOST_IN_ALL, FEWEST_PER_KEY = 500_000, 64  # outcomes. Past the first, a key gives only the second
FEWEST = 20


class Pooling:
    def __init__(self, settings: Settings) -> None:
        if settings.exact or settings.flags_anomalies or (settings.classifies and not settings.is_served):
            raise Refused("--save-prior is for calibrated numbers, or for classes with fields.prediction")
        self._settings = settings
        self._errors = defaultdict[str | None, list[tuple[float, float, int]]](list)
        self._known: dict[
            tuple[str | None, int], tuple[float, int]
        ] = {}  # at issue: the point, and the key's labels
        self._taken = 0

    def add(self, results: Results) -> None:
        rows = iter(results.scores().tolist() if results.outcomes else ())
        for channel, event in zip(results.order, results.in_order(), strict=True):
            if channel == PREDICTIONS:
                most = borrowing.ENOUGH if self._taken < MOST_IN_ALL else FEWEST_PER_KEY
                if (known := len(self._errors[event.key])) < most:
                    self._known[event.key, event.seq] = event.prediction, known
                    self._taken += 1
            elif channel == OUTCOMES:
                row, issued = next(rows), self._known.pop((event.key, event.seq), None)
                if issued and not row[score_row.SKIPPED]:
                    error = row[score_row.SCORE if self._settings.classifies else score_row.RESIDUAL]
                    self._errors[event.key].append((issued[0], error, issued[1]))

    def prior(self) -> Prior:
        settings, keys = self._settings, [errors for errors in self._errors.values() if errors]
        if settings.classifies:
            most = max(borrowing.FEWEST_PER_KEY, borrowing.ENOUGH // max(1, len(keys)))
            scores = [score for errors in keys for _, score, _ in errors[:most]]
            prior = Prior(1, settings.conformal.score, True, (borrowing.pooled(scores),))
        elif keys:
            prior = borrowing.prior_of_errors(keys, settings.is_served)
        if not keys or prior.by_age[0].count < FEWEST:
            what = (
                "labels"
                if settings.is_served
                else "keys with labels, as each key's model starts from nothing"
            )
            raise Refused(
                f"--save-prior: a prior needs at least {FEWEST} {what}. The other results were written"
            )
        return prior
