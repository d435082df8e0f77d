"""Publishing a log's records to the input topics."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterable

from streamcp.kafka.client.transport import Outgoing
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.topics import partition_of
from streamcp.kafka.wire import headers_of
from streamcp.records.reader import Reader
from streamcp.records.reading import LABEL_ONLY, Reading, Unread
from streamcp.records.record import SPLIT_LABEL, Record, batch_from


def feed(
    cluster: Cluster, records: Iterable[Record], at_once: int = 5000, rate: int | None = None
) -> Counter[bool]:
    """Return how many were published, by whether they are labels. They go at `rate` a second if that is given.

    A key's records share a partition, which keeps their order.
    """
    topics, reader = cluster.topics, Reader(cluster.settings)
    topics.create_inputs(cluster.admin)
    counts: Counter[bool] = Counter()

    def message(record: Record, reading: Reading | Unread) -> Outgoing:
        if isinstance(reading, Unread):
            key, is_label = reader.key_of(record) or None, record.source == SPLIT_LABEL
        else:
            key, is_label = reading.id if reading.keyless else reading.key, reading.role == LABEL_ONLY
        counts[is_label] += 1
        topic = topics.labels if topics.labels and is_label else topics.examples
        number = partition_of(key, topics.counts[topic])
        return topic, number, None if key is None else key.encode(), record.as_bytes(), headers_of(record)

    rest = iter(records)
    if rate:
        at_once = max(1, min(at_once, rate // 10))  # a tenth of a second's worth, for an even flow
    with contextlib.closing(cluster.transport.producer(None)) as producer:
        due = time.monotonic()
        while some := batch_from(rest, at_once):
            if rate:
                # Time lost to a stall is not made up, since that would be a burst.
                now = time.monotonic()
                due = max(due + len(some) / rate, now)
                time.sleep(due - now)
            producer.send(list(map(message, some, reader.read(some, contents=False).each())))
    return counts
