"""Predictions, each with its outcome, as columns in the order of their records."""

from datetime import datetime
from itertools import repeat

import numpy as np
from msgspec import Struct

from streamcp.conformal import Batch, Intervals
from streamcp.conformal.compiled import Array
from streamcp.conformal.prediction import levels_in
from streamcp.engine.events import IntervalEvent, OutcomeEvent, Output, encode_lines


class Columns(Struct):
    ids: list[str]
    keys: list[str | None]
    rows: dict[str | None, Array]
    """Each key's rows."""
    seqs: Array
    times: list[datetime | None] | None
    points: Array
    labels: Array
    epsilons: tuple[float, ...]
    warming_up: Array
    lower: Array
    upper: Array
    missed: Array
    p_values: Array
    alerts: list[Output]

    @classmethod
    def unfilled(
        cls,
        ids: list[str],
        keys: list[str | None],
        times: list[datetime | None] | None,
        labels: Array,
        epsilons: tuple[float, ...],
    ) -> "Columns":
        count, by_level = len(ids), (len(ids), len(epsilons))
        return cls(
            *(ids, keys, {}, np.empty(count, np.int64), times, np.empty(count), labels, epsilons),
            *(np.empty(count, bool), np.empty(by_level), np.empty(by_level), np.empty(by_level, bool)),
            p_values=np.empty(count),
            alerts=[],
        )

    def fill(self, key: str | None, rows: Array, points: Array, batch: Batch) -> None:
        self.rows[key] = rows
        self.seqs[rows] = np.arange(batch.first_seq, batch.first_seq + len(rows))
        self.points[rows], self.warming_up[rows] = points, batch.warming_up
        self.lower[rows], self.upper[rows] = batch.lower, batch.upper
        self.missed[rows], self.p_values[rows] = batch.missed, batch.p_values

    def predictions(self) -> bytes:
        levels = []
        for epsilon, lower, upper in zip(self.epsilons, self.lower.T, self.upper.T, strict=True):
            intervals = zip(zip(lower.tolist(), upper.tolist(), strict=True), strict=True)
            levels.append(map(Intervals, repeat(epsilon), intervals, np.isposinf(upper).tolist()))
        columns = (
            self.seqs.tolist(),
            self.times or repeat(None),
            self.points.tolist(),
            self.warming_up.tolist(),
        )
        return encode_lines(map(IntervalEvent, self.ids, self.keys, *columns, zip(*levels, strict=True)))

    def outcomes(self) -> bytes:
        masks = (self.missed @ (1 << np.arange(len(self.epsilons)))).tolist()
        missed = {mask: levels_in(mask, self.epsilons) for mask in set(masks)}
        # A p-value of NaN is written as null.
        columns = (self.seqs, self.labels, np.abs(self.labels - self.points), self.p_values)
        seqs, labels, scores, p_values = (column.tolist() for column in columns)
        return encode_lines(
            map(OutcomeEvent, self.ids, self.keys, seqs, labels, scores, p_values, map(missed.get, masks))
        )
