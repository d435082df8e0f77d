"""What a run came to. docs/logs.md describes summary.json."""

import operator
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from streamcp.conformal.classes import MOST_DOUBTS
from streamcp.engine import Engine
from streamcp.engine.columns import Columns
from streamcp.engine.events import OUTCOMES, PREDICTIONS, Output, Rejection
from streamcp.monitors.alerts import SEVERITIES, Alert
from streamcp.monitors.detectors.inputs import unwatched_message
from streamcp.monitors.unjudged import material_share, traits_of
from streamcp.settings import Settings
from streamcp.summary.binary import BinaryTotals
from streamcp.summary.coverage import CoverageTotals
from streamcp.summary.labelling import Labelling
from streamcp.summary.overlap import Overlap
from streamcp.summary.understanding import Understanding
from streamcp.summary.verdict import Blindness, judge

MOST_OVERLAPS = 1000  # each takes up to 10 kB, and this many are enough for a hint


# More rows than this, and than this share, with one id and other values show that the field is no event's id.
REUSED_IDS, REUSED_SHARE = 10, 0.01


class Summary:
    """`add` takes the outputs. Their source keeps `records`, and calls `take_stock` at the end."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.records = 0
        self.counters: Counter[str] = Counter()
        self.rejections: Counter[str] = Counter()
        self.first_rejections: dict[str, Rejection] = {}
        self.incidents: Counter[str] = Counter()
        self.first_alerts: dict[str, Alert] = {}
        self.understanding = Understanding(settings)
        self.was_sorted = False
        self.losses: Counter[str] = Counter()
        self._open: dict[str, str] = {}  # each incident's kind
        self._labelling = Labelling()
        self._unwatched: set[str] = set()
        self._unmatched = self._steps_back = 0
        self._times: dict[str | None, datetime] = {}
        self._keys: dict[str | None, CoverageTotals] = defaultdict(
            lambda: CoverageTotals(settings.conformal.levels)
        )
        self._overlaps: dict[tuple[str | None, Any], Overlap] = defaultdict(Overlap)
        self._binary = BinaryTotals(settings) if settings.classifies and not settings.exact else None

    def add(self, outputs: list[Output]) -> None:
        keys, classifies = self._keys, self.settings.classifies
        labelling = self._labelling
        unthinned = self.settings.monitor.stride == 1
        for output in outputs:
            event: Any = output.event
            if output.channel == PREDICTIONS:
                keys[event.key].predictions += 1
                if labelling.predictions == labelling.next_pick and (issued := output.prediction):
                    labelling.pick(event.key, event.seq, issued.category, traits_of(issued), labelled=False)
                labelling.predictions += 1
                if event.time:
                    self._steps_back += event.time < self._times.get(event.key, event.time)
                    self._times[event.key] = event.time
            elif output.channel == OUTCOMES and (outcome := output.outcome) is not None:
                keys[event.key].add(outcome, classifies)
                if picked := labelling.sample.get((event.key, event.seq)):
                    labelling.label(picked)
                if classifies:
                    labelling.count_class(outcome.y)
                if self._binary:
                    self._binary.add(outcome)
                if (
                    unthinned
                    and not outcome.warming_up
                    and self._measures_overlap(event.key, outcome.category)
                ):
                    error = outcome.error if outcome.residual is None else outcome.residual
                    # Each category has its own monitor, which sees only its own errors.
                    self._overlaps[event.key, outcome.category].add(outcome.score if error is None else error)
            elif isinstance(event, Rejection):
                self.rejections[event.reason] += 1
                self.first_rejections.setdefault(event.reason, event)
                if output.loss:
                    self.losses[output.loss] += 1
            elif event.status == "firing":
                self.incidents[event.kind] += 1
                first = self.first_alerts.setdefault(event.kind, event)
                if SEVERITIES.index(event.severity) > SEVERITIES.index(first.severity):  # as `bias` can be
                    self.first_alerts[event.kind] = event
                self._open[event.incident] = event.kind
            else:
                self._open.pop(event.incident, None)

    def add_columns(self, columns: Columns) -> None:
        """All but their alerts, which are outputs like any other."""
        residuals = columns.labels - columns.points
        labelling = self._labelling
        while (row := labelling.next_pick - labelling.predictions) < len(columns.ids):
            labelling.pick(
                columns.keys[row], int(columns.seqs[row]), None, (columns.points[row], 0.0), labelled=True
            )
        labelling.predictions += len(columns.ids)
        for key, rows in columns.rows.items():
            self._keys[key].add_columns(columns, rows)
            if len(errors := residuals[rows[~columns.warming_up[rows]]]) and self._measures_overlap(
                key, None
            ):
                self._overlaps[key, None].add_all(errors)
            if columns.times and (times := list(filter(None, map(columns.times.__getitem__, rows.tolist())))):
                self._steps_back += sum(map(operator.lt, times, [self._times.get(key, times[0]), *times]))
                self._times[key] = times[-1]

    def _measures_overlap(self, key: str | None, category: Any) -> bool:
        return len(self._overlaps) < MOST_OVERLAPS or (key, category) in self._overlaps

    def take_stock(self, engine: Engine) -> None:
        """At the end, for what outputs do not show."""
        self.counters = engine.counters
        self.understanding.take_types(engine.keys.feature_types())
        census = engine.keys.census()
        self._unwatched, self._unmatched = census.unwatched, census.early + engine.by_id.census().early

    def alerted(self, severity: str) -> bool:
        """Whether an incident of this severity, or a higher one, was opened."""
        grave = SEVERITIES[SEVERITIES.index(severity) :]
        return any(alert.severity in grave for alert in self.first_alerts.values())

    def figures(self) -> dict[str, Any]:
        classifies, total = self.settings.classifies, CoverageTotals(self.settings.conformal.levels)
        keys = sorted(self._keys.items(), key=lambda item: item[0] or "")
        for _, tally in keys:
            total.absorb(tally)
        figures = {
            "records": self.records,
            "predictions": total.predictions,
            "labelled": total.labelled,
            "rejected": self.rejections.total(),
            "alerts": self.incidents.total(),
            "levels": total.figures(classifies),
            "scored": total.scored,
            "alerts_open": len(self._open),
            "alerts_by_kind": dict(sorted(self.incidents.items())),
            "rejected_by_reason": dict(sorted(self.rejections.items())),
            "counters": dict(sorted(self.counters.items())),
            "fields": self.understanding.fields(),
            "warnings": self._warnings(),
            "stride_hint": self._stride_hint(),
            "binary": self._binary.figures() if self._binary else None,
            "keys": [
                {
                    "key": key,
                    "predictions": tally.predictions,
                    "labelled": tally.labelled,
                    "scored": tally.scored,
                    "levels": tally.figures(classifies),
                }
                for key, tally in (keys if self.settings.fields.key else [])
            ],
        }
        return judge(figures, self._blindness(), self.first_alerts, set(self._open.values())) | figures

    def _blindness(self) -> Blindness:
        given_up = self.counters["not_held"] * (self.settings.labels.default is not None)
        return Blindness(
            self.settings,
            self.losses["record"],
            self.losses["label"] + given_up,
            self._unmatched,
            self._labelling.unlabelled(),
            list(self._labelling.classes),
            list(self.misfits()),
        )

    def misfits(self) -> Iterator[str]:
        """Rejections that show the settings not to fit the log."""
        settings, first, labelled = self.settings, self.first_rejections, self._labelling.classes.total()
        reused, unknown = self.counters["ids_reused"], self.rejections["unknown_class"]
        id_was_guessed = settings.fields.id is None and not settings.joined
        if id_was_guessed and reused >= max(REUSED_IDS, REUSED_SHARE * self.records):
            yield (
                f'the field "id" was taken to name each event, but {reused:,} rows differ from an earlier one with '
                'their id. To use them all, pass --set "fields.id=[]", or name the right field with --id. To drop '
                "them, pass --id id"
            )
        if "unmatched_class" in first:
            yield first["unmatched_class"].message
        if unknown > max(MOST_DOUBTS, material_share(settings.conformal.levels) * (labelled + unknown)):
            yield f"{unknown:,} labels were rejected: {first['unknown_class'].message}"

    @property
    def na_labels(self) -> int:
        return self._labelling.classes["NA"]

    def _warnings(self) -> list[str]:
        backwards = (
            f"Time runs backwards at {self._steps_back:,} records, so the model learns from their future. "
            "Unless that is the order in which they really came, pass --sort"
        )
        was_sorted = (
            "The log was far from the order of its times, so it was sorted by them. To keep its own order, set "
            'log.order = "file"'
        )
        epsilon = max(self.settings.conformal.levels)
        mixed_up = f"epsilon is the error rate, so most regions miss. For that coverage, use {1 - epsilon:g}"
        return [
            *self.understanding.warnings(),
            *[unwatched_message(sorted(self._unwatched))] * bool(self._unwatched),
            *[was_sorted] * self.was_sorted,
            *[backwards] * bool(self._steps_back),
            *[mixed_up] * (epsilon > 0.5),
        ]

    def _stride_hint(self) -> dict[str, Any] | None:
        """One stride serves all keys, so the key that needs the longest decides."""
        found = [(hint, key) for (key, _), errors in self._overlaps.items() if (hint := errors.suggestion())]
        if not found:
            return None
        (stride, correlation), key = max(found, key=lambda item: (item[0], item[1] or ""))
        keys = len({key for _, key in found})
        return {"stride": stride, "key": key, "autocorrelation": round(correlation, 3), "keys": keys}

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.figures()), indent=2) + b"\n"
