"""A calibrator's results over arrays, as the columns that the detectors' loop takes."""

from typing import Any

import numpy as np

from streamcp.conformal import Batch
from streamcp.conformal.compiled import Array
from streamcp.monitors.detectors.outcome_bets import UNJUDGED


def columns_of(batch: Batch, epsilons: tuple[float, ...], follows_delay: bool) -> list[Array]:
    """Seqs, errors, residuals, missed, unfilled and delays, as `ValidityMonitor.update` makes them."""
    count = len(batch.errors)

    def masks(flags: Array) -> Array:
        bits = np.zeros(count, np.int64)
        for bit, epsilon in enumerate(epsilons):
            bits |= flags[:, batch.epsilon.index(epsilon)].astype(np.int64) << bit
        return bits

    missed = masks(batch.missed)
    unfilled = missed.copy() if batch.rescued is None else missed | masks(batch.rescued)
    cold = np.flatnonzero(batch.warming_up)
    unfilled[cold] = UNJUDGED
    missed[cold if len(batch.epsilon) == 1 else cold[batch.missed[cold].all(axis=1)]] = UNJUDGED
    residuals = np.full(count, np.nan) if batch.residuals is None else batch.residuals
    delays = batch.delays if follows_delay else np.zeros(count)
    return [batch.first_seq + np.arange(count), batch.errors, residuals, missed, unfilled, delays]


def rows_by_category(batch: Batch) -> dict[Any, Any]:
    if batch.categories is None:
        return {None: slice(None)}
    rows: dict[Any, list[int]] = {}
    for row, category in enumerate(batch.categories):
        rows.setdefault(category, []).append(row)
    return rows
