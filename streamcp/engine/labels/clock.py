"""A key's own event time."""

import math
from typing import Any

from streamcp.engine.labels.pending_store import PendingStore

WITNESSES = 3
MOST_SUSPECTS = 64


class EventClock:
    """Moves forward with the records. A long jump counts once three records in a row have made it."""

    __slots__ = ("_ahead", "now", "start")

    def __init__(
        self, start: float = -math.inf, now: float = -math.inf, ahead: list[float] | None = None
    ) -> None:
        self.start = start
        self.now = now
        self._ahead = ahead or []

    def advance(self, time: float, wait: float) -> None:
        if self.is_ahead(time, wait):
            self._ahead.append(time)
            if len(self._ahead) >= WITNESSES:
                self.now = min(self._ahead)
                if self.start == -math.inf:
                    self.start = self.now
                for seen in sorted(self._ahead):  # or the clock would stay two records behind for good
                    self.now = self.now if self.is_ahead(seen, wait) else seen
                self._ahead = [seen for seen in self._ahead if seen > self.now]
        else:
            self.now = max(self.now, time)
            self._ahead.clear()

    def is_ahead(self, time: float, wait: float) -> bool:
        return time > self.now + wait / 4

    def state(self) -> list[object]:
        return [self.start, self.now, self._ahead]


def overdue(store: PendingStore[Any], clock: EventClock, wait: float) -> list[int]:
    """The oldest entries, as far as their wait has run out. Each entry has its time in `since`.

    An entry from the far future cannot hold up the rest: it falls due with the next one that does.
    One from before the clock started waits from the clock's start.
    """
    due: list[int] = []
    suspect: list[int] = []
    for number in store:
        since = max(store.read(number)[1].since, clock.start)
        if clock.is_ahead(since, wait) and len(suspect) < MOST_SUSPECTS:
            suspect.append(number)
        elif clock.now > since + wait:
            due += [*suspect, number]
            suspect = []
        else:
            break
    return due
