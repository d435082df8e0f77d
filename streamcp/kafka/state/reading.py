"""Reading a partition of the state topic."""

from streamcp.kafka.client.inbox import Steps
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.state.stored import CURSOR, Contents, Cursor, cursor_in

QUEUED = 20_000
FIRST_LOOK = 8  # offsets from the end: a cursor, and the markers of its transaction and of a few that failed


def read_state(cluster: Cluster, number: int) -> Steps[Contents]:
    contents = Contents(Partition(cluster.topics.state, number))
    partition = contents.partition
    # The stable end could hide the last owner's commit behind some other open transaction.
    start, end = (cluster.admin.offsets([partition], edge)[partition] for edge in ("start", "end"))
    contents.end = end
    if start < end:
        cluster.inbox.open(partition, start, QUEUED)
        for message in cluster.inbox.until(partition, end):
            if message:
                contents.take(message)
            yield message is not None
        cluster.inbox.close(partition)
    return contents


def recent_cursor(cluster: Cluster) -> Cursor | None:
    """The first shard's."""
    return recent_cursors(cluster, [Partition(cluster.topics.state, 0)]).get(0)


def recent_cursors(cluster: Cluster, partitions: list[Partition]) -> dict[int, Cursor]:
    """By shard, without reading any keys or waiting for a transaction."""
    starts, ends = (cluster.admin.offsets(partitions, edge) for edge in ("start", "stable"))
    values, look = dict[Partition, bytes | None](), FIRST_LOOK
    while left := [p for p in partitions if p not in values and starts[p] < ends[p]]:
        firsts = {partition: max(starts[partition], ends[partition] - look) for partition in left}
        for partition, first in firsts.items():
            cluster.inbox.open(partition, first, QUEUED)
        for partition in left:
            for message in cluster.inbox.until(partition, ends[partition]):
                if message is None:
                    cluster.inbox.poll(0.1)
                elif message.key == CURSOR:
                    values[partition] = message.value
            cluster.inbox.close(partition)
        ends, look = ends | firsts, 8 * look
    return {partition.number: cursor_in(partition, value) for partition, value in values.items() if value}
