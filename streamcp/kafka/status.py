"""What a worker tells those who watch it. All of it is about committed work."""

import time
from collections import Counter
from typing import Protocol

from msgspec import Struct, field

from streamcp.engine.results import Results
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.intake import Intake
from streamcp.kafka.shards import Shards
from streamcp.summary.lately import RecentKey, worst_of


class Commit(Struct):
    seconds: float | None = None
    """None if there was nothing to write."""
    records: int = 0
    results: list[Results] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)


class Status(Struct):
    ready: int = 0
    restoring: int = 0
    restore_progress: float = 1.0
    keys: int = 0
    unbounded: int = 0
    pending: int = 0
    early: int = 0
    incidents: Counter[tuple[str, str]] = field(default_factory=Counter)
    lag: Counter[str] = field(default_factory=Counter)
    unwatched: list[str] = field(default_factory=list)
    """Inputs of some key that `input_drift` has no room for."""
    worst: list[RecentKey] = field(default_factory=list)
    stalled: dict[str, float] = field(default_factory=dict)
    """Seconds, for each partition that has messages and yields none."""


class Observer(Protocol):
    def committed(self, commit: Commit) -> None: ...
    def surveyed(self, status: Status) -> None: ...


class Survey:
    def __init__(self, cluster: Cluster, shards: Shards, intake: Intake) -> None:
        self._cluster, self._shards, self._intake = cluster, shards, intake
        self._last_moved: dict[Partition, tuple[int, float]] = {}
        self._due = 0.0

    def take_if_due(self) -> Status | None:
        if (started := time.monotonic()) < self._due:
            return None
        shards = self._shards
        status = Status(len(shards.ready), len(shards.restoring), shards.restore_progress)
        for lane in (lane for shard in shards.ready.values() for lane in shard.lanes):
            census = lane.stage.census()
            status.keys += census.keys
            status.unbounded += census.unbounded
            status.pending += census.pending
            status.early += census.early
            status.unwatched = sorted({*status.unwatched, *census.unwatched})
            status.incidents.update((alert.kind, alert.severity) for alert in census.incidents)
        if self._cluster.settings.fields.key:
            status.worst = worst_of(
                own for shard in shards.ready.values() for own in shard.glancing.glance.worst
            )
        self._due = started + max(1.0, 50 * (time.monotonic() - started))  # many keys take a while to count
        self._measure_progress(status)
        return status

    def _measure_progress(self, status: Status) -> None:
        lanes = [lane for shard in self._shards.ready.values() for lane in shard.lanes]
        offsets = {lane.partition: lane.next for lane in lanes}
        for number in self._shards.ready:
            offsets |= self._intake.offsets(number)
        # While the worker has a queue to get through it fetches nothing, so no partition can be blamed.
        now, busy, moved = time.monotonic(), any(lane.queue for lane in lanes), {}
        for partition, end in self._cluster.admin.offsets(list(offsets), "stable").items():
            offset = offsets[partition]
            status.lag["inputs" if partition.topic in self._cluster.topics.inputs else "internal"] += max(
                0, end - offset
            )
            before, since = self._last_moved.get(partition, (-1, now))
            if offset >= end or offset != before or busy or self._cluster.inbox.has_queued(partition):
                since = now
            else:
                status.stalled[str(partition)] = now - since
            moved[partition] = (offset, since)
        self._last_moved = moved
