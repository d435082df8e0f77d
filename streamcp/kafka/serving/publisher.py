"""What workers write to the serving topic, in the transactions that change it.

The topic is compacted. A message's key is ["key", KEY] for a calibration, or ["shard", N] for a heartbeat.
Workers write to it only while it exists, so a pipeline without readers pays nothing.
"""

import logging
import time
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Outgoing
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.lane import Lane
from streamcp.text import shown

LOOK_EVERY = 2.0  # seconds between two looks for the topic, and two heartbeats of an idle shard
PUBLISH_EVERY = 0.5  # sooner would add more traffic than freshness
ROUND_BYTES, ROUND_SECONDS = 2**19, 0.05  # keys that do not fit wait for the next round, the oldest first
log = logging.getLogger("streamcp")


class Heartbeat(Struct):
    as_of: float
    """All that the shard had been sent by this time, in epoch seconds, is in the calibrations before it."""
    shards: int
    shape: dict[str, Any]
    tuning: dict[str, Any]


class Demand:
    """Whether any reader has made the topic."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._due = cluster, 0.0
        self._topic: tuple[int, str] | None = None

    def topic(self) -> tuple[int, str] | None:
        """Its number of partitions and its id, if it exists."""
        cluster, name = self._cluster, self._cluster.topics.serving
        if (
            cluster.settings.is_served
            and not cluster.settings.flags_anomalies
            and time.monotonic() >= self._due
        ):
            found = None
            with suppress(Stopped):  # a worker that may not see the topic has no readers
                if count := cluster.admin.partition_counts([name]).get(name):
                    found = count, cluster.admin.topic_ids([name]).get(name, "")
            self._topic, self._due = found, time.monotonic() + LOOK_EVERY
        return self._topic


class Publisher:
    def __init__(self, cluster: Cluster, number: int, lane: Lane, topic: tuple[int, str]) -> None:
        self.topic = topic
        self._cluster, self._number, self._lane = cluster, number, lane
        self._changed = lane.changed = dict.fromkeys(lane.stage.names, 0.0)
        self._written: list[str | None] | None = None  # in the round that has yet to be committed
        self._last_round = 0.0

    def messages(self, shape: dict[str, Any], tuning: dict[str, Any]) -> list[Outgoing]:
        started, cluster, self._written = time.monotonic(), self._cluster, None
        if started - self._last_round < (PUBLISH_EVERY if self._changed else LOOK_EVERY):
            return []
        writes, room, self._written = list[tuple[Any, bytes | None]](), ROUND_BYTES, []
        as_of = self._lane.queue[0].timestamp / 1000 if self._lane.queue else time.time()
        for key, since in self._changed.items():
            if room <= 0 or time.monotonic() > started + ROUND_SECONDS:
                as_of = min(as_of, since)
                break
            if (
                len((export := self._lane.stage.export(key, cluster.settings.prediction_name)) or b"")
                > cluster.topics.largest // 2
            ):
                log.warning(
                    "the calibration of key %s is too large for readers, who will not bound it", shown(key)
                )
                export = None
            writes.append((["key", key], export))
            self._written.append(key)
            room -= len(export or b"")
        beat = Heartbeat(as_of, cluster.topics.counts[cluster.topics.log], shape, tuning)
        writes.append((["shard", self._number], msgspec.msgpack.encode(beat)))
        place = cluster.topics.serving, self._number % self.topic[0]
        return [(*place, msgspec.json.encode(name), value, None) for name, value in writes]

    def mark_committed(self) -> None:
        if self._written is not None:
            for key in self._written:
                del self._changed[key]
            self._written, self._last_round = None, time.monotonic()
