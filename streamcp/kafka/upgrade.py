"""Going on from a shard that another release left.

A restore replays the end of the log, and other code may give other output there. What was published is then the
truth: pending regions and open incidents are taken from the output topics. Either way, every key is saved before
the shard does any work, so no later restore replays what the other release processed. A second copy of the keys
stays in the state topic, from which `replay --from-kafka` goes on.
"""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from streamcp.engine.controls import KEYS
from streamcp.engine.events import ALERTS, OUTCOMES, PREDICTIONS
from streamcp.engine.published import Published, adopt
from streamcp.kafka.client.inbox import Steps
from streamcp.kafka.cluster import Cluster, connect
from streamcp.kafka.commands.tail import tail
from streamcp.kafka.shard import Shard
from streamcp.kafka.state.reading import recent_cursor
from streamcp.kafka.state.stored import AT_UPGRADE, Change, Contents, Stored, history_write
from streamcp.kafka.topics import partition_of
from streamcp.kafka.wire import PLACES_PER_OFFSET
from streamcp.monitors import Alert

SKEW = 600_000  # milliseconds by which the clock of the worker that published may be behind that of intake's
LOOK_AGAIN, SAY_AGAIN = 1.0, 60.0
log = logging.getLogger("streamcp")


class _Event(Struct):
    id: str
    key: str | None
    seq: int


def wait_for_old_workers(cluster: Cluster, stop: threading.Event) -> bool:
    """1.0.0 cannot read what later releases write to the log, so the two never work together. False if stopped."""
    said_at = -SAY_AGAIN
    while (
        (cursor := recent_cursor(cluster))
        and not cursor.release
        and cluster.admin.member_count(cluster.topics.group)
    ):
        if time.monotonic() - said_at > SAY_AGAIN:
            log.warning("workers of streamcp 1.0.0 are in the group. This one joins when they have all gone")
            said_at = time.monotonic()
        if stop.wait(LOOK_AGAIN):
            return False
    return True


def adopt_published(cluster: Cluster, shard: Shard, was_open: list[Alert]) -> Steps[None]:
    lane = next(lane for lane in shard.lanes if lane.name == KEYS)
    log.info(
        "partition %d was left by another release; its pending regions are those that were published",
        shard.number,
    )
    found: dict[str | None, Published] = defaultdict(Published)
    for alert in was_open:
        found[alert.key].incidents[alert.incident] = alert
    shards, since = cluster.topics.counts[cluster.topics.log], max(1, (lane.replayed_from or 0) - SKEW)
    with connect(
        cluster.settings
    ) as own:  # the worker's reader may have these partitions open for another shard
        for channel in (PREDICTIONS, OUTCOMES, ALERTS):
            topic = cluster.topics.outputs[channel]
            only = shard.number if cluster.topics.counts[topic] == shards else None
            for messages in tail(own, topic, from_start=True, until_end=True, since=since, only=only):
                for message in messages:
                    if partition_of(message.key and message.key.decode(), shards) == shard.number:  # type: ignore[arg-type]
                        _note(found, channel, message.value or b"")
                yield True
    for key in dict.fromkeys([*lane.stage.names, *found]):
        adopt(lane.stage, key, found[key])


def _note(found: dict[str | None, Published], channel: int, data: bytes) -> None:
    if channel == ALERTS:
        alert = msgspec.json.decode(data, type=Alert)
        _follow(found[alert.key].incidents, alert)
        return
    event = msgspec.json.decode(data, type=_Event)
    if channel == OUTCOMES:
        found[event.key].settled.add((event.id, event.seq))
    else:
        if event.seq == 0:  # the key has started afresh
            found[event.key].predictions.clear()
        found[event.key].predictions[event.id, event.seq] = data


def _follow(incidents: dict[str, Alert], alert: Alert) -> None:
    if alert.status == "firing":
        incidents[alert.incident] = alert
    else:
        incidents.pop(alert.incident, None)


def published_incidents(cluster: Cluster) -> Iterator[Alert]:
    """Those that are open, as far as the alerts topic still shows."""
    incidents: dict[str, Alert] = {}
    for messages in tail(cluster, cluster.topics.outputs[ALERTS], from_start=True, until_end=True):
        for message in messages:
            _follow(incidents, msgspec.json.decode(message.value or b"", type=Alert))
    yield from incidents.values()


def begin_upgrade(shard: Shard, contents: Contents) -> None:
    writes = dict[bytes, bytes | None].fromkeys(contents.message_keys(AT_UPGRADE))
    for lane in shard.lanes:
        lane.snapshots.start_afresh(lane.next * PLACES_PER_OFFSET + lane.next_entry - 1)
        if lane.name == KEYS:
            for key, parts in lane.stage.save_all():
                writes.update(Stored(AT_UPGRADE, key).write({**parts}, 0, 0))
            shards = shard.resumed.counts[contents.partition.topic]
            change = Change(lane.next, shards, "upgrade", time=int(1000 * time.time()), entry=lane.next_entry)
            writes.update([history_write(len(contents.history), change)])
    shard.upgrade.extend(writes.items())
