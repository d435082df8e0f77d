"""All that goes with one partition number: it is owned, committed and restored as a whole."""

import time

from streamcp.kafka.client.transport import Outgoing, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.lane import Lane
from streamcp.kafka.state.stored import Cursor, cursor_write
from streamcp.settings.changes import shape_of, tuning_of


class Shard:
    def __init__(self, cluster: Cluster, number: int, resumed: Cursor) -> None:
        self.number = number
        self.resumed = resumed
        self.lanes = [Lane(cluster, name, number, lane) for name, lane in resumed.lanes.items()]
        self._cluster = cluster
        self._shape, self._tuning = shape_of(cluster.settings), tuning_of(cluster.settings)
        self._committed: Cursor | None = None

    def cursor(self, inputs: dict[Partition, int]) -> Cursor:
        return Cursor(
            self._shape,
            self.resumed.counts,
            [(*partition, offset) for partition, offset in sorted(inputs.items())],
            {lane.name: lane.cursor for lane in self.lanes},
            self._cluster.topics.group,
            self._cluster.topics.ids,
            self._tuning,
        )

    def pass_gaps(self) -> None:
        for lane in self.lanes:
            if (offset := self._cluster.inbox.next_offset(lane.partition)) > lane.next:
                lane.next, lane.next_entry = offset, 0

    def take_snapshots(self, everything: bool, deadline: float, room: int) -> None:
        """Stops at the deadline, or when `room` bytes are used, but not before each lane has had a turn."""
        state = self._cluster.topics.state
        for lane in self.lanes:
            for writes in lane.snapshots.due(everything):
                lane.outbox += [(state, self.number, key, value, None) for key, value in writes]
                room -= sum(len(value or b"") for _, value in writes)
                if room <= 0 or time.monotonic() > deadline:
                    break

    def messages(self, cursor: Cursor) -> list[Outgoing]:
        """What the next transaction must write. Nothing, if nothing has changed."""
        messages = [message for lane in self.lanes for message in lane.messages()]
        if messages or cursor != self._committed:
            messages.append((self._cluster.topics.state, self.number, *cursor_write(cursor), None))
        return messages

    def mark_committed(self, cursor: Cursor) -> None:
        self._committed = cursor
        for lane in self.lanes:
            lane.mark_committed()
