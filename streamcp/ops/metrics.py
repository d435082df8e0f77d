"""Prometheus metrics. The number of series does not grow with that of keys or versions."""

import bisect
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streamcp.engine.events import COUNTERS, REASONS
from streamcp.kafka.status import Commit, Status
from streamcp.monitors.alerts import SEVERITY_OF
from streamcp.ops.health import Health
from streamcp.settings import Settings
from streamcp.summary.coverage import CoverageTotals
from streamcp.summary.fitted import AutomationTotals
from streamcp.summary.rollout import VersionTotals

COMMIT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
MOST_VERSIONS, LONGEST_LABEL = 16, 200
_KINDS = dict.fromkeys(
    [*SEVERITY_OF.items(), *((kind, "info") for kind in ("bias", "scores_larger", "input_drift"))], 0
)


class Metrics:
    """The worker writes, and the server's thread reads."""

    def __init__(self, settings: Settings, health: Health) -> None:
        self._settings, self._health = settings, health
        self._lock = threading.Lock()
        self._levels = settings.conformal.levels  # the latest that the log has had
        self._coverage = {self._levels: CoverageTotals(self._levels, by_key=False)}
        self._versions = VersionTotals(MOST_VERSIONS)
        self._automation = AutomationTotals()
        self._records = 0
        self._rejected = Counter(dict.fromkeys(REASONS, 0))
        self._buffers = Counter(dict.fromkeys([*COUNTERS, "tombstones"], 0))
        self._alerts = Counter(_KINDS)
        self._deliveries = Counter(delivered=0, failed=0, dropped=0)
        self._commits, self._commit_seconds = [0] * (len(COMMIT_BUCKETS) + 1), 0.0

    def add(self, commit: Commit) -> None:
        with self._lock:
            self._records += commit.records
            self._buffers.update(commit.counters)
            if commit.seconds is not None:
                self._commits[bisect.bisect_left(COMMIT_BUCKETS, commit.seconds)] += 1
                self._commit_seconds += commit.seconds
            for results in commit.results:
                if (levels := results.epsilons) not in self._coverage:
                    self._coverage[levels] = CoverageTotals(levels, by_key=False)
                self._coverage[levels].add(results)
                self._versions.add(results)
                if self._settings.classifies:
                    self._automation.add(results)
                self._levels = levels if results.predictions else self._levels
                for rejection in results.rejected:  # a producer's header can give any reason
                    self._rejected[rejection.reason if rejection.reason in self._rejected else "other"] += 1
                self._alerts.update((a.kind, a.severity) for a in results.alerts if a.is_opening)

    def count_delivery(self, result: str) -> None:
        with self._lock:
            self._deliveries[result] += 1

    def collect(self) -> list[Metric]:
        with self._lock:
            return [*self._counters(), *self._of_versions(), *self._distributions(), *self._gauges()]

    def _counters(self) -> Iterator[Metric]:
        totals = [coverage.total() for coverage in self._coverage.values()]
        scored, missed = self._by_level("events"), self._by_level("misses")
        for row in (
            ("records", "Input records taken in", self._records),
            ("predictions", "Predictions issued", sum(total.predictions for total in totals)),
            ("labels", "Predictions settled with a label", sum(total.labelled for total in totals)),
            ("scored", "Predictions settled, after warm-up", scored, "epsilon"),
            ("missed", "Regions that missed their label", missed, "epsilon"),
            ("automated", "Predictions marked for automatic handling", self._automation.marked),
            ("automated_scored", "Those of them that were settled", self._automation.events),
            ("automated_errors", "Those whose likeliest class was wrong", self._automation.errors),
            ("rejected", "Records rejected", self._rejected, "reason"),
            ("buffer_events", "What expired, or was dropped or skipped", self._buffers, "what"),
            ("alerts", "Incidents opened", self._alerts, "kind", "severity"),
            ("webhook_deliveries", "Attempts to deliver an alert", self._deliveries, "result"),
        ):
            yield self._family(CounterMetricFamily, *row)

    def _of_versions(self) -> Iterator[Metric]:
        for name, meaning, total in (
            ("scored", "Predictions of a version settled, after warm-up", "events"),
            ("missed", "Regions of a version that missed", "misses"),
            ("bounded", "Those of its settled regions that were bounded", "bounded"),
            ("region_size", "Their widths, or numbers of classes, summed", "size"),
        ):
            sums: dict[tuple[str, str], float] = defaultdict(float)
            for version, tally in self._versions.by_name():
                for level in tally.levels:
                    sums[version[:LONGEST_LABEL], str(level.epsilon)] += getattr(level, total)
            yield self._family(
                CounterMetricFamily, f"version_{name}", meaning, sums, "model_version", "epsilon"
            )

    def _by_level(self, name: str) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for level in (level for coverage in self._coverage.values() for level in coverage.total().levels):
            sums[str(level.epsilon)] += getattr(level, name)
        return sums

    def _gauges(self) -> Iterator[Metric]:
        status = self._health.status or Status(restore_progress=0.0)
        promised = {str(epsilon): epsilon for epsilon in self._levels}
        worst = {(own.key or "")[:LONGEST_LABEL]: own.error_rate for own in status.worst}
        lag = {stage: status.lag[stage] for stage in ("inputs", "internal")}
        for row in (
            ("promised_error_ratio", "The promised share of misses", promised, "epsilon"),
            ("keys", "Keys held", status.keys),
            ("unbounded_keys", "Keys whose latest region was still warming up", status.unbounded),
            ("worst_key_error_ratio", "The recent share of misses of the keys that fare worst", worst, "key"),
            ("pending_predictions", "Predictions that wait for a label", status.pending),
            ("early_labels", "Labels that wait for their example", status.early),
            ("open_incidents", "Incidents now open", _KINDS | status.incidents, "kind", "severity"),
            ("lag_messages", "Messages not yet read", lag, "stage"),
            (
                "partitions",
                "Partitions held",
                {"ready": status.ready, "restoring": status.restoring},
                "state",
            ),
            ("restore_progress_ratio", "How far the restores have got", status.restore_progress),
            ("stalled_seconds", "The longest wait without progress", max(self._health.stalls.values())),
        ):
            yield self._family(GaugeMetricFamily, *row)

    def _distributions(self) -> Iterator[Metric]:
        own = {"pipeline": self._settings.name}
        sizes = Metric("streamcp_region_size", "Width, or number of classes, of bounded regions", "summary")
        size = self._by_level("size")
        for epsilon, bounded in self._by_level("bounded").items():
            sizes.add_sample("streamcp_region_size_count", own | {"epsilon": epsilon}, bounded)
            sizes.add_sample("streamcp_region_size_sum", own | {"epsilon": epsilon}, size[epsilon])
        commits = Metric("streamcp_commit_seconds", "How long a transaction takes", "histogram")
        for bound, count in zip(
            [*map(str, COMMIT_BUCKETS), "+Inf"], itertools.accumulate(self._commits), strict=True
        ):
            commits.add_sample("streamcp_commit_seconds_bucket", own | {"le": bound}, count)
        commits.add_sample("streamcp_commit_seconds_count", own, sum(self._commits))
        commits.add_sample("streamcp_commit_seconds_sum", own, self._commit_seconds)
        yield from (sizes, commits)

    def _family(self, kind: Any, name: str, meaning: str, values: Any, *labels: str) -> Metric:
        family = kind(f"streamcp_{name}", meaning, labels=["pipeline", *labels])
        for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
            family.add_metric([self._settings.name, *(key if isinstance(key, tuple) else [key])], value)
        return family  # type: ignore[no-any-return]
