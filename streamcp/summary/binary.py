"""Counts of two classes by the probability issued, in constant memory. They make `binary` in summary.json."""

from bisect import bisect_right
from collections.abc import Sequence
from math import log, log1p
from typing import Any

import numpy as np

from streamcp.conformal import Prediction
from streamcp.records.two_classes import TwoClasses
from streamcp.settings import Settings
from streamcp.summary.binned import COSTS, Binned

# Log loss takes probabilities this far from 0 and 1, so that one confident miss leaves a finite mean.
CLIP = 2.0**-52
_LOG_ODDS = np.concatenate([np.arange(-16, 16, 1 / 128), np.arange(-36, 36, 1 / 8)])
_EDGES = np.union1d(1 / (1 + np.exp(-_LOG_ODDS)), COSTS)


class BinaryTotals:
    def __init__(self, settings: Settings) -> None:
        self._costs = settings.costs
        self._sides = TwoClasses(settings)
        self._named = settings.model.positive is not None
        threshold = settings.costs.threshold
        # With every reported threshold as an edge, the counts on each side of it are exact.
        self._edges: list[float] = np.union1d(_EDGES, [] if threshold is None else [threshold]).tolist()
        self._counts = [[0] * (len(self._edges) + 1) for _ in range(2)]
        self._log_loss = self._square_loss = 0.0
        self._clipped = 0
        self._names: set[str] = set()
        self._positive: str | None = None

    def add(self, predictions: Sequence[Prediction[Any]], labels: list[str]) -> None:
        for prediction, y in zip(predictions, labels, strict=True):
            if len(self._names) > 2:
                return
            self._add(prediction, y)

    def _add(self, prediction: Prediction[Any], y: str) -> None:
        if type(prediction.point) is not bool:
            self._names.update(prediction.classes, (y,))
        chance, label = self._sides.chance(prediction), self._sides.is_positive(y)
        if chance is None:
            if self._named or len(prediction.classes) != 2:
                return
            # Nothing says which class is positive, so the later name is.
            chance, label = prediction.probabilities[prediction.classes[1]], y == prediction.classes[1]
        if label:
            self._positive = y
        self._counts[label][bisect_right(self._edges, chance)] += 1
        self._square_loss += (label - chance) ** 2
        kept = min(max(chance, CLIP), 1 - CLIP)
        self._log_loss -= log(kept) if label else log1p(-kept)
        self._clipped += chance < CLIP if label else chance > 1 - CLIP

    def figures(self) -> dict[str, Any] | None:
        counts = np.array(self._counts)
        events, names = int(counts.sum()), self._names
        guessed = len(names) == 2 and not any(map(self._sides.is_positive, names))
        if not events or len(names) > 2 or (guessed and self._named):
            return None
        binned, log_loss = Binned(np.array(self._edges), counts), self._log_loss / events
        return {
            "positive": max(names) if guessed else self._positive or self._sides.name(True),
            "events": events,
            "prior": binned.prior,
            "log_loss": log_loss,
            "clipped": self._clipped,
            "square_loss": self._square_loss / events,
            "information": {name: binned.information(name) for name in ("log", "square")},
            "auc": binned.auc(),
            "roc": binned.roc(),
            "risk_curve": binned.risk_curve(),
            "decisions": None if guessed else binned.decisions(self._costs, log_loss),
        }
