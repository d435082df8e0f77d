"""What the report keeps of a replay."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress
from typing import Any

import numpy as np

from streamcp.conformal import score_row
from streamcp.conformal.compiled import Array
from streamcp.engine.results import Results
from streamcp.monitors.detectors.bets import KINDS
from streamcp.report.buckets import Buckets
from streamcp.report.incidents import Incidents
from streamcp.settings import Settings
from streamcp.summary.coverage import KeyNumbers

WATCHED = tuple(dict.fromkeys((*KINDS, "input_drift")))
# Columns of sums. The band is that of the first ε, and the last four repeat for each ε.
SCORED, LABEL, BANDED, LOWER, UPPER, MISSES, BOUNDED, SIZE, WARM = range(9)
PER_LEVEL = 4
# Columns of peaks. A low is kept as the peak of its negative, and the last repeats for each of WATCHED.
TIME, HIGH_MISS, LOW_MISS, EVIDENCE = range(4)
P_VALUE_BINS = 20
OUTCOMES_PER_READING = 256  # of a key's monitors: reading all of them each time would slow a keyed replay

Evidence = Callable[[str | None], Mapping[str, float]]


class Collector:
    """`evidence` gives a key's `ValidityMonitor.evidence` as it now stands."""

    def __init__(self, settings: Settings, evidence: Evidence) -> None:
        self.epsilons, self.classifies = settings.conformal.levels, settings.classifies
        self.flags = settings.flags_anomalies
        self.keys = KeyNumbers(bool(settings.fields.key))
        self.classes: dict[Any, int] = defaultdict(lambda: len(self.classes))
        self.incidents: dict[str | None, Incidents] = defaultdict(Incidents)
        self.buckets = Buckets(MISSES + PER_LEVEL * len(self.epsilons), EVIDENCE + len(WATCHED))
        self.p_values = np.zeros(P_VALUE_BINS, np.int64)
        self.by_class = np.zeros((2 * len(self.epsilons), 0))  # at each ε, the labels and then the misses
        self._evidence = evidence

    def watching(self, batches: Iterable[Results]) -> Iterator[Results]:
        for results in batches:
            if results.predictions:
                self._add_predictions(results)
            if (fair := results.sampled()).outcomes:
                with np.errstate(over="ignore", invalid="ignore"):  # huge labels leave a gap in a chart
                    self._add_outcomes(fair)
            self._add_evidence(results)
            yield results

    def _add_predictions(self, results: Results) -> None:
        """A key's axis starts at its first, whichever label comes first."""
        events: list[Any] = results.predictions
        keys, seqs = self.keys.of(results.prediction_keys), np.fromiter(results.prediction_seqs, np.int64)
        places = self.buckets.locate(keys, seqs)
        starts = np.flatnonzero(
            seqs % (1 << self.buckets.shifts[keys]) == 0
        ).tolist()  # a time a bucket is enough
        if timed := [at for at in starts if events[at].time]:
            self.buckets.lift(TIME, places[timed], np.array([events[at].time.timestamp() for at in timed]))
        if self.flags:  # a flag is drawn as a miss, and its score as the label
            warm = np.array([not event.warming_up for event in events])
            scores, flagged, ranks = np.array([(e.score, e.flagged, e.p_value) for e in events]).T
            for column, values in (
                (SCORED, np.ones(len(warm))),
                (LABEL, scores),
                (WARM, warm),
                (MISSES, flagged),
            ):
                self.buckets.add(column, places, values)
            self.buckets.lift(HIGH_MISS, places[flagged > 0], scores[flagged > 0])
            self.p_values += np.histogram(ranks[warm], P_VALUE_BINS, (0, 1))[0]

    def _add_outcomes(self, results: Results) -> None:
        scores, keys, buckets = results.scores(), self.keys.of(results.outcome_keys), self.buckets
        is_scored: Any = ~np.isnan(scores[:, score_row.HEAD + score_row.SIZE :: score_row.PER_LEVEL]).all(
            axis=1
        )
        if not is_scored.any():
            return
        columns = np.ascontiguousarray((scores if is_scored.all() else scores[is_scored]).T)
        places = buckets.locate(keys[is_scored], columns[score_row.SEQ].astype(np.int64))
        levels, masks = (
            np.split(columns[score_row.HEAD :], len(self.epsilons)),
            columns[score_row.MISSED].astype(int),
        )
        if len(ranks := columns[score_row.P_VALUE][~np.isnan(columns[score_row.P_VALUE])]):
            self.p_values += np.histogram(ranks, P_VALUE_BINS, (0, 1))[0]
        buckets.add(SCORED, places, np.ones(len(places)))
        counted = []
        for level, (size, _, _, _) in enumerate(levels):
            warm, bounded = ~np.isnan(size), np.isfinite(size)
            counted += [warm, warm & (masks >> level & 1 > 0)]
            buckets.add(WARM + PER_LEVEL * level, places, warm)
            buckets.add(MISSES + PER_LEVEL * level, places, counted[-1])
            buckets.add(BOUNDED + PER_LEVEL * level, places, bounded)
            buckets.add(SIZE + PER_LEVEL * level, places, np.where(bounded, size, 0.0))
        if self.classifies:
            labels = [self.classes[event.y] for event in compress(results.outcomes, is_scored.tolist())]
            self.by_class = np.pad(self.by_class, ((0, 0), (0, len(self.classes) - self.by_class.shape[1])))
            self.by_class += [np.bincount(labels, weights, len(self.classes)) for weights in counted]
        else:
            self._add_band(places, columns[score_row.LABEL], levels[0], missed=counted[1])

    def _add_band(self, places: Array, y: Array, level: Array, missed: Array) -> None:
        buckets, lower, upper = self.buckets, level[score_row.LOWER], level[score_row.UPPER]
        banded = np.isfinite(lower)
        buckets.add(LABEL, places, y)
        buckets.add(BANDED, places, banded)
        buckets.add(LOWER, places, np.where(banded, lower, 0.0))
        buckets.add(UPPER, places, np.where(banded, upper, 0.0))
        buckets.lift(HIGH_MISS, places[missed], y[missed])
        buckets.lift(LOW_MISS, places[missed], -y[missed])

    def _add_evidence(self, results: Results) -> None:
        latest = results.outcomes[-3 - len(results.outcomes) // OUTCOMES_PER_READING :]
        readings = [(key, seq, self._evidence(key)) for key, seq in {e.key: e.seq for e in latest}.items()]
        for alert in results.alerts:
            if alert.scope == "key":
                self.incidents[alert.key].add(alert)
                # A monitor starts afresh when it fires, so a reading would miss the crossing.
                readings.append((alert.key, alert.seq, {alert.kind: 1.0} if alert.status == "firing" else {}))
        if readings:
            keys, seqs, shares = zip(*readings, strict=True)
            places = self.buckets.locate(np.array([self.keys[key] for key in keys]), np.array(seqs))
            for column, kind in enumerate(WATCHED, EVIDENCE):
                self.buckets.lift(column, places, np.array([own.get(kind, np.nan) for own in shares]))
