"""Rebuilding a shard: load its snapshots, then replay the log that they do not cover."""

from typing import Any

from streamcp.engine.state.snapshot import RESET_MODEL
from streamcp.errors import Stopped
from streamcp.kafka.client.inbox import Steps
from streamcp.kafka.client.transport import Partition, Unavailable
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.lane import Lane
from streamcp.kafka.shard import Shard
from streamcp.kafka.state import positions
from streamcp.kafka.state.stored import START_AFRESH, Contents, Cursor, LaneCursor
from streamcp.settings import Settings
from streamcp.settings.changes import OF_THE_MODEL, differences, require_fit, shape_of

QUEUED = 2000


def restore(cluster: Cluster, number: int) -> Steps[Shard]:
    contents = yield from read_state(cluster, number)
    if stored := contents.cursor:
        require_fit(stored.shape, cluster.settings, way_out(stored.shape, cluster.settings))
    try:
        cursor = positions.checked(cluster, number, stored)
    except Stopped:
        # A worker that has lost the partition, and has yet to hear so, sees its successor's offsets.
        if cluster.admin.offsets([contents.partition], "end")[contents.partition] != contents.end:
            raise Unavailable(f"{contents.partition} was written to during its restore") from None
        raise
    shard = yield from rebuild(cluster, contents, cursor)
    require_same_output(shard)
    return shard


def way_out(shape: dict[str, Any], settings: Settings) -> str:
    only_the_model = set(differences(shape, shape_of(settings))) <= set(OF_THE_MODEL)
    return f"Put them back, or {RESET_MODEL if only_the_model else START_AFRESH}"


def read_state(cluster: Cluster, number: int) -> Steps[Contents]:
    contents = Contents(Partition(cluster.topics.state, number))
    partition = contents.partition
    # The stable end could hide the last owner's commit behind some other open transaction.
    start, end = (cluster.admin.offsets([partition], edge)[partition] for edge in ("start", "end"))
    contents.end = end
    if start < end:
        cluster.inbox.open(partition, start, 10 * QUEUED)
        for message in cluster.inbox.until(partition, end):
            if message:
                contents.take(message)
            yield message is not None
        cluster.inbox.close(partition)
    return contents


def rebuild(
    cluster: Cluster, contents: Contents, cursor: Cursor, leave_out: tuple[str, ...] = ()
) -> Steps[Shard]:
    """Leaves each lane's partition open, at the cursor."""
    shard = Shard(cluster, contents.partition.number, cursor)
    for lane in shard.lanes:
        for key, head, parts, stored in contents.snapshots(lane.name):
            lane.snapshots.load(
                key, head, {name: part for name, part in parts.items() if name not in leave_out}, stored
            )
            yield True
        yield from _replay(cluster, lane, cursor.lanes[lane.name])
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


def require_same_output(shard: Shard) -> None:
    for lane in shard.lanes:
        if lane.cursor.digest != shard.resumed.lanes[lane.name].digest:
            raise Stopped(
                f"replaying {lane.partition} did not give the output that was committed, so the model is not "
                "deterministic, or its code has changed since a crash. Give it a fixed seed, and keep it from "
                "clocks, files and the order of sets; or put the earlier code back. "
                "`streamcp state reset CONFIG --accept-rebuilt` goes on with the state as it comes out now"
            )
