"""Writing, with or without transactions."""

from collections.abc import Callable, Iterable
from typing import Any

from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import LARGEST_MESSAGE, Headers, Outgoing, Partition
from streamcp.kafka.client.watchdog import within
from streamcp.settings.sections import seconds


def _sendable(headers: Headers) -> Headers:
    """The client takes only a list, and no header without a value."""
    return [(name, value or b"") for name, value in headers]


class PythonProducer:
    """Not to be used after an error: the client would send a failed transaction's offsets again."""

    def __init__(self, connector: Connector, transactional_id: str | None) -> None:
        self._translated = connector.translated
        self._timeout = seconds(connector.kafka.transaction_timeout)
        self._producer = connector.connect(
            KafkaProducer,
            {"batch_size": 2**18, "linger_ms": 100, "compression_type": "lz4"},
            transactional_id=transactional_id,
            transaction_timeout_ms=round(1000 * self._timeout),
            enable_idempotence=True,
            max_block_ms=milliseconds(connector.kafka.connect_timeout),
            max_request_size=LARGEST_MESSAGE,
        )
        if transactional_id:
            try:
                self._watched(self._producer.init_transactions)
            except Exception:
                self.close()
                raise

    def begin(self) -> None:
        with self._translated():
            self._producer.begin_transaction()

    def send(self, messages: Iterable[Outgoing]) -> None:
        send = self._producer.send
        with self._translated():
            sent = [
                send(topic, value, key, _sendable(headers) if headers else None, number)
                for topic, number, key, value, headers in messages
            ]
            self._producer.flush(self._timeout)
            for future in sent:
                if future.failed():
                    raise future.exception

    def send_offsets(self, offsets: dict[Partition, int], proof: Any) -> None:
        entries = {TopicPartition(*p): OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
        self._watched(lambda: self._producer.send_offsets_to_transaction(entries, proof))

    def commit(self) -> None:
        self._watched(self._producer.commit_transaction)

    def _watched(self, call: Callable[[], None]) -> None:
        with self._translated():
            within(self._timeout, call)

    def close(self) -> None:
        try:
            self._producer.close(timeout=0, null_logger=True)
        except KafkaError:
            # With the broker down, close() raises before it has stopped its sender.
            self._producer._sender.force_close()
            self._producer._closed = True
