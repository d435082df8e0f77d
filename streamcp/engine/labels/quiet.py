"""Keys that have gone quiet. Their own clocks have stopped, so their waits run on the stream's time.

The stream's time is the lower median of the times of the keys among the latest records, so no one key sets it. It
touches a key only once that key is quiet: absent from those records, and for far longer than is usual for it. The
key's time is then its last record's, plus what the stream has advanced since, and never past the stream's own. So a
key whose clock is merely offset from the others' waits as long as they do.

All this only proposes. What a key then does is a control record, which the ordered log holds.
"""

import heapq
import math
from collections import deque
from typing import Any

import msgspec
from msgspec import Struct

from streamcp.engine.labels.clock import EventClock, is_wild

LATEST = 32  # records: more would resist a longer burst from one wrong clock, and follow the stream later
QUIET_AFTER = 10  # usual gaps. Records that come at random leave such a gap once in 22,000 times
GAP_RATE = 0.1


class Seen(Struct, array_like=True, gc=False):
    """It is stored with its key, or each restart would begin the key's silence again."""

    time: float
    """Of the key's last record."""
    stream_time: float
    usual_gap: float = math.inf


class QuietKeys:
    def __init__(self) -> None:
        self.now = -math.inf
        self._epoch = EventClock()  # only to tell wild times
        self._latest: deque[tuple[str | None, float]] = deque(maxlen=LATEST)
        self._seen: dict[str | None, Seen] = {}
        self._alarms: list[tuple[float, bool, str]] = []  # a heap of stream times, each with a key
        self._next_alarm: dict[str | None, float] = {}
        self._records_needed = 0  # after a restart, before the stream's time is more than one key's word

    def note(self, key: str | None, time: float | None, wait: float, arrival: float | None) -> Seen:
        """A record of this key, with its time if that can be trusted."""
        if time is not None:
            epoch, start = self._epoch, self._epoch.start
            is_sane = epoch.trusts(time, wait, arrival)
            epoch.advance(time, wait, arrival)
            if not is_sane and epoch.start != start:  # the stream has gone to another time altogether
                self._start_again(time)
            if is_sane:
                self._latest.append((key, time))
                self._records_needed = max(self._records_needed - 1, 0)
                times = sorted(dict(self._latest).values())
                self.now = times[(len(times) - 1) // 2]
        if (seen := self._seen.get(key)) is None:
            seen = self._seen[key] = Seen(self.now if time is None else time, self.now)
        elif time is not None:
            gap, usual = abs(time - seen.time), seen.usual_gap
            seen.time, seen.usual_gap = time, gap if usual == math.inf else usual + GAP_RATE * (gap - usual)
        if self.now > -math.inf:  # or it has restarted, and had no record with a time since
            seen.stream_time = self.now
        self.set_alarm(key, self.now + wait / 4)
        return seen

    def _start_again(self, time: float) -> None:
        self._latest.clear()
        self.now = time
        for key, seen in self._seen.items():
            seen.stream_time = time
            self.set_alarm(key, -math.inf)

    def move_to(self, time: float) -> None:
        """For a stream that has no records of late, and has heard the time from elsewhere."""
        self._latest.clear()
        self.now, self._records_needed = max(self.now, time), 0

    def watch(self, key: str | None, seen: Seen) -> None:
        """A key from stored state."""
        self._seen[key] = seen
        if self.now == -math.inf < seen.stream_time:
            self._records_needed = LATEST
        self.set_alarm(key, -math.inf)

    def forget(self, key: str | None) -> None:
        self._seen.pop(key, None)
        self._next_alarm.pop(key, None)

    def set_alarm(self, key: str | None, time: float) -> None:
        if key in self._seen and time < self._next_alarm.get(key, math.inf):
            self._next_alarm[key] = time
            heapq.heappush(self._alarms, (time, key is None, key or ""))

    def to_look_at(self) -> list[str | None]:
        """The keys whose alarms have gone off."""
        keys = []
        while self._alarms and self._alarms[0][0] < self.now and not self._records_needed:
            time, is_null, name = heapq.heappop(self._alarms)
            if self._next_alarm.get(key := None if is_null else name) == time:
                del self._next_alarm[key]
                keys.append(key)
        return sorted(keys, key=lambda key: key or "") if keys else keys

    def last_time(self, key: str | None) -> float:
        return seen.time if (seen := self._seen.get(key)) else math.inf

    def time_past(self, key: str | None, deadline: float, wait: float) -> float | None:
        """The key's time, if it is quiet and that is past the deadline. If not, its alarm is set for then."""
        if (seen := self._seen.get(key)) is None or self.now == -math.inf or self._records_needed:
            return None
        # The stream had no time yet, or has come back from a restart in another time altogether.
        start = self._epoch.start
        if seen.stream_time == -math.inf or (
            seen.stream_time < start and is_wild(start - seen.stream_time, wait)
        ):
            seen.stream_time = self.now
        if seen.time == -math.inf:
            seen.time = self.now
        silence = max(deadline - seen.time, min(wait, max(wait / 4, QUIET_AFTER * seen.usual_gap)))
        is_comparable = not is_wild(seen.time - self.now, wait)
        when = max(seen.stream_time + silence, deadline if is_comparable else -math.inf)
        if self.now <= when or key in dict(self._latest):
            self.set_alarm(key, when)
            return None
        return min(seen.time + self.now - seen.stream_time, self.now if is_comparable else math.inf)

    def state(self) -> list[Any]:
        state: list[Any] = msgspec.to_builtins([self.now, self._epoch, list(self._latest)])
        return state

    def restore(self, state: list[Any]) -> None:
        form = tuple[float, EventClock, list[tuple[str | None, float]]]
        self.now, self._epoch, latest = msgspec.convert(state, form)
        self._latest.extend(latest)
