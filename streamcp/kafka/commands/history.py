"""`replay --from-kafka`: the ordered log through one offline engine. It writes nothing to the cluster."""

import heapq
import logging
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, structs

from streamcp.engine import Engine
from streamcp.engine.controls import KEYS
from streamcp.engine.results import Results
from streamcp.engine.state.snapshot import Snapshot
from streamcp.errors import Refused
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.restore import read_state
from streamcp.kafka.state.stored import Change
from streamcp.kafka.topics import partition_of
from streamcp.records.record import CONTROL, SPLIT_LABEL, Record
from streamcp.settings.changes import differences, retuned, shape_of, tuning_of
from streamcp.summary.summary import Summary

log = logging.getLogger("streamcp")
Step = tuple[int, Partition, tuple[Message, slice] | Change]
"""A commit, and so a change, may fall between two entries of a message."""


class History:
    def __init__(self, cluster: Cluster, imported: bytes | None) -> None:
        self.engine = Engine(cluster.settings)
        self._cluster = cluster
        self._imported = imported
        self._ends: dict[Partition, int] = {}
        self._last_entries: dict[Partition, int] = {}  # how many are committed of the message at the end
        self._changes: dict[Partition, list[Change]] = {}
        self._tunings: list[dict[str, Any]] = []
        self._same_keys = True
        cluster.topics.find(cluster.admin, cluster.topics.internal)
        for number in range(cluster.topics.counts[cluster.topics.state]):
            contents, partition = (
                cluster.inbox.finish(read_state(cluster, number)),
                Partition(cluster.topics.log, number),
            )
            if cursor := contents.cursor:
                self._ends[partition], self._changes[partition] = cursor.lanes[KEYS].next, contents.history
                self._last_entries[partition] = cursor.lanes[KEYS].next_entry
                self._tunings.append(cursor.tuning)
                self._same_keys &= "fields.key" not in differences(cursor.shape, shape_of(cluster.settings))
        self._starts = cluster.admin.offsets(list(self._ends), "start")
        self._reached = dict(self._starts)
        self._check_start()

    @property
    def share_done(self) -> float:
        start = sum(self._starts.values())
        return (sum(self._reached.values()) - start) / max(1, sum(self._ends.values()) - start)

    def outputs(self, summary: Summary) -> Iterator[Results]:
        tried, recorded = self._settings_to_try(), None
        for _, partition, step in self._steps():
            if isinstance(step, Change):
                self._apply(partition.number, step)
                out = self.engine.keys.results()
            else:
                message, part = step
                batch = wire.batch_of(partition, message)
                entries = batch.entries[part]
                if batch.tuning != recorded:
                    recorded = batch.tuning
                    tuning = {path: value for path, value in (recorded | tried).items() if value is not None}
                    self.engine.keys.retune(retuned(self._cluster.settings, tuning))
                self.engine.keys.note_arrival(message.timestamp / 1000)
                records = [entry.record() for entry in entries]
                summary.understanding.look_at([record for record in records if record.source != CONTROL])
                summary.records += sum(record.source not in (SPLIT_LABEL, CONTROL) for record in records)
                out = self._handle(records)
                self._reached[partition] = min(message.offset + 1, self._ends[partition])
            yield out
        if not summary.records:
            raise Refused(f"{self._cluster.topics.log} holds nothing that `run` has processed")
        summary.take_stock(self.engine)

    def _handle(self, records: list[Record]) -> Results:
        if not self._same_keys:
            return self.engine.handle_many(
                [structs.replace(r, key=UNSET) for r in records if r.source != CONTROL]
            )
        stage = self.engine.keys
        for item in stage.read(records):
            stage.take(item)
        stage.take_forwarded()  # what came of these is in the log already
        return stage.results()

    def _check_start(self) -> None:
        imports = {c.checksum for changes in self._changes.values() for c in changes if c.what == "import"}
        if gone := [str(partition) for partition, start in self._starts.items() if start > 0]:
            log.warning(
                "streamcp: retention has deleted the start of %s, so this replay cannot equal production",
                ", ".join(gone),
            )
        if any(change.reshaped for changes in self._changes.values() for change in changes):
            log.warning(
                "streamcp: production's settings changed at a reset or an import. This replay uses the present "
                "ones throughout, so it cannot equal production"
            )
        if self._imported is None and imports:
            log.warning(
                "streamcp: production imported a state file; to match it, pass that with --load-state"
            )
        elif self._imported is not None and zlib.crc32(self._imported) not in imports:
            self.engine = Engine.restore(self._cluster.settings, self._imported)

    def _settings_to_try(self) -> dict[str, Any]:
        """Changeable settings follow the log, except where these differ from production's latest."""
        given = tuning_of(self._cluster.settings)
        return {
            path: given.get(path)
            for path in min((differences(given, latest) for latest in self._tunings), key=len, default=[])
        }

    def _steps(self) -> Iterator[Step]:
        return heapq.merge(*map(self._steps_in, self._ends), key=lambda step: step[0])

    def _steps_in(self, partition: Partition) -> Iterator[Step]:
        inbox, changes, time, resume = self._cluster.inbox, deque(self._changes[partition]), 0, 0
        last, last_entries = self._ends[partition], self._last_entries[partition]
        if self._starts[partition] < (end := last + bool(last_entries)):
            inbox.open(partition, self._starts[partition], 200)
            for message in inbox.until(partition, end):
                if message is None:
                    inbox.poll(0.1)
                    continue
                start = 0
                while changes and changes[0].offset <= message.offset:
                    change = changes.popleft()
                    if change.offset == message.offset and change.entry > start:
                        time = max(time, message.timestamp)
                        yield time, partition, (message, slice(start, change.entry))
                        start = change.entry
                    time, resume = max(time, change.time), change.offset + change.skipped
                    yield time, partition, change
                if message.offset >= resume:
                    time = max(time, message.timestamp)
                    yield (
                        time,
                        partition,
                        (message, slice(start, last_entries if message.offset == last else None)),
                    )
            inbox.close(partition)
        yield from ((max(time, change.time), partition, change) for change in changes)

    def _apply(self, number: int, change: Change) -> None:
        def affected(key: str | None) -> bool:
            return partition_of(key, change.shards) == number and (change.keys is None or key in change.keys)

        stage = self.engine.keys
        for key in list(filter(affected, stage.names)):
            if change.what == "all" or change.what == "import":
                stage.drop([key])
            else:
                stage.reset(key, change.what)
        if change.what == "import" and self._imported and zlib.crc32(self._imported) == change.checksum:
            for key, parts in Snapshot.from_bytes(self._imported).keys:
                if affected(key):
                    stage.load(key, parts)
