"""Messages that have been fetched and not yet used, by partition."""

import logging
import time
from collections import deque
from collections.abc import Generator, Iterator
from typing import TypeVar

from streamcp.kafka.client.transport import Message, Partition, Reader, Unavailable, bytes_in

Result = TypeVar("Result")
Steps = Generator[bool, None, Result]
"""Work that can be left at any point. It yields False when it waits for messages, and True when it need not."""

REPORT_AFTER = 10.0
QUEUED_BYTES = 64 * 2**20  # shared evenly among the open partitions; a few commits' worth
log = logging.getLogger("streamcp")


class Inbox:
    def __init__(self, reader: Reader, patience: float) -> None:
        self.reader = reader
        self._patience = patience
        self._queues: dict[Partition, deque[Message]] = {}
        self._most: dict[Partition, int] = {}
        # For each poll that a queue still has messages of: the last offset, and their bytes.
        self._sizes: dict[Partition, deque[tuple[int, int]]] = {}
        self._paused: set[Partition] = set()
        self.progress: dict[Partition, float] = {}  # of the latest `until`, from 0 to 1

    def open(self, partition: Partition, offset: int, most: int) -> deque[Message]:
        """Start to fetch. Fetching rests while more than `most` messages, or its share of bytes, are queued."""
        self.close(partition)
        self.reader.add(partition, offset)
        self._most[partition], self._queues[partition], self._sizes[partition] = most, deque(), deque()
        return self._queues[partition]

    def close(self, partition: Partition) -> None:
        if partition in self._queues:
            self._pause(partition, False)
            self.reader.remove(partition)
            del self._queues[partition], self._most[partition], self._sizes[partition]

    def poll(self, timeout: float) -> None:
        if not self._queues:
            time.sleep(timeout)
            return
        for partition in self._queues:
            # Resuming costs a fetch, so it waits until three quarters are used.
            self._pause(partition, self._fullness(partition) > (0.25 if partition in self._paused else 1))
        for partition, messages in self.reader.poll(timeout).items():
            if partition in self._queues:
                self._queues[partition] += messages
                self._sizes[partition].append((messages[-1].offset, bytes_in(messages)))

    def has_queued(self, partition: Partition) -> bool:
        return bool(self._queues.get(partition))

    def next_offset(self, partition: Partition) -> int:
        """Markers, aborted messages and compaction leave gaps, so this may be past the last message seen."""
        queue = self._queues[partition]
        return queue[0].offset if queue else self.reader.position(partition)

    def until(self, partition: Partition, end: int) -> Iterator[Message | None]:
        """An open partition's messages before `end`, with None whenever the next has yet to be fetched."""
        queue, reached = self._queues[partition], -1
        since = reported = time.monotonic()
        start = self.next_offset(partition)
        while (offset := self.next_offset(partition)) < end:
            self.progress[partition] = (offset - start) / (end - start)
            yield queue.popleft() if queue else None
            now = time.monotonic()
            if offset != reached:
                reached, since, reported = offset, now, now
            elif now - reported > REPORT_AFTER:
                stalled = f"no progress in {partition} for {now - since:.0f} s, at offset {offset} of {end}"
                if now - since > self._patience:
                    raise Unavailable(stalled)
                log.warning("%s; a transaction that a dead worker left open has yet to time out", stalled)
                reported = now

    def finish(self, steps: Steps[Result]) -> Result:
        while True:
            try:
                if not next(steps):
                    self.poll(0.1)
            except StopIteration as done:
                result: Result = done.value
                return result

    def _fullness(self, partition: Partition) -> float:
        queue, sizes = self._queues[partition], self._sizes[partition]
        while sizes and not (queue and queue[0].offset <= sizes[0][0]):
            sizes.popleft()
        share = QUEUED_BYTES / len(self._queues)
        return max(len(queue) / self._most[partition], sum(size for _, size in sizes) / share)

    def _pause(self, partition: Partition, paused: bool) -> None:
        if paused != (partition in self._paused):
            self.reader.pause(partition, paused)
            self._paused ^= {partition}
