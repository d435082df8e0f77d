"""Reading committed messages."""

from collections.abc import Sequence

from kafka import KafkaConsumer, TopicPartition

from streamcp.kafka.connection import milliseconds
from streamcp.kafka.python_client.connector import Connector
from streamcp.kafka.transport import Message, Partition


class PythonReader:
    def __init__(self, connector: Connector, group: str) -> None:
        self._translated = connector.translated
        self._timeout = milliseconds(connector.kafka.connect_timeout)
        self._consumer = connector.connect(
            KafkaConsumer,
            # A fetch leaves out partitions with messages in hand, and they must wait until it returns.
            {"fetch_max_wait_ms": 30, "max_poll_records": 2000},
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
        )
        self._positions: dict[Partition, int] = {}

    def add(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset
        self._assign()
        self._consumer.seek(TopicPartition(*partition), offset)

    def remove(self, partition: Partition) -> None:
        if self._positions.pop(partition, None) is not None:
            self._assign()

    def _assign(self) -> None:
        self._consumer.assign([TopicPartition(*partition) for partition in self._positions])

    def pause(self, partition: Partition, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)(TopicPartition(*partition))

    def poll(self, timeout: float) -> dict[Partition, list[Message]]:
        with self._translated():
            fetched = self._consumer.poll(timeout_ms=1000 * timeout)
        return {
            Partition(*partition): [
                Message(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records
            ]
            for partition, records in fetched.items()
        }

    def position(self, partition: Partition) -> int:
        with self._translated():
            position = self._consumer.position(TopicPartition(*partition), timeout_ms=0)
        return int(position or self._positions[partition])

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with self._translated():
            found = {
                p: self._consumer.committed(TopicPartition(*p), timeout_ms=self._timeout) for p in partitions
            }
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)
