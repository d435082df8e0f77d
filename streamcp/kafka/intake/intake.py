"""From the input topics to the ordered log, where each key has one partition and one order."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from operator import attrgetter

import numpy as np

from streamcp.engine.router import Router
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.decoding import Decoder
from streamcp.kafka.intake.schemas import NotYet
from streamcp.kafka.intake.source import Source
from streamcp.kafka.signals import Ask
from streamcp.kafka.wire import Entry
from streamcp.records.record import ANY, LABEL, Record, batches
from streamcp.settings.changes import tuning_of

QUEUED = 20_000
LONGEST_TURN = 0.5


class Intake:
    """Serves all of a worker's shards, so that it can take their backlogs in order of time."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._decoder = Decoder(cluster.settings)
        self._router = Router(cluster.settings)
        self._tuning = tuning_of(cluster.settings)
        self._sources: dict[Partition, Source] = {}
        self._shards: set[int] = set()
        self._routed: list[tuple[int, Partition, Entry]] = []
        # For each shard, the latest question from each other, with where its inputs ended then.
        self._asked: dict[int, dict[int, tuple[Ask, dict[Partition, int]]]] = defaultdict(dict)
        self._ends: dict[Partition, int] | None = None  # of the inputs, if this commit has looked
        self._is_timed = cluster.settings.fields.time is not None
        self.tombstones = 0
        self.uncommitted_bytes = 0

    def start(self, shard: int, offsets: dict[Partition, int]) -> None:
        cluster = self._cluster
        self._shards.add(shard)
        for partition, end in cluster.admin.offsets(list(offsets), "stable").items():
            kind = LABEL if partition.topic == cluster.topics.labels else ANY
            queue = cluster.inbox.open(partition, offsets[partition], QUEUED)
            self._sources[partition] = Source(shard, kind, offsets[partition], end, queue)

    def follow_growth(self, counts: dict[str, int]) -> None:
        """Read the inputs' new partitions from their start."""
        topics = self._cluster.topics
        topics.follow_growth(counts)  # which a restore may have done already
        for shard in self._shards:
            if new := [partition for partition in topics.inputs_of(shard) if partition not in self._sources]:
                self.start(shard, self._cluster.admin.offsets(new, "start"))

    def drop(self, shard: int) -> None:
        for partition in self.offsets(shard):
            self._cluster.inbox.close(partition)
            del self._sources[partition]
        self._asked.pop(shard, None)
        self._shards.discard(shard)
        self._routed = [routed for routed in self._routed if routed[0] != shard]
        self.uncommitted_bytes = sum(len(entry.raw) for *_, entry in self._routed)
        if self._decoder.schemas:
            self._decoder.schemas.stop_waiting()  # the message that waited may have gone with the shard

    def offsets(self, shard: int) -> dict[Partition, int]:
        return {p: source.offset for p, source in self._sources.items() if source.shard == shard}

    def begin_commit(self) -> None:
        """Pass the gaps in the inputs' offsets. Every question so far was heard before this, so one look serves all."""
        self._ends = None
        for partition, source in self._sources.items():
            source.offset = max(source.offset, self._cluster.inbox.next_offset(partition))

    def work(self, room: int) -> None:
        """Route queued messages until they fill `room` bytes.

        A message whose schema is awaited stays queued, with all after it, so that no label overtakes.
        """
        if self._decoder.schemas and self._decoder.schemas.waiting:
            return
        self._read_ahead()
        topics, full = self._cluster.topics, self.uncommitted_bytes + room
        for source in self._in_turn():
            if (address := source.take()) is None:
                source.uncommitted_tombstones += 1
                continue
            source.uncommitted_records += 1
            for lane, routed in self._router.route(address):
                entry = Entry.of(routed)
                partition = (
                    topics.lane_of(lane, entry.key) if entry.has_key else Partition(topics.log, source.shard)
                )
                self._routed.append((source.shard, partition, entry))
                self.uncommitted_bytes += len(entry.raw)
            if self.uncommitted_bytes >= full:
                return

    def answers(self, shard: int, asks: list[Ask]) -> list[tuple[Ask, float]]:
        """Those asked so far that can be answered, each with the earliest time that is still unread (waits.py)."""
        if asks and self._ends is None:
            # A label that is on time may be in a partition that is new.
            self.follow_growth(self._cluster.admin.partition_counts(self._cluster.topics.inputs))
            self._ends = self._cluster.admin.offsets(list(self._sources), "stable")
        sources = {partition: source for partition, source in self._sources.items() if source.shard == shard}
        if asks and self._ends is not None:
            ends = {partition: self._ends[partition] for partition in sources}
            self._asked[shard].update((ask.shard, (ask, ends)) for ask in asks)
            for partition, end in ends.items():
                sources[partition].end = end
        found = []
        for ask, ends in list(self._asked[shard].values()):
            times = [
                self._earliest_unread(partition, sources[partition], end) for partition, end in ends.items()
            ]
            if len(known := [each for each in times if each is not None]) == len(times):
                found.append((ask, min(known, default=math.inf)))
                del self._asked[shard][ask.shard]
        return found

    def _earliest_unread(self, partition: Partition, source: Source, end: int) -> float | None:
        """None if it had better read on first, since the rest is short enough to be seen whole."""
        if source.offset >= end:
            return math.inf
        left = end - self._read_as_far_as(partition, source)
        return None if 0 < left <= QUEUED or source.is_timed is None else source.earliest_unread(left <= 0)

    def _read_as_far_as(self, partition: Partition, source: Source) -> int:
        if len(source.read) < len(source.queue):
            return source.queue[len(source.read)].offset
        return self._cluster.inbox.reader.position(partition)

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

    def _read_ahead(self) -> None:
        # Each new schema id costs a request, and a run of them must not put off the commit.
        most = wire.largest_record(self._cluster.topics.largest)
        deadline, schemas = time.monotonic() + LONGEST_TURN, self._decoder.schemas
        for partition, source in self._sources.items():
            records: list[Record | None] = []
            with suppress(NotYet):
                for message in islice(source.queue, len(source.read), None):
                    if schemas and time.monotonic() > deadline:
                        break
                    is_tombstone = message.value is None
                    records.append(
                        None
                        if is_tombstone
                        else _cut_to_size(self._decoder.record_of(partition, message, source.kind), most)
                    )
            if records:
                addresses = chain.from_iterable(map(self._router.addresses, batches(filter(None, records))))
                source.add([next(addresses) if record else None for record in records])

    def _in_turn(self) -> list[Source]:
        """The source of each record that is to be taken now, by event time if all have that, or else by timestamp.

        A partition with more to read holds the others back at the time that it has reached.
        """
        by_event_time = self._is_timed and all(
            source.is_timed is not False for source in self._sources.values()
        )
        horizon = math.inf
        for partition, source in self._sources.items():
            is_behind = source.offset < source.end and self._read_as_far_as(partition, source) < source.end
            if is_behind or len(source.read) < len(source.queue):
                horizon = min(horizon, source.read_up_to(by_event_time))
        sources = sorted((source for source in self._sources.values() if source.read), key=attrgetter("kind"))
        if not sources:
            return []
        turns = [due[due <= horizon] for due in (source.turns(by_event_time) for source in sources)]
        owners = np.repeat(np.arange(len(sources)), list(map(len, turns)))
        return [sources[at] for at in owners[np.argsort(np.concatenate(turns), kind="stable")].tolist()]


def _cut_to_size(record: Record, most: int) -> Record:
    if len(raw := record.raw or b"") > most:
        record.problem = ("too_large", f"{len(raw):,} bytes is more than the log takes ({most:,})")
        record.raw = raw[:most]
    return record
