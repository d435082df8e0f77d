"""Staying in the consumer group, on a thread of its own: no restore or slow model can get it evicted."""

import contextlib
import logging
import threading
import time

from streamcp.kafka.client.transport import Grant, Unavailable
from streamcp.kafka.cluster import Cluster

log = logging.getLogger("streamcp")


class Membership:
    def __init__(self, cluster: Cluster, topic: str | None = None) -> None:
        self._group = cluster.transport.group(cluster.topics.group, topic or cluster.topics.log)
        self._grant: Grant | None = None
        self._failure: Exception | None = None
        self._leaving = threading.Event()
        self._thread = threading.Thread(target=self._stay, name="membership", daemon=True)
        self._thread.start()

    @property
    def grant(self) -> Grant | None:
        if self._failure:
            raise self._failure
        return self._grant

    def close(self) -> None:
        self._leaving.set()
        self._thread.join(10)

    def _stay(self) -> None:
        with contextlib.closing(self._group):
            while not self._leaving.is_set():
                try:
                    self._grant = self._group.poll()
                except Unavailable as error:
                    self._grant = None
                    log.warning("rejoining the group: %s", error)
                    time.sleep(0.5)
                except Exception as error:
                    self._failure = error
                    return
