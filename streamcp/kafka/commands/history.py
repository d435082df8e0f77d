"""`replay --from-kafka`: the ordered log through one offline engine. It writes nothing to the cluster."""

import heapq
import logging
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, structs

from streamcp.engine import Engine
from streamcp.engine.controls import KEYS, Expire, Idle, Notice, Outcomes
from streamcp.engine.published import ended, take_over
from streamcp.engine.results import Results
from streamcp.engine.state.snapshot import MODEL_CODE, Parts, Snapshot
from streamcp.errors import Refused, Stopped
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.signals import SIGNAL
from streamcp.kafka.state.reading import read_state
from streamcp.kafka.state.stored import AT_UPGRADE, Change, Cursor
from streamcp.kafka.topics import partition_of
from streamcp.records.record import CONTROL, SPLIT_LABEL, Record
from streamcp.settings.changes import LEVELS, differences, shape_of, tuning_of, whole_tuning, with_values
from streamcp.summary.summary import Summary

OF_WAITING = ("labels.wait", "limits.key_idle")
log = logging.getLogger("streamcp")
Step = tuple[int, Partition, tuple[Message, slice] | Change]
"""A commit, and so a change, may fall between two entries of a message."""


class History:
    def __init__(self, cluster: Cluster, imported: bytes | None) -> None:
        self.engine = Engine(cluster.settings)
        self._cluster = cluster
        self._imported = imported
        self._cursors: dict[Partition, Cursor] = {}
        self._changes: dict[Partition, list[Change]] = {}
        self._at_upgrade: dict[int, tuple[Change, list[tuple[str | None, Parts]]]] = {}
        cluster.topics.find(cluster.admin, cluster.topics.internal)
        for number in range(cluster.topics.counts[cluster.topics.state]):
            contents = cluster.inbox.finish(read_state(cluster, number))
            if cursor := contents.cursor:
                partition = Partition(cluster.topics.log, number)
                self._cursors[partition], self._changes[partition] = cursor, contents.history
                if upgrades := [change for change in self._changes[partition] if change.what == "upgrade"]:
                    keys = [(key, parts) for key, _, parts, _ in contents.snapshots(AT_UPGRADE)]
                    self._at_upgrade[number] = upgrades[-1], keys
        shape = shape_of(cluster.settings)
        self._other = {path for cursor in self._cursors.values() for path in differences(cursor.shape, shape)}
        self._ends = {partition: cursor.lanes[KEYS].next for partition, cursor in self._cursors.items()}
        self._starts = cluster.admin.offsets(list(self._ends), "start")
        self._reached = dict(self._starts)
        self._tried, self._tuning = self._settings_to_try(), dict[str, Any]()
        self._check_start()
        if self._other or self._tried:
            self.engine.keys.ignore_answers()

    @property
    def share_done(self) -> float:
        start = sum(self._starts.values())
        return (sum(self._reached.values()) - start) / max(1, sum(self._ends.values()) - start)

    def outputs(self, summary: Summary) -> Iterator[Results]:
        for _, partition, step in self._steps():
            if isinstance(step, Change):
                self._tune(partition, step.offset - (step.what not in ("all", "import")), self._tuning)
                out = self._apply(partition.number, step)
            else:
                message, part = step
                batch = wire.batch_of(partition, message)
                self._tune(partition, message.offset, batch.tuning)
                # The log says when waits ran out only for production's own keys and lengths of time.
                follows = "fields.key" not in self._other and self._tried.keys().isdisjoint(OF_WAITING)
                self.engine.keys.note_arrival(message.timestamp / 1000, batch.defers_expiry and follows)
                records = [entry.record() for entry in batch.entries[part] if entry.source != SIGNAL]
                summary.understanding.look_at([record for record in records if record.source != CONTROL])
                summary.records += sum(record.source not in (SPLIT_LABEL, CONTROL) for record in records)
                out = self._handle(records, follows)
                self._reached[partition] = min(message.offset + 1, self._ends[partition])
            out.relevel(self._cluster.settings.conformal.levels)
            yield out
        if not summary.records:
            raise Refused(f"{self._cluster.topics.log} holds nothing that `run` has processed")
        summary.take_stock(self.engine)

    def _tune(self, partition: Partition, offset: int, recorded: dict[str, Any]) -> None:
        tuning = (
            recorded
            if LEVELS in self._other
            else recorded | {LEVELS: self._cursors[partition].levels_at(offset)}
        )
        if tuning != self._tuning:
            self._tuning, settings = tuning, self._cluster.settings
            self.engine.keys.retune(with_values(settings, whole_tuning(tuning, settings) | self._tried))

    def _handle(self, records: list[Record], follows: bool) -> Results:
        if "fields.key" in self._other:
            return self.engine.handle_many(
                [structs.replace(r, key=UNSET) for r in records if r.source != CONTROL]
            )
        # The outcomes that the log holds for the fleet monitor are production's, which other settings would not give.
        stage, is_trial = self.engine.keys, bool(self._other or self._tried)
        for item in stage.read(records):
            if is_trial and isinstance(item, Notice) and isinstance(item.control, Outcomes):
                continue
            if follows or not (isinstance(item, Notice) and isinstance(item.control, Expire | Idle)):
                stage.take(item)
            # What came of those is in the log already, unless it is an end of waits that only this replay has.
            for _, record in stage.take_forwarded():
                if (
                    not follows
                    and record.source == CONTROL
                    and isinstance((own := Notice.of(record)).control, Expire | Idle)
                ):
                    stage.take(own)
        return stage.results(of_all_keys=is_trial)

    def _check_start(self) -> None:
        changes = [change for changes in self._changes.values() for change in changes]
        imports = {change.checksum for change in changes if change.what == "import"}
        if gone := [str(partition) for partition, start in self._starts.items() if start > 0]:
            log.warning(
                "streamcp: retention has deleted the start of %s, so this replay cannot equal production",
                ", ".join(gone),
            )
        if any(change.reshaped for change in changes):
            self._at_upgrade.clear()
            log.warning(
                "streamcp: production's settings changed at a reset or an import. This replay uses the present "
                "ones throughout, so it cannot equal production"
            )
        if self._at_upgrade:
            log.warning(
                "streamcp: production was upgraded. This replay can equal it only from the last upgrade on"
            )
        if self._imported is None:
            if imports:
                log.warning(
                    "streamcp: production imported a state file; to match it, pass that with --load-state"
                )
            return
        try:
            if zlib.crc32(self._imported) in imports:  # production's own levels may have changed since
                Snapshot.opened(
                    self._imported, self._cluster.settings, but=() if LEVELS in self._other else (LEVELS,)
                )
            else:
                self.engine = Engine.restore(self._cluster.settings, self._imported)
        except Stopped as error:
            raise Refused(f"--load-state: {error}") from None

    def _settings_to_try(self) -> dict[str, Any]:
        """Changeable settings follow the log, except where these differ from production's latest."""
        settings, given = self._cluster.settings, tuning_of(self._cluster.settings)
        latest = [whole_tuning(cursor.tuning, settings) for cursor in self._cursors.values()]
        return {
            path: given[path]
            for path in min((differences(given, each) for each in latest), key=len, default=[])
        }

    def _steps(self) -> Iterator[Step]:
        return heapq.merge(*map(self._steps_in, self._ends), key=lambda step: step[0])

    def _steps_in(self, partition: Partition) -> Iterator[Step]:
        inbox, changes, time, resume = self._cluster.inbox, deque(self._changes[partition]), 0, 0
        last, last_entries = self._ends[partition], self._cursors[partition].lanes[KEYS].next_entry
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

    def _apply(self, number: int, change: Change) -> Results:
        def affected(key: str | None) -> bool:
            return partition_of(key, change.shards) == number and (change.keys is None or key in change.keys)

        stage = self.engine.keys
        before = {key: stage.members[key] for key in stage.names if affected(key)}
        if change.what == "upgrade":
            last, keys = self._at_upgrade.get(number, (None, []))
            if change is last and not self._other:
                stage.drop(before)
                for key, parts in keys:
                    stage.load(key, {name: part for name, part in parts.items() if name != MODEL_CODE})
        elif change.what == "all" or change.what == "import":
            stage.drop(before)
            is_given = self._imported is not None and zlib.crc32(self._imported) == change.checksum
            imported = dict(Snapshot.from_bytes(self._imported or b"").keys) if is_given else {}
            for key in (loaded := list(filter(affected, imported))):
                stage.load(key, imported[key])
            if change.took_over:
                take_over(stage, loaded, before, same_events=True)
            goes_on = {alert.incident for key in loaded for alert in stage.members[key].open_incidents}
            stage.announce(
                ended(
                    a for state in before.values() for a in state.open_incidents if a.incident not in goes_on
                )
            )
        else:
            for key in before:
                stage.reset(key, change.what)
            stage.take_forwarded()
        return stage.results()
