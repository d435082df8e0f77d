"""Rebuilding a shard: load its snapshots, then replay the log that they do not cover."""

import logging
from typing import Any

from streamcp.engine.controls import Lost, Notice
from streamcp.engine.state.snapshot import RESET_MODEL
from streamcp.errors import Stopped
from streamcp.kafka.client.inbox import Steps
from streamcp.kafka.client.transport import Partition, Unavailable
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.lane import Lane
from streamcp.kafka.shard import Shard
from streamcp.kafka.state import positions
from streamcp.kafka.state.reading import read_state
from streamcp.kafka.state.stored import START_AFRESH, Contents, Cursor, LaneCursor
from streamcp.kafka.upgrade import adopt_published, begin_upgrade
from streamcp.release import __version__
from streamcp.settings import Settings
from streamcp.settings.changes import CHALLENGERS, LEVELS, OF_THE_MODEL, differences, require_fit, shape_of

QUEUED = 2000
log = logging.getLogger("streamcp")


def restore(cluster: Cluster, number: int) -> Steps[Shard]:
    contents = yield from read_state(cluster, number)
    if stored := contents.cursor:
        require_fit(stored.shape, cluster.settings, way_out(stored.shape, cluster.settings), but=(LEVELS,))
    lost: dict[Partition, int] | None = {} if cluster.settings.kafka.after_retention == "continue" else None
    try:
        cursor = positions.checked(cluster, number, stored, lost)
    except Stopped:
        # A worker that has lost the partition, and has yet to hear so, sees its successor's offsets.
        if cluster.admin.offsets([contents.partition], "end")[contents.partition] != contents.end:
            raise Unavailable(f"{contents.partition} was written to during its restore") from None
        raise
    cursor.glance = stored.glance if stored else None
    shard = yield from rebuild(cluster, contents, cursor)
    if not any(lane.partition in (lost or ()) for lane in shard.lanes):  # or its replay lacked a part
        require_same_output(shard)
    if lost:
        where = ", ".join(f"{count:,} of {partition}" for partition, count in sorted(lost.items()))
        log.warning("going on without the offsets that retention has deleted: %s", where)
        shard.lanes[-1].tell(Notice(None, Lost(sum(lost.values()), where[:1000])))
    if cursor.release != __version__:
        begin_upgrade(shard, contents)
    return shard


def way_out(shape: dict[str, Any], settings: Settings) -> str:
    only_the_model = set(differences(shape, shape_of(settings))) <= {*OF_THE_MODEL, LEVELS, CHALLENGERS}
    return f"Put them back, or {RESET_MODEL if only_the_model else START_AFRESH}"


def rebuild(
    cluster: Cluster, contents: Contents, cursor: Cursor, leave_out: tuple[str, ...] = ()
) -> Steps[Shard]:
    """Leaves each lane's partition open, at the cursor."""
    shard, was_open = Shard(cluster, contents.partition.number, cursor), list[Any]()
    for lane in shard.lanes:
        for key, head, parts, stored in contents.snapshots(lane.name):
            lane.snapshots.load(
                key, head, {name: part for name, part in parts.items() if name not in leave_out}, stored
            )
            yield True
        was_open += lane.stage.census().incidents if cursor.release != __version__ else []
        yield from _replay(cluster, lane, cursor.lanes[lane.name])
    if cursor.release != __version__ and _differing(shard):
        yield from adopt_published(cluster, shard, was_open)
    return shard


def _replay(cluster: Cluster, lane: Lane, cursor: LaneCursor) -> Steps[None]:
    lane.queue = cluster.inbox.open(lane.partition, cursor.floor, QUEUED)
    if (cursor.floor, cursor.floor_entry) >= (cursor.next, cursor.next_entry):
        return
    for message in cluster.inbox.until(lane.partition, cursor.next + bool(cursor.next_entry)):
        while message and not lane.take_slice(message):
            if lane.rests_at_cursor(message):
                lane.queue.appendleft(message)  # its other entries are new work
                return
            yield True
        yield message is not None


def _differing(shard: Shard) -> list[Lane]:
    return [lane for lane in shard.lanes if lane.cursor.digest != shard.resumed.lanes[lane.name].digest]


def require_same_output(shard: Shard) -> None:
    """Another release may well give other output, and `rebuild` has then seen to that."""
    if shard.resumed.release == __version__:
        for lane in _differing(shard):
            raise Stopped(
                f"replaying {lane.partition} did not give the output that was committed, so the model is not "
                "deterministic, or its code has changed since a crash. Give it a fixed seed, and keep it from "
                "clocks, files and the order of sets; or put the earlier code back. "
                "`streamcp state reset CONFIG --accept-rebuilt` goes on with the state as it comes out now"
            )
