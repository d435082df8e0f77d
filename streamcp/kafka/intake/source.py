"""One input partition, and what is known of the times of its records that have yet to be taken."""

import math
from collections import deque

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.engine.router import Address
from streamcp.kafka.client.transport import Message
from streamcp.records.reading import LABEL_ONLY
from streamcp.records.times import WILD


class Source:
    def __init__(self, shard: int, kind: int, offset: int, end: int, queue: deque[Message]) -> None:
        self.shard, self.kind = shard, kind
        self.offset, self.end = offset, end  # the next to take, and its end when that was last looked up
        self.queue = queue
        self.read: deque[Address | None] = deque()  # the first of the queue, with None for a tombstone
        self.uncommitted_records = self.uncommitted_tombstones = 0
        self.is_timed: bool | None = None  # None until a record has shown it
        self._times: deque[float] = deque()  # for each that is read. One without a time has the one before it
        self._last = self._latest = -math.inf
        self._last_stamp = -1
        self._disorder = 0.0  # the furthest that a record has been behind an earlier one

    def add(self, addresses: list[Address | None]) -> None:
        times = np.array([math.nan if address is None else address.time for address in addresses])
        for address, time in zip(addresses, times.tolist(), strict=True):
            if time == time:
                self._last, self.is_timed = time, True
            elif address and address.id:
                self.is_timed = bool(self.is_timed)
                self._disorder = math.inf if address.role == LABEL_ONLY else self._disorder
            self._times.append(self._last)
        self.read += addresses
        self._last_stamp = self.queue[len(self.read) - 1].timestamp
        if len(times := times[~np.isnan(times)]):
            sane = times[np.abs(times - np.partition(times, len(times) // 2)[len(times) // 2]) <= WILD]
            latest = np.maximum(np.maximum.accumulate(sane), self._latest)
            self._latest, self._disorder = (
                float(latest[-1]),
                max(self._disorder, float((latest - sane).max())),
            )

    def take(self) -> Address | None:
        self._times.popleft()
        self.offset = self.queue.popleft().offset + 1
        return self.read.popleft()

    def turns(self, by_event_time: bool) -> Array:
        """When each that is read is due: as soon as any after it is, so that one from the future holds up none."""
        stamps = self._times if by_event_time else (message.timestamp for message in self.queue)
        due: Array = np.minimum.accumulate(np.fromiter(stamps, float, len(self.read))[::-1])[::-1]
        return due

    def read_up_to(self, by_event_time: bool) -> float:
        return self._last if by_event_time else self._last_stamp

    def earliest_unread(self, is_all_read: bool) -> float:
        """Of the records that are not read yet, it takes none to be further out of order than any so far."""
        known = (
            -math.inf if math.isnan(address.time) else address.time
            for address in self.read
            if address and (address.role == LABEL_ONLY or not math.isnan(address.time))
        )
        return min(min(known, default=math.inf), math.inf if is_all_read else self._latest - self._disorder)
