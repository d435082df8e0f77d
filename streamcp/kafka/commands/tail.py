"""Reading a topic's committed messages."""

from collections.abc import Iterator

from streamcp.kafka.client.transport import Message
from streamcp.kafka.cluster import Cluster


def tail(
    cluster: Cluster,
    topic: str,
    from_start: bool,
    until_end: bool,
    since: int | None = None,
    only: int | None = None,
) -> Iterator[list[Message]]:
    """Yields after each fetch, even an empty one. Each partition's messages are in order.

    `since` is a time in epoch milliseconds to start from, and `only` is one partition's number.
    """
    cluster.topics.find(cluster.admin, [topic])
    partitions, inbox = (
        [p for p in cluster.topics.partitions(topic) if only in (None, p.number)],
        cluster.inbox,
    )
    starts = cluster.admin.offsets(partitions, since or ("start" if from_start else "stable"))
    ends = cluster.admin.offsets(partitions, "end") if until_end else dict.fromkeys(partitions, 2**63)
    queues = {p: inbox.open(p, starts[p], 10_000) for p in partitions if 0 <= starts[p] < ends[p]}
    while queues:
        inbox.poll(0.2)
        yield [message for p, queue in queues.items() for message in queue if message.offset < ends[p]]
        for partition in list(queues):
            queues[partition].clear()
            if inbox.next_offset(partition) >= ends[partition]:
                inbox.close(partition)
                del queues[partition]
