"""One partition of an internal topic, and the stage of the engine that it feeds."""

import logging
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import structs

from streamcp.engine.controls import KEYS, Notice, Restart
from streamcp.engine.engine import new_stage
from streamcp.engine.events import REJECTED, encode
from streamcp.engine.results import MARK, Results
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Message, Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.signals import SIGNAL, Accept, SetLevels, Signal, entry_of, signal_of
from streamcp.kafka.slicing import Slicing
from streamcp.kafka.state.snapshots import Snapshots
from streamcp.kafka.state.stored import Cursor, LaneCursor
from streamcp.records.record import CONTROL
from streamcp.settings.changes import LEVELS, tuning_of, whole_tuning, with_values
from streamcp.settings.sections import seconds

log = logging.getLogger("streamcp")


class Lane:
    def __init__(self, cluster: Cluster, name: str, number: int, cursor: Cursor) -> None:
        self.name, resumed = name, cursor.lanes[name]
        self._stored = cursor
        self.levels = cursor.levels_at(resumed.floor if name == KEYS else 0)
        self.partition = Partition(cluster.topics.lanes[name], number)
        self.stage = new_stage(name, with_values(cluster.settings, {LEVELS: self.levels}))
        self.replayed_from: int | None = None  # the time of the first message that it has taken
        self.counters: Counter[str] = Counter()
        self.snapshots = Snapshots(name, self.stage, seconds(cluster.settings.kafka.snapshot_interval))
        self.queue: deque[Message] = deque()
        self.next, self.next_entry = resumed.next, resumed.next_entry
        self.outbox: list[Outgoing] = []
        self.results: list[Results] = []  # the outbox's events, to be counted once committed
        self.uncommitted_bytes = 0
        self.on_results: Callable[[Results], None] | None = None
        self.changed: dict[str | None, float] | None = (
            None  # while readers follow: the keys to publish, and since when
        )
        self._cluster = cluster
        self._resumed = resumed
        self._slicing = Slicing()
        self._begun: tuple[wire.Batch, int] | None = None  # a message's batch, and its next entry
        self._forwarded: list[tuple[Partition, wire.Entry]] = []
        self._tuning: dict[str, Any] | None = None
        self._signals: list[Signal] = []

    @property
    def cursor(self) -> LaneCursor:
        place = self.snapshots.floor
        floor, entry = (
            (self.next, self.next_entry) if place is None else divmod(place, wire.PLACES_PER_OFFSET)
        )
        return LaneCursor(self.next, floor, self.snapshots.digest, self.next_entry, entry)

    def take(self, message: Message) -> None:
        """Process a message, or what is left of it."""
        while not self.take_slice(message):
            pass

    def take_slice(self, message: Message) -> bool:
        """Process a message's next few entries, and return whether they were its last.

        Those before the cursor are being replayed, and put nothing out again.
        """
        batch, start = self._begun or self._begin(message)
        stop, live = start + self._slicing.size, (message.offset, start) >= (self.next, self.next_entry)
        if message.offset == self.next and not live:
            stop = min(stop, self.next_entry)
        started, held = time.monotonic(), len(self.outbox)
        handled = self._take_entries(
            batch.entries[start:stop], message.offset * wire.PLACES_PER_OFFSET + start, live
        )
        self._slicing.note(handled, time.monotonic() - started)
        self.uncommitted_bytes += sum([len(output[3] or b"") for output in self.outbox[held:]])
        finished = stop >= len(batch.entries)
        self._begun = None if finished else (batch, stop)
        if live:
            self.next, self.next_entry = (message.offset + 1, 0) if finished else (message.offset, stop)
        if finished:
            self.snapshots.earn(len(message.value or b""))
        return finished

    def rests_at_cursor(self, message: Message) -> bool:
        """Whether a replay has come to the end of what was committed of this message."""
        return self._begun is not None and (message.offset, self._begun[1]) >= (self.next, self.next_entry)

    def _begin(self, message: Message) -> tuple[wire.Batch, int]:
        batch = wire.batch_of(self.partition, message)
        levels, settings = (
            self._stored.levels_at(message.offset if self.name == KEYS else 0),
            self._cluster.settings,
        )
        if batch.tuning != self._tuning or levels != self.levels:
            self._tuning, self.levels = batch.tuning, levels
            self.stage.retune(with_values(settings, whole_tuning(batch.tuning, settings) | {LEVELS: levels}))
        self.stage.note_arrival(message.timestamp / 1000, batch.defers_expiry)
        self.replayed_from = self.replayed_from or message.timestamp
        return batch, self._resumed.floor_entry if message.offset == self._resumed.floor else 0

    def _take_entries(self, entries: list[wire.Entry], first_place: int, live: bool) -> int:
        """Return how many the stage handled, as no snapshot covered them."""
        stage, tracked = self.stage, self.snapshots.tracked
        fresh = [
            (place, entry)
            for place, entry in enumerate(entries, first_place)
            if entry.source != SIGNAL
            and not (entry.has_key and (known := tracked.get(entry.key)) and place <= known.place)
        ]
        for signal in [signal_of(entry) for entry in entries if entry.source == SIGNAL] if live else ():
            self._hear(signal, first_place // wire.PLACES_PER_OFFSET)
        taken, keys = [], stage.names
        for (place, entry), item in zip(
            fresh, stage.read([entry.record() for _, entry in fresh]), strict=True
        ):
            stage.take(item)
            stage.mark()
            taken.append((place, entry, entry.key in keys))
        results = stage.results()
        self._put_out(taken, results, (first_place, time.monotonic()), live)
        counters = stage.take_counters()
        if live:
            self.collect_forwarded()
            self.counters.update(counters)
            self.results.append(results)
            if self.on_results:
                self.on_results(results)
            if self.changed is not None:
                controlled = (entry.key for _, entry in fresh if entry.source == CONTROL)
                for key in {*results.outcome_keys, *controlled} - self.changed.keys():
                    self.changed[key] = time.time()
        else:
            stage.take_forwarded()
        return len(fresh)

    def _hear(self, signal: Signal, offset: int) -> None:
        if isinstance(signal, Accept):
            restarts = (Notice(key, Restart("monitors")).record for key in self.stage.names)
            self._forwarded += [(self.partition, wire.Entry.of(record)) for record in restarts]
        elif not isinstance(signal, SetLevels):
            self._signals.append(signal)
        elif signal.epsilons != self._stored.levels[-1][1]:
            self._stored.levels = [*self._stored.levels, (offset + 1, signal.epsilons)]
            is_behind = signal.epsilons != self._cluster.settings.conformal.levels
            note = ". This worker's file says otherwise; it follows the log" * is_behind
            log.info(
                "partition %d now serves epsilon %s%s", self.partition.number, list(signal.epsilons), note
            )

    def take_signals(self) -> list[Signal]:
        signals, self._signals = self._signals, []
        return signals

    def signal(self, lane: str, shards: Iterable[int], signal: Signal) -> None:
        """It follows all that this lane has forwarded."""
        topic = self._cluster.topics.lanes[lane]
        self._forwarded += [(Partition(topic, number), entry_of(signal)) for number in sorted(shards)]

    def tell(self, notice: Notice) -> None:
        entry = wire.Entry.of(notice.record)
        self._forwarded.append((self._cluster.topics.lane_of(KEYS, entry.key), entry))

    def collect_forwarded(self) -> None:
        for lane, record in self.stage.take_forwarded():
            entry = wire.Entry.of(record)
            self._forwarded.append((self._cluster.topics.lane_of(lane, entry.key), entry))
            self.uncommitted_bytes += len(entry.raw)

    def messages(self) -> list[Outgoing]:
        if not self._forwarded:
            return self.outbox
        return [*self.outbox, *wire.batches(tuning_of(self._cluster.settings), self._forwarded)]

    def mark_committed(self) -> None:
        self.outbox.clear()
        self.results = []
        self.counters.clear()
        self._forwarded.clear()
        self.uncommitted_bytes = 0

    def _put_out(
        self,
        taken: list[tuple[int, wire.Entry, bool]],
        results: Results,
        since: tuple[int, float],
        live: bool,
    ) -> None:
        """Each entry comes with its place, and whether its key then existed."""
        snapshots, output = self.snapshots, self._cluster.topics.output
        events = zip(results.order, results.in_order(), strict=True)
        for place, entry, exists in taken:
            crc = known.output_crc if (known := snapshots.tracked.get(entry.key)) else 0
            for channel, event in events:
                if channel == MARK:
                    break
                data = encode(event)
                if channel != REJECTED:
                    crc = zlib.crc32(data, crc)
                elif len(data) > (most := wire.largest_record(self._cluster.topics.largest)):
                    # Escapes may take six bytes for one.
                    data = encode(
                        structs.replace(
                            event, record=event.record[: most // 8], record_base64=None, truncated=True
                        )
                    )
                if live:
                    self.outbox.append(output(channel, entry.key, data))
            if entry.has_key:
                snapshots.note(entry.key, exists, place, crc, since)
