"""Event time, as far as records can be trusted with it.

A wrong clock and a real gap look alike, so there is a rule:

- A step of up to a quarter of the wait moves the clock at once. A longer jump counts once three records in a
  row have made it.
- A time more than `WILD` from the clock moves nothing. If a long run of records agrees on it, the clock starts
  again there, and all that waits starts its wait again too. So such a jump never ends a wait.
- A run of examples that are more than the wait behind the clock moves it back. Labels never do: they may trail.
"""

import math
from typing import Any

from msgspec import Struct

from streamcp.engine.labels.pending_store import PendingStore
from streamcp.records.times import WILD

WITNESSES = 3
STRAGGLERS = 16  # in a row: fewer are just late, and moving back for them would delay every wait
LONGEST_RUN = 100  # of wild times. A clock that rests on fewer records than this yields to as many
MOST_SUSPECTS = 64


def is_wild(gap: float, wait: float) -> bool:
    return abs(gap) > max(WILD, 4 * wait)


class EventClock(Struct, array_like=True):
    start: float = -math.inf
    now: float = -math.inf
    ahead: list[float] = []
    """The times of the latest records, if they have jumped."""
    weight: int = 0
    behind: int = 0
    wild: int = 0

    def trusts(self, time: float, wait: float, arrival: float | None) -> bool:
        if arrival is not None and time > arrival and is_wild(time - arrival, wait):
            return False
        return self.now == -math.inf or not is_wild(time - self.now, wait)

    def advance(self, time: float, wait: float, arrival: float | None, may_trail: bool = False) -> None:
        """`arrival` is when the record reached the ordered log, if there is one."""
        if not self.trusts(time, wait, arrival):
            self.wild += arrival is None or not is_wild(max(time - arrival, 0.0), wait)
            if self.wild >= max(WITNESSES, self.weight):
                self.start, self.now, self.ahead, self.weight, self.wild = time, time, [], self.wild, 0
            return
        self.wild, self.weight = 0, min(self.weight + 1, LONGEST_RUN)
        self.behind = self.behind + (not may_trail) if time < self.now - wait else 0
        if self.behind >= STRAGGLERS:
            self.start, self.now, self.behind = min(self.start, time), time, 0
        if time <= self.now + wait / 4:
            self.now = max(self.now, time)
            self.ahead.clear()
            return
        self.ahead.append(time)
        if len(self.ahead) >= WITNESSES:
            self.now = min(self.ahead)
            if self.start == -math.inf:
                self.start = self.now
            for seen in sorted(self.ahead):  # or the clock would stay two records behind for good
                self.now = seen if seen <= self.now + wait / 4 else self.now
            self.ahead = [seen for seen in self.ahead if seen > self.now]


class Wait(Struct):
    """What has run out by `now`."""

    length: float
    now: float
    start: float = -math.inf
    """An entry from before this waits from then."""
    latest: tuple[int, float] = (0, 0.0)
    """Entries below this number wait from this time at the latest, as the clock has been moved back to it."""
    unread: float = math.inf
    """No record that has yet to come is earlier than this, as far as is known."""
    reached: float = -math.inf
    """The time of the key's latest records. Once they are back near an entry's time, that was right after all."""

    def end(self, number: int, since: float) -> float:
        if number < self.latest[0] and self._is_from_the_future(since):
            since = min(since, self.latest[1])
        return max(since, self.start) + self.length

    def _is_from_the_future(self, since: float) -> bool:
        return since > max(self.now, self.reached) + self.length

    def overdue(self, store: PendingStore[Any], most: float = math.inf) -> list[int]:
        """The oldest entries, as far as they are. One from the future falls due with the next one that does."""
        due: list[int] = []
        suspect: list[int] = []
        for number in store:
            since = store.read(number)[1].since
            end = self.end(number, since)
            if since + self.length >= self.unread or len(due) >= most:
                break
            if self._is_from_the_future(end - self.length) and len(suspect) < MOST_SUSPECTS:
                suspect.append(number)
            elif self.now > end:
                due += [*suspect, number]
                suspect = []
            else:
                break
        return due
