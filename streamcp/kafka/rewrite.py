"""Replacing all of a stopped pipeline's state, in one transaction."""

import contextlib
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from streamcp.engine.compatibility import shape_of
from streamcp.engine.controls import KEYS
from streamcp.engine.errors import Stopped
from streamcp.engine.sections import seconds
from streamcp.engine.snapshot import Parts
from streamcp.kafka import positions
from streamcp.kafka.connection import open_transport
from streamcp.kafka.link import Link
from streamcp.kafka.membership import Membership
from streamcp.kafka.restore import read_state
from streamcp.kafka.state_topic import Change, Cursor, LaneCursor, Stored, cursor_write, history_write
from streamcp.kafka.topics import partition_of
from streamcp.kafka.transactions import Transactions
from streamcp.kafka.transport import Grant, Outgoing, Partition
from streamcp.kafka.wire import PLACES_PER_OFFSET

log = logging.getLogger("streamcp")


class Rewrite:
    """Starts with no keys. What is not put in `keys` is erased."""

    def __init__(self, link: Link, grant: Grant, policy: positions.Policy | None) -> None:
        self._link = link
        self._grant = grant
        self.shards = link.topics.counts[link.topics.state]
        self.contents = [link.inbox.finish(read_state(link, number)) for number in range(self.shards)]
        self.stored = [contents.cursor for contents in self.contents]
        self.cursors = [self._cursor(number, policy) for number in range(self.shards)]
        self.keys: dict[str, list[tuple[str | None, Parts]]] = defaultdict(list)
        self.outputs: list[Outgoing] = []
        self._skipped = [0] * self.shards

    def keys_move(self, number: int) -> bool:
        """Whether this shard was stored under another partition count."""
        stored = self.stored[number]
        return bool(stored and stored.counts.get(self._link.topics.state, self.shards) != self.shards)

    def has_backlog(self, number: int) -> bool:
        inbox = self._link.inbox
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
                self._skipped[number] = end - lane.next
            lane.next = end

    def _end_of(self, lane: str, number: int) -> tuple[Partition, int]:
        partition = Partition(self._link.topics.lanes[lane], number)
        return partition, self._link.admin.offsets([partition], "end")[partition]

    def _cursor(self, number: int, policy: positions.Policy | None) -> Cursor:
        stored, every = self.stored[number], [cursor for cursor in self.stored if cursor]
        if policy is None and every:
            return positions.checked(self._link, number, stored)
        if every:  # with a new partition count, an input may have been another shard's
            inputs = [entry for cursor in every for entry in cursor.inputs]
            stored = msgspec.structs.replace(every[0], inputs=inputs, lanes=stored.lanes if stored else {})
        return positions.moved(self._link, number, stored, policy or "stored")

    def commit(self, change: Change | None) -> None:
        link, messages, now = self._link, self.outputs, int(1000 * time.time())
        writes = [
            dict[bytes, bytes | None].fromkeys(
                name for lane in link.topics.lanes for name in c.message_keys(lane)
            )
            for c in self.contents
        ]
        for lane, keys in self.keys.items():
            for key, parts in keys:
                number = partition_of(key, self.shards)
                place = self.cursors[number].lanes[lane].next * PLACES_PER_OFFSET - 1
                writes[number].update(Stored(lane, key).write({**parts}, place, 0))
        offsets: dict[Partition, int] = {}
        for number, (own, cursor) in enumerate(zip(writes, self.cursors, strict=True)):
            if change:
                here = msgspec.structs.replace(
                    change,
                    offset=cursor.lanes[KEYS].next - self._skipped[number],
                    shards=self.shards,
                    reshaped=cursor.shape != shape_of(link.settings),
                    skipped=self._skipped[number],
                    time=now,
                )
                own.update([history_write(len(self.contents[number].history), here)])
            cursor.shape = shape_of(link.settings)
            cursor.lanes = {name: LaneCursor(lane.next, lane.next) for name, lane in cursor.lanes.items()}
            own.update([cursor_write(cursor)])
            messages += [(link.topics.state, number, name, value, None) for name, value in own.items()]
            offsets |= positions.group_offsets(link, number, cursor)
        patient = open_transport(msgspec.structs.replace(link.settings.kafka, transaction_timeout="10m"))
        with contextlib.closing(
            Transactions(patient, f"{link.topics.group}.{uuid.uuid4().hex}")
        ) as transactions:
            transactions.commit(messages, offsets, self._grant)


@contextlib.contextmanager
def rewriting(link: Link, policy: positions.Policy | None) -> Iterator[Rewrite]:
    """Joins the group as its only member, so a worker that starts meanwhile makes the commit fail."""
    topics, kafka = link.topics, link.settings.kafka
    topics.prepare(link.admin)
    positions.require_same_internal_counts(link, {})
    _require_idle(link, topics.group)
    with contextlib.closing(Membership(link)) as membership:
        deadline = time.monotonic() + seconds(kafka.connect_timeout)
        while not (grant := membership.grant) or len(grant.tenures) < topics.counts[topics.log]:
            if time.monotonic() > deadline:
                raise _busy(topics.group)
            time.sleep(0.1)
        rewrite = Rewrite(link, grant, policy)
        for group in {cursor.group for cursor in rewrite.stored if cursor} - {"", topics.group}:
            _require_idle(link, group)
            rewrite = Rewrite(link, grant, policy)  # it may have committed while we waited
        yield rewrite


def _require_idle(link: Link, group: str) -> None:
    patience = seconds(link.settings.kafka.session_timeout) + 2  # a killed worker lingers this long
    if link.admin.member_count(group):
        log.warning("streamcp: waiting up to %.0f s for the group %s to have no workers", patience, group)
    deadline = time.monotonic() + patience
    while link.admin.member_count(group):
        if time.monotonic() > deadline:
            raise _busy(group)
        time.sleep(0.5)


def _busy(group: str) -> Stopped:
    return Stopped(f"the group {group} has workers running. Stop them all first")
