"""How good the point predictions are by themselves, after warm-up: their mean error, or their accuracy."""

from collections import deque
from typing import Any

import numpy as np

from streamcp.conformal import score_row
from streamcp.engine.results import Results

LATELY = 1000  # outcomes, of all keys together


def is_right(prediction: Any, y: str, error: float) -> bool:
    """With a single probability the point is a side, and the label has been given its name."""
    return error < 0.5 if type(prediction.point) is bool else bool(prediction.point == y)


class PointTotals:
    def __init__(self, classifies: bool) -> None:
        self._classifies = classifies
        self._count, self._total = 0, 0.0
        self._latest: deque[float] = deque(maxlen=LATELY)

    def add(self, results: Results) -> None:
        scores = results.scores()
        values = scores[:, score_row.ERROR]
        if self._classifies:
            pairs = zip(results.settled, results.outcomes, values.tolist(), strict=True)
            values = np.array([is_right(own, event.y, error) for own, event, error in pairs], float)
        values = values[scores[:, score_row.WARMING_UP] == 0]
        self._count += len(values)
        self._total = float(np.cumsum(np.append(self._total, values))[-1])  # in order, whatever the batches
        self._latest.extend(values[-LATELY:].tolist())

    def figures(self) -> dict[str, Any] | None:
        if not self._count:
            return None
        return {
            "measure": "accuracy" if self._classifies else "mean_absolute_error",
            "overall": self._total / self._count,
            "lately": sum(self._latest) / len(self._latest),
            "lately_scored": len(self._latest),
        }
