"""What a run came to. docs/logs.md describes summary.json."""

import operator
from collections import Counter, defaultdict
from datetime import datetime
from typing import Any

import msgspec

from streamcp.engine import Engine, Settings
from streamcp.engine.columns import Columns
from streamcp.engine.events import OUTCOMES, PREDICTIONS, Output, Rejection
from streamcp.logs.binary import BinaryTally
from streamcp.logs.overlap import Overlap
from streamcp.logs.tally import Tally
from streamcp.logs.understanding import Understanding
from streamcp.monitors.alerts import SEVERITIES, Alert

MOST_OVERLAPS = 1000  # each takes up to 10 kB, and this many are enough for a hint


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
        self._resolved = self._steps_back = 0
        self._times: dict[str | None, datetime] = {}
        self._keys: dict[str | None, Tally] = defaultdict(lambda: Tally(settings.conformal.levels))
        self._overlaps: dict[tuple[str | None, Any], Overlap] = defaultdict(Overlap)
        self._binary = BinaryTally(settings) if settings.classifies and not settings.exact else None

    def add(self, outputs: list[Output]) -> None:
        keys, classifies = self._keys, self.settings.classifies
        unthinned = self.settings.monitor.stride == 1
        for output in outputs:
            event: Any = output.event
            if output.channel == PREDICTIONS:
                keys[event.key].predictions += 1
                if event.time:
                    self._steps_back += event.time < self._times.get(event.key, event.time)
                    self._times[event.key] = event.time
            elif output.channel == OUTCOMES and (outcome := output.outcome) is not None:
                keys[event.key].add(outcome, classifies)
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
            elif event.status == "firing":
                self.incidents[event.kind] += 1
                self.first_alerts.setdefault(event.kind, event)
            else:
                self._resolved += 1

    def add_columns(self, columns: Columns) -> None:
        """All but their alerts, which are outputs like any other."""
        residuals = columns.labels - columns.points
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
        self.understanding.take_types(stream.numeric for stream in engine._streams.members.values())

    def alerted(self, severity: str) -> bool:
        """Whether an incident of this severity, or a higher one, was opened."""
        grave = SEVERITIES[SEVERITIES.index(severity) :]
        return any(alert.severity in grave for alert in self.first_alerts.values())

    def figures(self) -> dict[str, Any]:
        classifies, total = self.settings.classifies, Tally(self.settings.conformal.levels)
        keys = sorted(self._keys.items(), key=lambda item: item[0] or "")
        for _, tally in keys:
            total.absorb(tally)
        return {
            "records": self.records,
            "predictions": total.predictions,
            "labelled": total.labelled,
            "rejected": self.rejections.total(),
            "alerts": self.incidents.total(),
            "levels": total.figures(classifies),
            "scored": total.scored,
            "alerts_open": self.incidents.total() - self._resolved,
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

    def _warnings(self) -> list[str]:
        backwards = (
            f"Time runs backwards at {self._steps_back:,} records, so the model learns from their future. "
            "Unless that is the order in which they really came, pass --sort"
        )
        epsilon = max(self.settings.conformal.levels)
        mixed_up = f"epsilon is the error rate, so most regions miss. For that coverage, use {1 - epsilon:g}"
        return [
            *self.understanding.warnings(),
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
