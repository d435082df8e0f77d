"""One partition of an internal topic, and the stage of the engine that it feeds."""

import time
import zlib
from collections import Counter, deque
from typing import Any

from streamcp.engine.engine import new_stage
from streamcp.engine.events import REJECTED, Output, encode
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Message, Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.state.snapshots import Snapshots
from streamcp.kafka.state.stored import LaneCursor
from streamcp.settings.changes import retuned, tuning_of
from streamcp.settings.sections import seconds


class Lane:
    def __init__(self, cluster: Cluster, name: str, number: int, next_offset: int) -> None:
        self.name = name
        self.partition = Partition(cluster.topics.lanes[name], number)
        self.stage = new_stage(name, cluster.settings)
        self.counters: Counter[str] = Counter()
        self.snapshots = Snapshots(name, self.stage, seconds(cluster.settings.kafka.snapshot_interval))
        self.queue: deque[Message] = deque()
        self.next = next_offset
        self.outbox: list[Outgoing] = []
        self.outputs: list[Output] = []  # the outbox's events, to be counted once committed
        self._cluster = cluster
        self._forwarded: list[tuple[Partition, wire.Entry]] = []
        self._tuning: dict[str, Any] | None = None

    @property
    def cursor(self) -> LaneCursor:
        floor = self.snapshots.floor
        return LaneCursor(self.next, self.next if floor is None else floor, self.snapshots.digest)

    def take(self, message: Message) -> None:
        """Process a message. One before `next` is being replayed, and puts nothing out again."""
        batch, snapshots = wire.batch_of(self.partition, message), self.snapshots
        if batch.tuning != self._tuning:
            self._tuning = batch.tuning
            self.stage.retune(retuned(self._cluster.settings, batch.tuning))
        self.stage.note_arrival(message.timestamp / 1000)
        live, since = message.offset >= self.next, (message.offset, time.monotonic())
        for place, entry in enumerate(batch.entries, message.offset * wire.PLACES_PER_OFFSET):
            tracked = snapshots.tracked.get(entry.key) if entry.has_key else None
            if tracked and place <= tracked.place:
                continue
            out: list[Output] = []
            self.stage.handle(entry.record(), out)
            crc = self._put_out(entry.key, out, tracked.output_crc if tracked else 0, live)
            if entry.has_key:
                snapshots.note(entry.key, place, crc, since)
        forwarded, counters = self.stage.take_forwarded(), self.stage.take_counters()
        for lane, record in forwarded if live else ():
            entry = wire.Entry.of(record)
            self._forwarded.append((self._cluster.topics.lane_of(lane, entry.key), entry))
        if live:
            self.counters += counters
        self.next = max(self.next, message.offset + 1)
        snapshots.earn(len(message.value or b""))

    def messages(self) -> list[Outgoing]:
        if not self._forwarded:
            return self.outbox
        return [*self.outbox, *wire.batches(tuning_of(self._cluster.settings), self._forwarded)]

    def mark_committed(self) -> None:
        self.outbox.clear()
        self.outputs.clear()
        self.counters.clear()
        self._forwarded.clear()

    def _put_out(self, key: str | None, out: list[Output], crc: int, live: bool) -> int:
        for output in out:
            data = encode(output.event)
            if output.channel != REJECTED:
                crc = zlib.crc32(data, crc)
            if live:
                self.outputs.append(output)
                self.outbox.append(self._cluster.topics.output(output.channel, key, data))
        return crc
