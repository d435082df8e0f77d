"""Replacing all of a stopped pipeline's state, in one transaction."""

import contextlib
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from streamcp.engine.controls import KEYS
from streamcp.engine.state.snapshot import Parts
from streamcp.errors import Stopped
from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.transport import Grant, Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.commit import Transactions
from streamcp.kafka.membership import Membership
from streamcp.kafka.state import positions
from streamcp.kafka.state.reading import read_state
from streamcp.kafka.state.stored import Change, Cursor, LaneCursor, Stored, cursor_write, history_write
from streamcp.kafka.topics import partition_of
from streamcp.kafka.wire import PLACES_PER_OFFSET
from streamcp.settings.changes import LEVELS, differences, shape_of
from streamcp.settings.sections import seconds

log = logging.getLogger("streamcp")


class Rewrite:
    """Starts with no keys. What is not put in `keys` is erased."""

    def __init__(self, cluster: Cluster, grant: Grant, policy: positions.Policy | None) -> None:
        self._cluster = cluster
        self._grant = grant
        self.shards = cluster.topics.counts[cluster.topics.state]
        self.contents = [cluster.inbox.finish(read_state(cluster, number)) for number in range(self.shards)]
        self.stored = [contents.cursor for contents in self.contents]
        self.cursors = [self._cursor(number, policy) for number in range(self.shards)]
        self.keys: dict[str, list[tuple[str | None, Parts]]] = defaultdict(list)
        self.outputs: list[Outgoing] = []
        self._skipped: dict[
            int, tuple[int, int]
        ] = {}  # the offset and entry at which each shard's skip starts

    def keys_move(self, number: int) -> bool:
        """Whether this shard was stored under another partition count."""
        stored = self.stored[number]
        return bool(stored and stored.counts.get(self._cluster.topics.state, self.shards) != self.shards)

    def has_backlog(self, number: int) -> bool:
        inbox = self._cluster.inbox
        for name, lane in self.cursors[number].lanes.items():
            partition, end = self._end_of(name, number)
            inbox.open(partition, lane.next, 1)
            try:
                for message in inbox.until(partition, end):
                    if message:
                        return True
                    inbox.poll(0.1)
            finally:
                inbox.close(partition)
        return False

    def skip_backlog(self, number: int) -> None:
        for name, lane in self.cursors[number].lanes.items():
            end = self._end_of(name, number)[1]
            if name == KEYS:
                self._skipped[number] = lane.next, lane.next_entry
            lane.next, lane.next_entry = end, 0

    def _end_of(self, lane: str, number: int) -> tuple[Partition, int]:
        partition = Partition(self._cluster.topics.lanes[lane], number)
        return partition, self._cluster.admin.offsets([partition], "end")[partition]

    def _cursor(self, number: int, policy: positions.Policy | None) -> Cursor:
        stored, every = self.stored[number], [cursor for cursor in self.stored if cursor]
        if policy is None and every:
            return positions.checked(self._cluster, number, stored)
        if every:  # with a new partition count, an input may have been another shard's
            inputs = [entry for cursor in every for entry in cursor.inputs]
            stored = msgspec.structs.replace(
                every[0],
                inputs=inputs,
                lanes=stored.lanes if stored else {},
                levels=(stored or every[0]).levels,
            )
        return positions.moved(self._cluster, number, stored, policy or "stored")

    def commit(self, change: Change | None) -> None:
        cluster, messages, now = self._cluster, self.outputs, int(1000 * time.time())
        writes = [
            dict[bytes, bytes | None].fromkeys(
                name for lane in cluster.topics.lanes for name in c.message_keys(lane)
            )
            for c in self.contents
        ]
        for lane, keys in self.keys.items():
            for key, parts in keys:
                number = partition_of(key, self.shards)
                at = self.cursors[number].lanes[lane]
                place = at.next * PLACES_PER_OFFSET + at.next_entry - 1
                writes[number].update(Stored(lane, key).write({**parts}, place, 0))
        offsets: dict[Partition, int] = {}
        shape = shape_of(cluster.settings)
        for number, (own, cursor) in enumerate(zip(writes, self.cursors, strict=True)):
            if change:
                at = cursor.lanes[KEYS]
                offset, entry = self._skipped.get(number, (at.next, at.next_entry))
                here = msgspec.structs.replace(
                    change,
                    offset=offset,
                    entry=entry,
                    shards=self.shards,
                    reshaped=bool(set(differences(cursor.shape, shape)) - {LEVELS}),
                    skipped=at.next - offset,
                    time=now,
                )
                own.update([history_write(len(self.contents[number].history), here)])
            levels = cluster.settings.conformal.levels
            if change and change.what in ("all", "import") and levels != cursor.levels[-1][1]:
                cursor.levels = [*cursor.levels, (cursor.lanes[KEYS].next, levels)]
            cursor.shape = shape | {LEVELS: list(cursor.levels[-1][1])}
            cursor.lanes = {
                name: LaneCursor(at.next, at.next, 0, at.next_entry, at.next_entry)
                for name, at in cursor.lanes.items()
            }
            own.update([cursor_write(cursor)])
            messages += [(cluster.topics.state, number, name, value, None) for name, value in own.items()]
            offsets |= positions.group_offsets(cluster, number, cursor)
        patient = open_transport(msgspec.structs.replace(cluster.settings.kafka, transaction_timeout="10m"))
        with contextlib.closing(
            Transactions(patient, f"{cluster.topics.group}.{uuid.uuid4().hex}")
        ) as transactions:
            transactions.commit(messages, offsets, self._grant)


@contextlib.contextmanager
def rewriting(cluster: Cluster, policy: positions.Policy | None) -> Iterator[Rewrite]:
    """Joins the group as its only member, so a worker that starts meanwhile makes the commit fail."""
    topics, kafka = cluster.topics, cluster.settings.kafka
    topics.prepare(cluster.admin)
    positions.require_same_internal_counts(cluster, {})
    _require_idle(cluster, topics.group)
    with contextlib.closing(Membership(cluster)) as membership:
        deadline = time.monotonic() + seconds(kafka.connect_timeout)
        while not (grant := membership.grant) or len(grant.tenures) < topics.counts[topics.log]:
            if time.monotonic() > deadline:
                raise _busy(topics.group)
            time.sleep(0.1)
        rewrite = Rewrite(cluster, grant, policy)
        for group in {cursor.group for cursor in rewrite.stored if cursor} - {"", topics.group}:
            _require_idle(cluster, group)
            rewrite = Rewrite(cluster, grant, policy)  # it may have committed while we waited
        yield rewrite


def _require_idle(cluster: Cluster, group: str) -> None:
    patience = seconds(cluster.settings.kafka.session_timeout) + 2  # a killed worker lingers this long
    if cluster.admin.member_count(group):
        log.warning("streamcp: waiting up to %.0f s for the group %s to have no workers", patience, group)
    deadline = time.monotonic() + patience
    while cluster.admin.member_count(group):
        if time.monotonic() > deadline:
            raise _busy(group)
        time.sleep(0.5)


def _busy(group: str) -> Stopped:
    return Stopped(f"the group {group} has workers running. Stop them all first")
