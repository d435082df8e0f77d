"""What the report keeps of a replay. Each event is only appended; NumPy does the rest, many at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import nan
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.engine.columns import Columns
from streamcp.engine.events import ALERTS, PREDICTIONS, Output
from streamcp.monitors.detectors.bets import KINDS
from streamcp.report.buckets import Buckets
from streamcp.report.incidents import Incidents
from streamcp.settings import Settings

WATCHED = tuple(dict.fromkeys((*KINDS, "input_drift")))
# Columns of sums. The band is that of the first ε, and the last four repeat for each ε.
SCORED, LABEL, BANDED, LOWER, UPPER, MISSES, BOUNDED, SIZE, WARM = range(9)
PER_LEVEL = 4
# Columns of peaks. A low is kept as the peak of its negative, and the last repeats for each of WATCHED.
TIME, HIGH_MISS, LOW_MISS, EVIDENCE = range(4)
P_VALUE_BINS = 20
_FLUSH_VALUES = 65_536
_SAMPLES_PER_BATCH = 3

Evidence = Callable[[str | None], Mapping[str, float]]


class Collector:
    """`evidence` gives a key's `ValidityMonitor.evidence` as it now stands. Call `flush` before reading."""

    def __init__(self, settings: Settings, evidence: Evidence) -> None:
        self.epsilons, self.classifies = settings.conformal.levels, settings.classifies
        self.keys: dict[str | None, int] = defaultdict(lambda: len(self.keys))
        self.classes: dict[Any, int] = defaultdict(lambda: len(self.classes))
        self.incidents: dict[str | None, Incidents] = defaultdict(Incidents)
        self.buckets = Buckets(MISSES + PER_LEVEL * len(self.epsilons), EVIDENCE + len(WATCHED))
        self.p_values = np.zeros(P_VALUE_BINS, np.int64)
        self.by_class = np.zeros((2 * len(self.epsilons), 0))  # at each ε, the labels and then the misses
        self._evidence = evidence
        self._rows: list[float] = []
        self._peaks: list[float] = []
        self._shifts: list[int] = []  # a copy, as a list is quicker to index

    def watching(self, batches: Iterable[list[Output] | Columns]) -> Iterator[list[Output] | Columns]:
        for outputs in batches:
            self.add_columns(outputs) if isinstance(outputs, Columns) else self.add(outputs)
            yield outputs

    def add(self, outputs: list[Output]) -> None:
        rows, keys, classes, classifies = self._rows, self.keys, self.classes, self.classifies
        region: Any
        for output in outputs:
            event: Any = output.event
            if (outcome := output.outcome) is not None:
                if not any(regions := outcome.warm_regions):
                    continue
                y, p_value, missed = outcome.y, outcome.p_value, outcome.missed
                y = classes[y] if classifies else y
                rows += (keys[event.key], outcome.seq, y, nan if p_value is None else p_value)
                for region in regions:
                    if region is None:
                        rows += (nan, nan, nan, nan)
                        continue
                    miss = 1.0 if missed and region.epsilon in missed else 0.0
                    if region.unbounded:
                        rows += (miss, nan, nan, nan)
                    elif classifies:
                        rows += (miss, len(region.labels), nan, nan)
                    elif len(region.intervals) == 1:
                        lower, upper = region.intervals[0]
                        rows += (miss, upper - lower, lower, upper)
                    else:
                        rows += (miss, region.size, region.lower, region.upper)
            elif output.channel == PREDICTIONS:
                if event.key not in keys:  # its axis starts here, whichever label comes first
                    self._note(event.key, event.seq, {})
                if event.time is not None:
                    index, shifts = keys[event.key], self._shifts
                    if index >= len(shifts) or not event.seq % (1 << shifts[index]):  # one a bucket is enough
                        self._peaks += (index, event.seq, TIME, event.time.timestamp())
            elif output.channel == ALERTS and event.scope == "key":
                self.incidents[event.key].add(event)
                # A monitor starts afresh when it fires, so a sample would miss the crossing.
                self._note(event.key, event.seq, {event.kind: 1.0} if event.status == "firing" else {})
        self._sample(outputs)
        if len(rows) + len(self._peaks) >= _FLUSH_VALUES:
            self.flush()

    def add_columns(self, columns: Columns) -> None:
        indices = np.empty(len(columns.ids))
        self.add(columns.alerts)
        for key, rows in columns.rows.items():
            indices[rows] = index = self.keys[key]
            first = int(columns.seqs[rows[0]])
            self._note(key, first, {})
            self._note(key, first + len(rows) - 1, self._evidence(key))
            step = 1 << self._shifts[index] if index < len(self._shifts) else 1
            for at in range(-first % step, len(rows), step) if columns.times else ():
                if columns.times and (time := columns.times[rows[at]]):
                    self._peaks += (index, first + at, TIME, time.timestamp())
        self.flush()
        values = [indices, columns.seqs, columns.labels, columns.p_values]
        for missed, lower, upper in zip(columns.missed.T, columns.lower.T, columns.upper.T, strict=True):
            values += [np.where(np.isfinite(upper), missed, nan), upper - lower, lower, upper]
        table = np.array(values, float)[:, np.isfinite(columns.upper).any(axis=1)]
        if table.size:
            self._add_outcomes(self.buckets.locate(*table[:2].astype(np.int64)), table)

    def flush(self) -> None:
        peaks = np.fromiter(self._peaks, float).reshape(-1, 4).T
        rows = np.fromiter(self._rows, float).reshape(-1, 4 + 4 * len(self.epsilons)).T
        self._peaks, self._rows = [], []
        keys, seqs = np.hstack([peaks[:2], rows[:2]]).astype(np.int64)
        if not len(keys):
            return
        of_peaks, of_rows = np.split(self.buckets.locate(keys, seqs), [peaks.shape[1]])
        for column in np.unique(peaks[2]):
            self.buckets.lift(int(column), of_peaks[peaks[2] == column], peaks[3, peaks[2] == column])
        with np.errstate(over="ignore", invalid="ignore"):  # huge labels leave a gap in a chart
            self._add_outcomes(of_rows, rows)
        self._shifts = self.buckets.shifts.tolist()

    def _add_outcomes(self, places: Array, rows: Array) -> None:
        buckets, y, levels = self.buckets, rows[2], np.split(rows[4:], len(self.epsilons))
        if len(ranks := rows[3][~np.isnan(rows[3])]):
            self.p_values += np.histogram(ranks, P_VALUE_BINS, (0, 1))[0]
        buckets.add(SCORED, places, np.ones(len(y)))
        for level, (missed, size, _, _) in enumerate(levels):
            bounded = np.isfinite(size)
            buckets.add(MISSES + PER_LEVEL * level, places, missed > 0)
            buckets.add(WARM + PER_LEVEL * level, places, ~np.isnan(missed))
            buckets.add(BOUNDED + PER_LEVEL * level, places, bounded)
            buckets.add(SIZE + PER_LEVEL * level, places[bounded], size[bounded])
        if self.classifies:
            self.by_class = np.pad(self.by_class, ((0, 0), (0, len(self.classes) - self.by_class.shape[1])))
            for row, weights in enumerate(each for level in levels for each in (level[0] >= 0, level[0] > 0)):
                self.by_class[row] += np.bincount(y.astype(np.int64), weights, len(self.classes))
            return
        missed, _, lower, upper = levels[0]
        banded, missed = np.isfinite(lower), missed > 0
        buckets.add(LABEL, places, y)
        buckets.add(BANDED, places, banded)
        buckets.add(LOWER, places[banded], lower[banded])
        buckets.add(UPPER, places[banded], upper[banded])
        buckets.lift(HIGH_MISS, places[missed], y[missed])
        buckets.lift(LOW_MISS, places[missed], -y[missed])

    def _sample(self, outputs: list[Output]) -> None:
        """Read the monitors of the last few keys to get a label: reading all would slow a keyed replay."""
        seen: set[str | None] = set()
        for output in reversed(outputs[-8 * _SAMPLES_PER_BATCH :]):
            event: Any = output.event
            if output.outcome is not None and event.key not in seen and len(seen) < _SAMPLES_PER_BATCH:
                seen.add(event.key)
                self._note(event.key, event.seq, self._evidence(event.key))

    def _note(self, key: str | None, seq: int, evidence: Mapping[str, float]) -> None:
        index = self.keys[key]
        self._peaks += (index, seq, TIME, nan)  # so that the key's axis reaches this event
        for kind, share in evidence.items():
            if kind in WATCHED:
                self._peaks += (index, seq, EVIDENCE + WATCHED.index(kind), share)
