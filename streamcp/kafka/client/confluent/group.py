"""Membership of the consumer group."""

import struct
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from streamcp.errors import Stopped
from streamcp.kafka.client.confluent.connector import Connector
from streamcp.kafka.client.connection import milliseconds, rejoin_ms
from streamcp.kafka.client.transport import Grant, Tenures
from streamcp.settings.sections import Kafka

_PROOF = struct.Struct(
    "=7si"
)  # a format tag and the generation; then come the group and member, as C strings


def identity(proof: bytes) -> tuple[int, bytes]:
    """The generation and the member id. The client offers them in no other form."""
    tag, generation = _PROOF.unpack_from(proof)
    if tag != b"CGMDv2:":
        raise Stopped(
            'this confluent-kafka has group metadata of an unknown form. Use kafka.client = "kafka-python"'
        )
    return generation, proof[_PROOF.size :].split(b"\0")[1]


class ConfluentGroup:
    def __init__(self, kafka: Kafka, group: str, topic: str) -> None:
        self._connector = Connector(kafka)
        self._tenures = Tenures()
        self._proof: bytes | None = None
        session = milliseconds(kafka.session_timeout)
        self._consumer = self._connector.connect(
            Consumer,
            {
                "session.timeout.ms": session,
                "heartbeat.interval.ms": min(1000, session // 6),
                "max.poll.interval.ms": rejoin_ms(kafka),
            },
            {
                "group.id": group,
                "group.protocol": "classic",
                "partition.assignment.strategy": "cooperative-sticky",
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
            },
        )
        self._consumer.subscribe(
            [topic], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def _on_assign(self, consumer: Any, added: list[TopicPartition]) -> None:
        """Called in every generation, even one that adds nothing."""
        self._hold({*self._tenures.held, *(entry.partition for entry in added)})
        consumer.incremental_assign([TopicPartition(e.topic, e.partition, OFFSET_END) for e in added])
        consumer.pause(added)

    def _on_revoke(self, _: Any, taken: list[TopicPartition]) -> None:
        self._hold(self._tenures.held.keys() - {entry.partition for entry in taken})

    def _on_lost(self, *_: Any) -> None:
        self._tenures.hold([])
        self._proof = None

    def _hold(self, partitions: set[int]) -> None:
        # The client cannot rejoin until the callback answers, so this proof is that of these partitions.
        proof = self._consumer.consumer_group_metadata()
        generation, member = identity(proof)
        if not self._proof or identity(self._proof) not in ((generation, member), (generation - 1, member)):
            self._tenures.hold([])  # in a generation that this member missed, another may have had them
        self._tenures.hold(partitions)
        self._proof = proof

    def poll(self) -> Grant | None:
        with self._connector.translated():
            event = self._consumer.poll(0.05)
            present = identity(self._consumer.consumer_group_metadata())
        error = None if event is None else event.error()
        if (
            error and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART
        ):  # a new topic takes a moment to be known
            raise self._connector.translate(error)
        generation, member = present
        # Brokers let a commit with no generation and no member id through unchecked.
        if self._proof and generation >= 0 and member and identity(self._proof) == present:
            return Grant(self._proof, self._tenures.held)
        return None

    def close(self) -> None:
        self._consumer.close()
