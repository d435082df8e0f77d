"""All that goes with one partition number: it is owned, committed and restored as a whole."""

import time
from collections import deque

from streamcp.kafka.client.transport import Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.glance import Glancing
from streamcp.kafka.lane import Lane
from streamcp.kafka.serving.publisher import Publisher
from streamcp.kafka.state.stored import Cursor, Write, cursor_write
from streamcp.kafka.waits import Waits
from streamcp.release import __version__
from streamcp.settings.changes import LEVELS, shape_of, tuning_of


class Shard:
    def __init__(self, cluster: Cluster, number: int, resumed: Cursor) -> None:
        self.number = number
        self.resumed = resumed
        self.lanes = [Lane(cluster, name, number, resumed) for name in resumed.lanes]
        self.waits = Waits(cluster, number, {lane.name: lane for lane in self.lanes})
        self.upgrade: deque[Write] = (
            deque()
        )  # what is left to write of one. Until it is done, the shard does no work
        self.glancing = Glancing(resumed.glance)
        self.lanes[-1].on_results = self.glancing.add
        self._publisher: Publisher | None = None
        self._cluster = cluster
        self._shape, self._tuning = shape_of(cluster.settings), tuning_of(cluster.settings)
        self._committed: Cursor | None = None

    def cursor(self, inputs: dict[Partition, int]) -> Cursor:
        return Cursor(
            self._shape | {LEVELS: list(self.resumed.levels[-1][1])},
            self._cluster.topics.shaping_counts,
            [(*partition, offset) for partition, offset in sorted(inputs.items())],
            {lane.name: lane.cursor for lane in self.lanes},
            self._cluster.topics.group,
            self._cluster.topics.ids,
            self._tuning,
            self.resumed.levels,
            self.resumed.release if self.upgrade else __version__,
            self.glancing.glance,
        )

    def serve_readers(self, topic: tuple[int, str] | None) -> None:
        if topic != (self._publisher and self._publisher.topic):
            self.lanes[-1].changed = None
            self._publisher = Publisher(self._cluster, self.number, self.lanes[-1], topic) if topic else None

    def pass_gaps(self) -> None:
        for lane in self.lanes:
            if (offset := self._cluster.inbox.next_offset(lane.partition)) > lane.next:
                lane.next, lane.next_entry = offset, 0

    def take_snapshots(self, everything: bool, deadline: float, room: int) -> None:
        """Stops at the deadline, or when `room` bytes are used, but not before each lane has had a turn."""
        state = self._cluster.topics.state
        for lane in self.lanes:
            for writes in lane.snapshots.due(everything or bool(self.upgrade)):
                lane.outbox += [(state, self.number, key, value, None) for key, value in writes]
                room -= sum(len(value or b"") for _, value in writes)
                if room <= 0 or time.monotonic() > deadline:
                    break
        while self.upgrade and room > 0 and all(lane.snapshots.saved for lane in self.lanes):
            key, value = self.upgrade.popleft()
            self.lanes[-1].outbox.append((state, self.number, key, value, None))
            room -= len(value or b"")

    def messages(self, cursor: Cursor) -> list[Outgoing]:
        """What the next transaction must write. Nothing, if nothing has changed."""
        messages = [message for lane in self.lanes for message in lane.messages()]
        messages += self._publisher.messages(cursor.shape, cursor.tuning) if self._publisher else []
        if messages or cursor != self._committed:
            messages.append((self._cluster.topics.state, self.number, *cursor_write(cursor), None))
        return messages

    def mark_committed(self, cursor: Cursor) -> None:
        self._committed = cursor
        if self._publisher:
            self._publisher.mark_committed()
        for lane in self.lanes:
            lane.mark_committed()
