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
    """The first shard's, without reading its keys or waiting for a transaction."""
    partition, look, value = Partition(cluster.topics.state, 0), FIRST_LOOK, None
    start, end = (cluster.admin.offsets([partition], edge)[partition] for edge in ("start", "stable"))
    while value is None and start < end:
        cluster.inbox.open(partition, first := max(start, end - look), QUEUED)
        for message in cluster.inbox.until(partition, end):
            if message is None:
                cluster.inbox.poll(0.1)
            elif message.key == CURSOR:
                value = message.value
        cluster.inbox.close(partition)
        end, look = first, 8 * look
    return cursor_in(partition, value) if value else None
