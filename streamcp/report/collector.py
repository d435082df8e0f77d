"""What the report keeps of a replay. Which keys and stretches it will draw is known only at the end."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress
from math import nan
from pathlib import Path
from typing import Any

import numpy as np

from streamcp.conformal import score_row
from streamcp.conformal.compiled import Array
from streamcp.engine.events import ALERTS, OUTCOMES, PREDICTIONS
from streamcp.engine.results import Results
from streamcp.monitors.detectors.bets import KINDS
from streamcp.report.incidents import Incidents
from streamcp.report.journal import Journal
from streamcp.settings import Settings
from streamcp.summary.coverage import KeyNumbers

WATCHED = tuple(dict.fromkeys((*KINDS, "input_drift")))
# Each journal starts with a key's number and a seq. A place counts the labels of all keys that came before.
KEY, SEQ, PLACE, LABEL, MISSED, FIRST_LEVEL = range(6)  # of `labels`, with a size and two ends for each level
TIME = 3  # of `times`, after the place
KIND, SHARE = 2, 3  # of `evidence`
_OF_A_LEVEL = (score_row.SIZE, score_row.LOWER, score_row.UPPER)
P_VALUE_BINS = 20
OUTCOMES_PER_READING = 256  # of a key's monitors: reading all of them each time would slow a keyed replay
LEAST_EVIDENCE = 1e-6  # of the threshold; less is not drawn

Evidence = Callable[[str | None], Mapping[str, float]]


class Collector:
    """`evidence` gives a key's `ValidityMonitor.evidence` as it now stands."""

    def __init__(self, settings: Settings, evidence: Evidence, folder: Path | None = None) -> None:
        self.epsilons, self.classifies = settings.conformal.levels, settings.classifies
        self.flags = settings.flags_anomalies
        self.keys = KeyNumbers(bool(settings.fields.key))
        self.first, self.last = np.zeros(0, np.int64), np.zeros(0, np.int64)  # each key's seqs
        self.places = 0
        self.labels = Journal(FIRST_LEVEL + len(_OF_A_LEVEL) * len(self.epsilons), folder)
        self.times, self.evidence = Journal(4, folder), Journal(4, folder)
        self.incidents: dict[str | None, Incidents] = defaultdict(Incidents)
        self.fleet = Incidents()
        self.classes: dict[Any, int] = defaultdict(lambda: len(self.classes))
        self.by_class = np.zeros((2 * len(self.epsilons), 0))  # at each ε, the labels and then the misses
        self.p_values = np.zeros(P_VALUE_BINS, np.int64)
        self._has_times, self._evidence = bool(settings.fields.time), evidence

    def watching(self, batches: Iterable[Results]) -> Iterator[Results]:
        for results in batches:
            order = np.frombuffer(bytes(results.order), np.uint8)
            is_label = order == (PREDICTIONS if self.flags else OUTCOMES)
            places = self.places + np.cumsum(is_label) - is_label
            if results.predictions:
                self._add_predictions(results, places[order == PREDICTIONS])
            if (fair := results.sampled()).outcomes:
                self._add_outcomes(fair, places[is_label][results.scores()[:, score_row.SKIPPED] == 0])
            self._add_alerts(results, places[order == ALERTS].tolist())
            self.places += int(is_label.sum())
            yield results

    def close(self) -> None:
        for journal in (self.labels, self.times, self.evidence):
            journal.close()

    def _reach(self, keys: Array, seqs: Array) -> None:
        if (more := len(self.keys) - len(self.first)) > 0:
            more += len(self.first)
            self.first = np.pad(self.first, (0, more), constant_values=np.iinfo(np.int64).max)
            self.last = np.pad(self.last, (0, more), constant_values=-1)
        np.minimum.at(self.first, keys, seqs)
        np.maximum.at(self.last, keys, seqs)

    def _add_predictions(self, results: Results, places: Array) -> None:
        events: list[Any] = results.predictions
        keys, seqs = self.keys.of(results.prediction_keys), np.fromiter(results.prediction_seqs, np.int64)
        self._reach(keys, seqs)
        if self._has_times:
            self.times.append(keys, seqs, places, [e.time.timestamp() if e.time else nan for e in events])
        if self.flags:  # a flag is drawn as a miss, and its score as the label
            scores, flagged, ranks, young = np.array(
                [(event.score, event.flagged, event.p_value, event.warming_up) for event in events]
            ).T
            ends = np.full((len(events), 2), nan)
            self.labels.append(keys, seqs, places, scores, flagged, np.where(young, nan, 0.0), ends)
            self._add_p_values(ranks[young == 0])

    def _add_outcomes(self, results: Results, places: Array) -> None:
        scores, keys = results.scores(), self.keys.of(results.outcome_keys)
        seqs, masks = scores[:, score_row.SEQ].astype(np.int64), scores[:, score_row.MISSED]
        starts = range(score_row.HEAD, scores.shape[1], score_row.PER_LEVEL)
        levels = scores[:, [start + column for start in starts for column in _OF_A_LEVEL]]
        self._reach(keys, seqs)
        self.labels.append(keys, seqs, places, scores[:, score_row.LABEL], masks, levels)
        warm = ~np.isnan(levels[:, :: len(_OF_A_LEVEL)].T)
        is_scored: Any = warm.any(axis=0)
        self._add_p_values(scores[is_scored, score_row.P_VALUE])
        if self.classifies and is_scored.any():
            labels = [self.classes[event.y] for event in compress(results.outcomes, is_scored.tolist())]
            counted = [
                counts[is_scored]
                for bit, own in enumerate(warm)
                for counts in (own, own & (masks.astype(int) >> bit & 1 > 0))
            ]
            self.by_class = np.pad(self.by_class, ((0, 0), (0, len(self.classes) - self.by_class.shape[1])))
            self.by_class += [np.bincount(labels, weights, len(self.classes)) for weights in counted]

    def _add_p_values(self, ranks: Array) -> None:
        if len(ranks := ranks[~np.isnan(ranks)]):
            self.p_values += np.histogram(ranks, P_VALUE_BINS, (0, 1))[0]

    def _add_alerts(self, results: Results, places: list[int]) -> None:
        latest = results.outcomes[-3 - len(results.outcomes) // OUTCOMES_PER_READING :]
        readings = [
            (self.keys[key], seq, WATCHED.index(kind), min(share, 1.0))
            for key, seq in {event.key: event.seq for event in latest}.items()
            for kind, share in self._evidence(key).items()
            if share > LEAST_EVIDENCE
        ]
        if readings:
            self.evidence.append(np.array(readings))
        for alert, place in zip(results.alerts, places, strict=True):
            if alert.scope == "key":
                self.incidents[alert.key].add(alert)
            else:
                self.fleet.add(alert, shift=place - 1 - alert.seq)
