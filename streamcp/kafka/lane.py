"""One partition of an internal topic, and the stage of the engine that it feeds."""

import time
import zlib
from collections import deque
from typing import Any

from streamcp.engine.compatibility import retuned, tuning_of
from streamcp.engine.context import Context
from streamcp.engine.controls import KEYS
from streamcp.engine.directory import Directory
from streamcp.engine.events import REJECTED, Output, encode
from streamcp.engine.keyed import Keyed
from streamcp.engine.sections import seconds
from streamcp.engine.streams import Streams
from streamcp.kafka import wire
from streamcp.kafka.link import Link
from streamcp.kafka.snapshots import Snapshots
from streamcp.kafka.state_topic import LaneCursor
from streamcp.kafka.transport import Message, Outgoing, Partition


class Lane:
    def __init__(self, link: Link, name: str, number: int, next_offset: int) -> None:
        self.name = name
        self.partition = Partition(link.topics.lanes[name], number)
        self.keyed: Keyed[Any] = (Streams if name == KEYS else Directory)(Context(link.settings, link.secret))
        self.snapshots = Snapshots(name, self.keyed, seconds(link.settings.kafka.snapshot_interval))
        self.queue: deque[Message] = deque()
        self.next = next_offset
        self.outbox: list[Outgoing] = []
        self.outputs: list[Output] = []  # the outbox's events, to be counted once committed
        self._link = link
        self._forwarded: list[tuple[Partition, wire.Entry]] = []
        self._tuning: dict[str, Any] | None = None

    @property
    def cursor(self) -> LaneCursor:
        floor = self.snapshots.floor
        return LaneCursor(self.next, self.next if floor is None else floor, self.snapshots.digest)

    def take(self, message: Message) -> None:
        """Process a message. One before `next` is being replayed, and puts nothing out again."""
        batch, context, snapshots = wire.batch_of(self.partition, message), self.keyed.context, self.snapshots
        if batch.tuning != self._tuning:
            self._tuning = batch.tuning
            self.keyed.retune(retuned(self._link.settings, batch.tuning))
        context.arrival = message.timestamp / 1000
        live, since = message.offset >= self.next, (message.offset, time.monotonic())
        for place, entry in enumerate(batch.entries, message.offset * wire.PLACES_PER_OFFSET):
            tracked = snapshots.tracked.get(entry.key) if entry.has_key else None
            if tracked and place <= tracked.place:
                continue
            out: list[Output] = []
            self.keyed.handle(entry.record(), out)
            crc = self._put_out(entry.key, out, tracked.output_crc if tracked else 0, live)
            if entry.has_key:
                snapshots.note(entry.key, place, crc, since)
        for lane, record in context.forwarded if live else ():
            entry = wire.Entry.of(record)
            self._forwarded.append((self._link.topics.lane_of(lane, entry.key), entry))
        context.forwarded.clear()
        if not live:
            context.counters.clear()
        self.next = max(self.next, message.offset + 1)
        snapshots.earn(len(message.value or b""))

    def messages(self) -> list[Outgoing]:
        if not self._forwarded:
            return self.outbox
        return [*self.outbox, *wire.batches(tuning_of(self._link.settings), self._forwarded)]

    def mark_committed(self) -> None:
        self.outbox.clear()
        self.outputs.clear()
        self.keyed.context.counters.clear()
        self._forwarded.clear()

    def _put_out(self, key: str | None, out: list[Output], crc: int, live: bool) -> int:
        for output in out:
            data = encode(output.event)
            if output.channel != REJECTED:
                crc = zlib.crc32(data, crc)
            if live:
                self.outputs.append(output)
                self.outbox.append(self._link.topics.output(output.channel, key, data))
        return crc
