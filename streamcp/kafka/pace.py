"""When to commit. A record passes through two commits, and each one that it misses costs it a whole interval."""

import time

LAST_LOOK = 0.01
LONGEST_MATCH = (
    1.0  # seconds of work for one slow commit. One that sat out a failover must not put off the next
)


class Pace:
    """A commit is due each interval. It waits up to half as long again for work that is nearly done."""

    def __init__(self, interval: float) -> None:
        self.interval = interval
        self._due = self._latest = time.monotonic()
        self._taken = 0

    @property
    def time_left(self) -> float:
        return max(self._due - time.monotonic(), 0.0)

    def goes_on(self, queued: int) -> bool:
        """After a message of the log: whether to take the next of those queued before committing."""
        self._taken += 1
        now = time.monotonic()
        if not queued:  # inputs have not been fetched meanwhile
            self._due = min(max(self._due, now + LAST_LOOK), self._latest)
            return False
        return now < (self._latest if queued <= self._taken else self._due)

    def committed(self, started: float) -> None:
        """Work gets as long as the commit took, or slow brokers would leave no time to catch up."""
        now = time.monotonic()
        self._due = max(
            started + self.interval, now + max(self.interval / 2, min(now - started, LONGEST_MATCH))
        )
        self._latest, self._taken = self._due + self.interval / 2, 0
