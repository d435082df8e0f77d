"""A reader's copy of the pipeline's calibrations, kept up to date from the serving topic."""

import math
import threading
import time

import msgspec

from streamcp.engine.serving import Server
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.serving.publisher import Heartbeat
from streamcp.settings import Settings
from streamcp.settings.changes import LEVELS, require_fit, whole_tuning, with_values

QUEUED = 2000


class Follower:
    """It takes the changeable settings from the workers, so that both make the same kind of region."""

    def __init__(self, settings: Settings) -> None:
        self.server = Server(settings)
        self.as_of = -math.inf
        self._settings = settings
        self._exports: dict[str | None, bytes] = {}
        self._beats: dict[int, Heartbeat] = {}
        self._followed: object = None

    @property
    def staleness(self) -> float:
        return max(0.0, time.time() - self.as_of)

    def follow(self, cluster: Cluster, stop: threading.Event, caught_up: threading.Event) -> None:
        """Until it is told to stop, or the cluster fails. `caught_up` is set once every shard has been heard from."""
        topics, inbox = cluster.topics, cluster.inbox
        topics.create_serving(cluster.admin)
        partitions = topics.partitions(topics.serving)
        starts, ends = (cluster.admin.offsets(partitions, edge) for edge in ("start", "stable"))
        queues = {partition: inbox.open(partition, starts[partition], QUEUED) for partition in partitions}
        latest: dict[bytes, bytes | None] = {}
        while not stop.is_set():
            inbox.poll(0.2)
            for queue in queues.values():
                latest |= {message.key or b"": message.value for message in queue}
                queue.clear()
            # An older calibration must not stand in for a newer one that it has had.
            if latest and all(inbox.next_offset(partition) >= end for partition, end in ends.items()):
                self._take(latest)
                latest = {}
                if self.as_of > 0:
                    caught_up.set()

    def _take(self, messages: dict[bytes, bytes | None]) -> None:
        changed = []
        for name, value in messages.items():
            kind, which = msgspec.json.decode(name)
            if kind == "shard" and value:
                self._beats[which] = msgspec.msgpack.decode(value, type=Heartbeat)
            elif kind == "key":
                changed.append(which)
                self._exports.pop(which, None) if value is None else self._exports.update({which: value})
        if not self._beats:
            return
        newest, server = max(self._beats.values(), key=lambda beat: beat.as_of), self.server
        if (followed := (newest.shape, newest.tuning)) != self._followed:
            settings = with_values(
                self._settings, whole_tuning(newest.tuning, self._settings) | {LEVELS: newest.shape[LEVELS]}
            )
            require_fit(newest.shape, settings, "Give the reader the workers' settings")
            server, changed, self._followed = Server(settings), list(self._exports), followed
        for key in changed:
            server.load(key, self._exports.get(key))
            time.sleep(0)  # a request may be waiting for the interpreter
        self.server = server
        self.as_of = min(
            (self._beats[n].as_of or -math.inf) if n in self._beats else -math.inf
            for n in range(newest.shards)
        )
