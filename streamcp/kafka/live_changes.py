"""Changes that go through the ordered log, and so need no worker to stop."""

import contextlib
import logging
import uuid
from collections.abc import Iterable

from streamcp.engine import Engine
from streamcp.engine.controls import KEYS, Notice, Restart
from streamcp.engine.state.snapshot import Reset
from streamcp.errors import Stopped
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.restore import way_out
from streamcp.kafka.signals import SetLevels, Signal, entry_of
from streamcp.kafka.state.reading import recent_cursor
from streamcp.kafka.state.stored import Cursor
from streamcp.settings.changes import LEVELS, require_fit, whole_tuning

SET_LEVELS = "`streamcp state levels CONFIG`"
log = logging.getLogger("streamcp")


def offer_levels(cluster: Cluster) -> None:
    """As a worker starts. Levels that the pipeline has never had are new, and any others are from an old file."""
    levels = cluster.settings.conformal.levels
    if (cursor := recent_cursor(cluster)) is None or levels == (current := cursor.levels[-1][1]):
        return
    if any(levels == earlier for _, earlier in cursor.levels):
        log.warning(
            "this file has epsilon %s, which the pipeline has since changed to %s. The worker follows the pipeline; "
            "%s would change it back",
            *(list(levels), list(current), SET_LEVELS),
        )
    elif set(levels).isdisjoint(current):  # a slip of the finger must not cost every level its calibration
        raise Stopped(
            f"the stored state was built with other settings: {LEVELS} was {list(current)} and is now {list(levels)}. "
            f"Put it back, or {SET_LEVELS} replaces every level"
        )
    else:
        set_levels(cluster, cursor)


def set_levels(cluster: Cluster, cursor: Cursor) -> None:
    require_fit(cursor.shape, cluster.settings, way_out(cursor.shape, cluster.settings), but=(LEVELS,))
    Engine(cluster.settings)  # refuses a level that its window cannot serve, which no worker could get past
    to_all_shards(cluster, cursor, SetLevels(cluster.settings.conformal.levels))


def to_all_shards(cluster: Cluster, cursor: Cursor, signal: Signal) -> None:
    entry = entry_of(signal)
    _publish(
        cluster, cursor, [(partition, entry) for partition in cluster.topics.partitions(cluster.topics.log)]
    )


def restart_keys(cluster: Cluster, cursor: Cursor, what: Reset, keys: Iterable[str | None]) -> None:
    entries = [wire.Entry.of(Notice(key, Restart(what)).record) for key in keys]
    _publish(cluster, cursor, [(cluster.topics.lane_of(KEYS, entry.key), entry) for entry in entries])


def _publish(cluster: Cluster, cursor: Cursor, entries: list[tuple[Partition, wire.Entry]]) -> None:
    """All or none, and under the workers' own changeable settings."""
    with contextlib.closing(
        cluster.transport.producer(f"{cluster.topics.group}.{uuid.uuid4().hex}")
    ) as producer:
        producer.begin()
        producer.send(wire.batches(whole_tuning(cursor.tuning, cluster.settings), entries))
        producer.commit()
