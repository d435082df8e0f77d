"""Writing, with or without transactions."""

from collections.abc import Callable, Iterable
from typing import Any

from confluent_kafka import KafkaError, Producer, TopicPartition

from streamcp.kafka.client.confluent.connector import Connector
from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.transport import LARGEST_MESSAGE, Outgoing, Partition
from streamcp.kafka.client.watchdog import within
from streamcp.settings.sections import Kafka, seconds


class ConfluentProducer:
    """Not to be used after an error."""

    def __init__(self, kafka: Kafka, transactional_id: str | None) -> None:
        self._connector = Connector(kafka)
        self._timeout = seconds(kafka.transaction_timeout)
        failures: list[KafkaError] = []
        self._failures = failures
        self._producer = self._connector.connect(
            Producer,
            {
                "linger.ms": 100,
                "batch.size": 2**18,
                "partitioner": "murmur2_random",
                "retry.backoff.ms": 20,
                "compression.type": "lz4",
            },
            {
                "transactional.id": transactional_id,
                "transaction.timeout.ms": milliseconds(kafka.transaction_timeout),
                "enable.idempotence": True,
                "message.max.bytes": LARGEST_MESSAGE,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
            },
        )
        if transactional_id:
            with self._connector.translated():
                try:
                    self._watched(self._producer.init_transactions)
                finally:
                    self._producer.poll(0)  # runs the error callback

    def begin(self) -> None:
        with self._connector.translated():
            self._producer.begin_transaction()

    def send(self, messages: Iterable[Outgoing]) -> None:
        produce = self._producer.produce
        with self._connector.translated():
            for topic, number, key, value, headers in messages:
                try:
                    if headers:
                        produce(topic, value, key, number, headers=list(headers))
                    else:
                        produce(topic, value, key, number)
                except BufferError:
                    self._flush()
                    produce(topic, value, key, number, headers=list(headers or ()))
            self._flush()

    def _flush(self) -> None:
        if self._producer.flush(self._timeout):
            self._failures.append(KafkaError(KafkaError._TIMED_OUT, "the brokers did not take the messages"))
        if self._failures:
            raise self._connector.translate(self._failures[0])

    def send_offsets(self, offsets: dict[Partition, int], proof: Any) -> None:
        entries = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        with self._connector.translated():
            self._watched(self._producer.send_offsets_to_transaction, entries, proof)

    def commit(self) -> None:
        with self._connector.translated():
            self._watched(self._producer.commit_transaction)

    def _watched(self, call: Callable[..., object], *arguments: object) -> None:
        within(self._timeout + 1, lambda: call(*arguments, self._timeout))

    def close(self) -> None:
        self._producer = None  # its own close() waits for what is in flight; freeing it does not
