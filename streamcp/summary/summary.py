"""What a run came to. docs/results.md describes summary.json."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from streamcp.conformal.classes import MOST_DOUBTS, plain_match
from streamcp.engine import Engine
from streamcp.engine.events import Rejection
from streamcp.engine.results import Results
from streamcp.monitors.alerts import SEVERITIES, Alert
from streamcp.monitors.detectors.inputs import unwatched_message
from streamcp.monitors.unjudged import material_share
from streamcp.settings import Settings
from streamcp.summary.binary import BinaryTotals
from streamcp.summary.coverage import CoverageTotals
from streamcp.summary.fitted import FittedTotals
from streamcp.summary.labelling import Labelling
from streamcp.summary.lapses import Lapses
from streamcp.summary.overlap import Overlaps
from streamcp.summary.point import PointTotals
from streamcp.summary.pooling import Pooling
from streamcp.summary.rollout import ChallengerTotals, VersionTotals
from streamcp.summary.understanding import Understanding
from streamcp.summary.verdict import Blindness, judge
from streamcp.text import shown

# More rows than this, and than this share, with one id and other values show that the field is no event's id.
REUSED_IDS, REUSED_SHARE = 10, 0.01
MOST_VERSIONS = 1000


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
        self._open: set[str] = set()
        own_rates = tuple(settings.conformal.class_epsilon.values())
        self.lapses = Lapses(tuple([max((epsilon, *own_rates)) for epsilon in settings.conformal.levels]))
        self._clocks: set[str] = set()
        self._unbounded_keys = 0.0
        self._labelling = Labelling()
        self._unwatched: set[str] = set()
        self._unmatched = self._steps_back = 0
        self._times: dict[str | None, datetime] = {}
        self._coverage = CoverageTotals(settings.conformal.levels, by_key=bool(settings.fields.key))
        self._overlaps = Overlaps(settings)
        self._fitted = FittedTotals(settings) if settings.fitting else None
        self._versions, self._challengers = (
            VersionTotals(MOST_VERSIONS),
            ChallengerTotals(settings.conformal.levels),
        )
        self.pooling: Pooling | None = None
        self._point = PointTotals(settings.classifies)
        self._binary = BinaryTotals(settings) if settings.classifies and not settings.exact else None

    def add(self, results: Results) -> None:
        self._coverage.add(results)
        if not self.settings.flags_anomalies:
            self._labelling.add(results, self.settings.classifies)
        self._versions.add(results)
        self._challengers.add(results)
        if self._fitted:
            self._fitted.add(results)
        if self.pooling:
            self.pooling.add(results)
        results = results.sampled()
        if results.outcomes:
            self._point.add(results)
        if self.settings.fields.time:
            self._count_steps_back(results)
        if self._binary:
            self._binary.add(results.settled, [event.y for event in results.outcomes])
        if results.outcomes and self.settings.monitor.stride == 1:
            self._overlaps.add(results)
        self.lapses.add(results)
        self.losses.update(results.losses)
        for rejection in results.rejected:
            self.rejections[rejection.reason] += 1
            self.first_rejections.setdefault(rejection.reason, rejection)
        for alert in results.alerts:
            self._add_alert(alert)

    def _count_steps_back(self, results: Results) -> None:
        latest = self._times
        for event in results.predictions:
            if time := event.time:
                if time < latest.get(event.key, time):
                    self._steps_back += 1
                latest[event.key] = time

    def _add_alert(self, alert: Alert) -> None:
        if alert.status == "resolved":
            self._open.discard(alert.incident)
        if not alert.is_opening:
            return
        self.incidents[alert.kind] += 1
        first = self.first_alerts.setdefault(alert.kind, alert)
        if SEVERITIES.index(alert.severity) > SEVERITIES.index(first.severity):  # as `bias` can be
            self.first_alerts[alert.kind] = alert
        self._open.add(alert.incident)

    def take_stock(self, engine: Engine) -> None:
        """At the end, for what outputs do not show."""
        self.counters = engine.counters
        self.understanding.take_types(engine.keys.feature_types())
        census = engine.keys.census()
        self.lapses.take_stock(census.incidents)
        self._clocks, self._unbounded_keys = (
            engine.keys.clock_inputs(),
            census.unbounded / max(1, census.keys),
        )
        self._unwatched, self._unmatched = census.unwatched, census.early + engine.by_id.census().early

    def alerted(self, severity: str) -> bool:
        """Whether an incident of this severity, or a higher one, was opened."""
        grave = SEVERITIES[SEVERITIES.index(severity) :]
        return any(alert.severity in grave for alert in self.first_alerts.values())

    def figures(self) -> dict[str, Any]:
        task, total = self.settings.model.task, self._coverage.total()
        ends = 2 if self.settings.conformal.side == "both" else 1
        figures = {
            "records": self.records,
            "predictions": total.predictions,
            "labelled": total.labelled,
            "rejected": self.rejections.total(),
            "alerts": self.incidents.total(),
            "levels": total.figures(task, ends),
            "scored": total.scored,
            "point": self._point.figures(),
            "alerts_open": len(self._open),
            "alerts_by_kind": dict(sorted(self.incidents.items())),
            "rejected_by_reason": dict(sorted(self.rejections.items())),
            "counters": dict(sorted(self.counters.items())),
            "fields": self.understanding.fields(),
            "warnings": self._warnings(),
            "clock_inputs": sorted(self._clocks),
            "fleet": {"pages": self.lapses.of_fleet, "unbounded_share": self._unbounded_keys}
            if self.settings.fields.key
            else None,
            "stride_hint": self._overlaps.stride_hint(),
            "binary": self._binary.figures() if self._binary else None,
            "keys": [
                {
                    "key": key,
                    "predictions": tally.predictions,
                    "labelled": tally.labelled,
                    "scored": tally.scored,
                    "levels": tally.figures(task, ends),
                }
                for key, tally in (self._coverage.by_key() if self.settings.fields.key else [])
            ],
        }
        figures |= self._fitted.figures(total.predictions, ends) if self._fitted else {}
        if self.settings.fields.model_version:
            figures["versions"] = [
                {"version": name, "scored": own.scored, "levels": own.figures(task, ends)}
                for name, own in self._versions.by_name()
            ]
        if self.settings.fields.challengers:
            figures["challengers"] = self._challengers.figures(task, ends)
        return judge(figures, self._blindness(), self.first_alerts, self.lapses) | figures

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
        wrong_clocks = (
            f"{self.counters['times_distrusted']:,} records had times far from all those before them, and so moved no "
            "clock. Check the clocks of what produces them"
        )
        epsilon = max(self.settings.conformal.levels)
        mixed_up = f"epsilon is the error rate, so most regions miss. For that coverage, use {1 - epsilon:g}"
        unseen = [
            name
            for name in self.settings.conformal.class_epsilon
            if plain_match(name, self._labelling.classes) is None
        ]
        return [
            *self.understanding.warnings(),
            *(f"conformal.class_epsilon names {shown(name)}, which no label had" for name in unseen),
            *[unwatched_message(sorted(self._unwatched))] * bool(self._unwatched),
            *[was_sorted] * self.was_sorted,
            *[backwards] * bool(self._steps_back),
            *[wrong_clocks] * bool(self.counters["times_distrusted"]),
            *[mixed_up] * (epsilon > 0.5),
        ]

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.figures()), indent=2) + b"\n"
