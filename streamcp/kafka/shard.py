"""All that goes with one partition number: it is owned, committed and restored as a whole."""

import time

from streamcp.engine.compatibility import shape_of, tuning_of
from streamcp.kafka.lane import Lane
from streamcp.kafka.link import Link
from streamcp.kafka.state_topic import Cursor, cursor_write
from streamcp.kafka.transport import Outgoing, Partition


class Shard:
    def __init__(self, link: Link, number: int, resumed: Cursor) -> None:
        self.number = number
        self.resumed = resumed
        self.lanes = [Lane(link, name, number, lane.next) for name, lane in resumed.lanes.items()]
        self._link = link
        self._shape, self._tuning = shape_of(link.settings), tuning_of(link.settings)
        self._committed: Cursor | None = None

    def cursor(self, inputs: dict[Partition, int]) -> Cursor:
        return Cursor(
            self._shape,
            self.resumed.counts,
            [(*partition, offset) for partition, offset in sorted(inputs.items())],
            {lane.name: lane.cursor for lane in self.lanes},
            self._link.topics.group,
            self._link.topics.ids,
            self._tuning,
        )

    def pass_gaps(self) -> None:
        for lane in self.lanes:
            lane.next = max(lane.next, self._link.inbox.next_offset(lane.partition))

    def take_snapshots(self, everything: bool, deadline: float) -> None:
        state = self._link.topics.state
        for lane in self.lanes:
            for writes in lane.snapshots.due(everything):
                lane.outbox += [(state, self.number, key, value, None) for key, value in writes]
                if time.monotonic() > deadline:
                    break

    def messages(self, cursor: Cursor) -> list[Outgoing]:
        """What the next transaction must write. Nothing, if nothing has changed."""
        messages = [message for lane in self.lanes for message in lane.messages()]
        if messages or cursor != self._committed:
            messages.append((self._link.topics.state, self.number, *cursor_write(cursor), None))
        return messages

    def mark_committed(self, cursor: Cursor) -> None:
        self._committed = cursor
        for lane in self.lanes:
            lane.mark_committed()
