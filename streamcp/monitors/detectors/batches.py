"""A calibrator's results over arrays, as the score rows that the detectors take."""

from typing import Any

import numpy as np

from streamcp.conformal import Batch, score_row
from streamcp.conformal.compiled import Array


def heads_of(batch: Batch, epsilons: tuple[float, ...]) -> Array:
    """As `score_row.head_of` makes them, for a monitor that watches these levels."""
    rows = np.zeros((len(batch.errors), score_row.HEAD))
    bits = np.array([1 << epsilons.index(level) if level in epsilons else 0 for level in batch.epsilon])
    rows[:, score_row.SEQ] = batch.first_seq + np.arange(len(rows))
    rows[:, score_row.ERROR], rows[:, score_row.DELAY] = batch.errors, batch.delays
    rows[:, score_row.RESIDUAL] = np.nan if batch.residuals is None else batch.residuals
    rows[:, score_row.MISSED], rows[:, score_row.MISSES] = batch.missed @ bits, batch.missed.sum(axis=1)
    rows[:, score_row.RESCUED] = 0 if batch.rescued is None else batch.rescued @ bits
    rows[:, score_row.WARMING_UP], rows[:, score_row.LEVELS] = batch.warming_up, len(batch.epsilon)
    return rows


def rows_by_category(batch: Batch) -> dict[Any, Any]:
    if batch.categories is None:
        return {None: slice(None)}
    rows: dict[Any, list[int]] = {}
    for row, category in enumerate(batch.categories):
        rows.setdefault(category, []).append(row)
    return rows
