"""From the input topics to the ordered log, where each key has one partition and one order."""

import math
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain

from streamcp.engine.router import Router
from streamcp.kafka import wire
from streamcp.kafka.client.transport import LARGEST_MESSAGE, Message, Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.decoding import Decoder
from streamcp.kafka.intake.schemas import NotYet
from streamcp.kafka.wire import Entry
from streamcp.records.record import ANY, LABEL, Record, batches
from streamcp.settings.changes import tuning_of

LARGEST_RECORD = LARGEST_MESSAGE - 2**20
QUEUED = 20_000
LONGEST_TURN = 0.5


class Source:
    """One input partition."""

    def __init__(self, shard: int, kind: int, offset: int, backlog_end: int, queue: deque[Message]) -> None:
        self.shard = shard
        self.kind = kind
        self.offset = offset
        self.backlog_end = backlog_end
        self.queue = queue
        self.time = -1
        self.uncommitted_records = self.uncommitted_tombstones = 0


class Intake:
    """Serves all of a worker's shards, so that it can take their backlogs in order of time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._decoder = Decoder(cluster.settings)
        self._router = Router(cluster.settings)
        self._tuning = tuning_of(cluster.settings)
        self._sources: dict[Partition, Source] = {}
        self._routed: list[tuple[int, Partition, Entry]] = []
        self.tombstones = 0
        self.uncommitted_bytes = 0

    def start(self, shard: int, offsets: dict[Partition, int]) -> None:
        cluster = self._cluster
        for partition, end in cluster.admin.offsets(list(offsets), "stable").items():
            kind = LABEL if partition.topic == cluster.topics.labels else ANY
            queue = cluster.inbox.open(partition, offsets[partition], QUEUED)
            self._sources[partition] = Source(shard, kind, offsets[partition], end, queue)

    def drop(self, shard: int) -> None:
        for partition in self.offsets(shard):
            self._cluster.inbox.close(partition)
            del self._sources[partition]
        self._routed = [routed for routed in self._routed if routed[0] != shard]
        self.uncommitted_bytes = sum(len(entry.raw) for *_, entry in self._routed)
        if self._decoder.schemas:
            self._decoder.schemas.stop_waiting()  # the message that waited may have gone with the shard

    def offsets(self, shard: int) -> dict[Partition, int]:
        return {p: source.offset for p, source in self._sources.items() if source.shard == shard}

    def pass_gaps(self) -> None:
        for partition, source in self._sources.items():
            source.offset = max(source.offset, self._cluster.inbox.next_offset(partition))

    def work(self, room: int) -> None:
        """Route queued messages until they fill `room` bytes.

        A message whose schema is awaited stays queued, with all after it, so that no label overtakes.
        """
        if self._decoder.schemas and self._decoder.schemas.waiting:
            return
        # Each new schema id costs a request, and a run of them must not put off the commit.
        ready, deadline = self._ready(), time.monotonic() + LONGEST_TURN
        shards, records = [], []
        for *_, partition, source, message in ready:
            if message.value is None:
                source.uncommitted_tombstones += 1
            else:
                try:
                    record = _cut_to_size(self._decoder.record_of(partition, message, source.kind))
                except NotYet:
                    break
                source.uncommitted_records += 1
                shards.append(source.shard)
                records.append(record)
                room -= len(record.raw or b"")
            source.queue.popleft()
            source.time, source.offset = max(source.time, message.timestamp), message.offset + 1
            if room <= 0 or (self._decoder.schemas and time.monotonic() > deadline):
                break
        self._route(shards, records)

    def messages(self) -> Iterator[Outgoing]:
        return wire.batches(self._tuning, (routed[1:] for routed in self._routed))

    def mark_committed(self) -> tuple[int, int]:
        """Return how many records and tombstones that was."""
        self._routed.clear()
        self.uncommitted_bytes = 0
        records = sum(source.uncommitted_records for source in self._sources.values())
        tombstones = sum(source.uncommitted_tombstones for source in self._sources.values())
        for source in self._sources.values():
            source.uncommitted_records = source.uncommitted_tombstones = 0
        self.tombstones += tombstones
        return records, tombstones

    def _ready(self) -> list[tuple[int, int, int, Partition, Source, Message]]:
        """The queued messages up to the horizon, in order of time, and each partition's in its own order."""
        horizon = self._horizon()
        ready: list[tuple[int, int, int, Partition, Source, Message]] = []
        for partition, source in self._sources.items():
            latest = source.time
            for message in source.queue:
                if message.timestamp > horizon:
                    break
                latest = max(latest, message.timestamp)
                ready.append((latest, source.kind, len(ready), partition, source, message))
        return sorted(ready)

    def _horizon(self) -> float:
        """The time that every backlog has been fetched up to. A partition that has none holds nothing up."""
        horizon = math.inf
        for partition, source in self._sources.items():
            if (
                source.offset < source.backlog_end
                and self._cluster.inbox.reader.position(partition) < source.backlog_end
            ):
                horizon = min(horizon, max([source.time, *(message.timestamp for message in source.queue)]))
        return horizon

    def _route(self, shards: list[int], records: list[Record]) -> None:
        topics, routes = self._cluster.topics, chain.from_iterable(map(self._router.route, batches(records)))
        for shard, route in zip(shards, routes, strict=True):
            for lane, routed in route:
                entry = Entry.of(routed)
                partition = topics.lane_of(lane, entry.key) if entry.has_key else Partition(topics.log, shard)
                self._routed.append((shard, partition, entry))
                self.uncommitted_bytes += len(entry.raw)


def _cut_to_size(record: Record) -> Record:
    if len(raw := record.raw or b"") > LARGEST_RECORD:
        record.problem = ("too_large", f"{len(raw):,} bytes is more than the log takes ({LARGEST_RECORD:,})")
        record.raw = raw[:LARGEST_RECORD]
    return record
