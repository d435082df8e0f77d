"""Records that a reader has yet to publish."""

import threading
from collections import deque
from contextlib import closing
from itertools import islice

from streamcp.kafka.cluster import Cluster
from streamcp.kafka.topics import partition_of

MOST_BYTES = 256 * 2**20
AT_ONCE, SEND_EVERY = 500, 0.05


class Outbox:
    """When it is full the newest are lost, so that what is kept has no holes."""

    def __init__(self, most: int) -> None:
        self.lost = 0
        self._most, self._bytes = most, 0
        self._waiting: deque[tuple[str, str | None, bytes]] = deque()
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, topic: str, key: str | None, value: bytes) -> None:
        with self._changed:
            if len(self._waiting) >= self._most or self._bytes + len(value) > MOST_BYTES:
                self.lost += 1
            else:
                self._waiting.append((topic, key, value))
                self._bytes += len(value)

    def send(self, cluster: Cluster, stop: threading.Event) -> None:
        """Until it is told to stop, or the cluster fails. A failed batch is sent again, as ids tell a repeat."""
        cluster.topics.create_inputs(cluster.admin)
        counts = cluster.topics.counts
        with closing(cluster.transport.producer(None)) as producer:
            while not stop.wait(0 if len(self._waiting) >= AT_ONCE else SEND_EVERY):
                with self._changed:
                    batch = list(islice(self._waiting, AT_ONCE))
                if batch:
                    producer.send(
                        [
                            (
                                topic,
                                partition_of(key, counts[topic]),
                                (key and key.encode()) or None,
                                value,
                                None,
                            )
                            for topic, key, value in batch
                        ]
                    )
                    self._remove(len(batch))

    def _remove(self, count: int) -> None:
        with self._changed:
            for _ in range(min(count, len(self._waiting))):
                self._bytes -= len(self._waiting.popleft()[2])
            self._changed.notify_all()

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._waiting, timeout)

    def give_up(self) -> None:
        """On all that waits, and all that is to come."""
        with self._changed:
            self.lost, self._most = self.lost + len(self._waiting), 0
            self._remove(len(self._waiting))
