"""Topics, offsets and groups."""

import struct
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

import confluent_kafka.admin
from confluent_kafka import OFFSET_INVALID, IsolationLevel, KafkaError, TopicCollection, TopicPartition

from streamcp.kafka.client.confluent.connector import Connector
from streamcp.kafka.client.transport import Edge, Partition, TopicFacts, Unavailable
from streamcp.settings.sections import Kafka

_api: Any = confluent_kafka.admin  # it does not declare the public names that it re-exports


def _spelt(id: Any) -> str:
    bits = struct.pack(">qq", id.get_most_significant_bits(), id.get_least_significant_bits())
    return str(uuid.UUID(bytes=bits)) if any(bits) else ""


def _names(operations: list[Any] | None) -> frozenset[str] | None:
    return frozenset(operation.name for operation in operations) if operations else None


class ConfluentAdmin:
    def __init__(self, kafka: Kafka, timeout: float) -> None:
        self._connector = Connector(kafka)
        self._timeout = timeout
        self._admin = self._connector.connect(_api.AdminClient, {}, {})

    def broker_count(self) -> int:
        return len(self._result(self._admin.describe_cluster(request_timeout=self._timeout)).nodes)

    def facts(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        return {
            name: TopicFacts(
                min(len(own.replicas) for own in topic.partitions), _names(topic.authorized_operations)
            )
            for name, topic in self._described(topics, include_authorized_operations=True).items()
        }

    def group_operations(self, group: str) -> frozenset[str] | None:
        futures = self._admin.describe_consumer_groups(
            [group], request_timeout=self._timeout, include_authorized_operations=True
        )
        described = self._result(futures[group], KafkaError.GROUP_ID_NOT_FOUND)
        return _names(described.authorized_operations) if described else None

    def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        return {name: len(topic.partitions) for name, topic in self._described(topics).items()}

    def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        return {name: _spelt(topic.topic_id) for name, topic in self._described(topics).items()}

    def _described(self, topics: Sequence[str], **options: bool) -> dict[str, Any]:
        if not topics:
            return {}
        futures = self._admin.describe_topics(
            TopicCollection(list(topics)), request_timeout=self._timeout, **options
        )
        found = {name: self._result(f, KafkaError.UNKNOWN_TOPIC_OR_PART) for name, f in futures.items()}
        return {name: topic for name, topic in found.items() if topic}

    def create(
        self, topic: str, partitions: int, replicas: int, config: dict[str, str], only_ask: bool = False
    ) -> None:
        new = _api.NewTopic(topic, partitions, replicas, config=config)
        futures = self._admin.create_topics([new], request_timeout=self._timeout, validate_only=only_ask)
        self._result(futures[topic], KafkaError.TOPIC_ALREADY_EXISTS)

    def config(self, topic: str) -> dict[str, str]:
        resource = _api.ConfigResource(_api.ResourceType.TOPIC, topic)
        futures = self._admin.describe_configs([resource], request_timeout=self._timeout)
        return {name: entry.value for name, entry in self._result(futures[resource]).items()}

    def offsets(self, partitions: Sequence[Partition], edge: Edge) -> dict[Partition, int]:
        if not partitions:
            return {}
        spec = _api.OffsetSpec.earliest() if edge == "start" else _api.OffsetSpec.latest()
        spec = _api.OffsetSpec.for_timestamp(edge) if isinstance(edge, int) else spec
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        futures = self._admin.list_offsets(wanted, isolation_level=level, request_timeout=self._timeout)
        found = {Partition(p.topic, p.partition): self._result(f).offset for p, f in futures.items()}
        for partition, offset in found.items():
            if offset == OFFSET_INVALID:  # with no error, if the leader died before it answered
                raise Unavailable(f"the leader of {partition} gave no offset")
        return found

    def member_count(self, group: str) -> int:
        futures = self._admin.describe_consumer_groups([group], request_timeout=self._timeout)
        described = self._result(futures[group], KafkaError.GROUP_ID_NOT_FOUND)
        return len(described.members) if described else 0

    def close(self) -> None:
        self._admin = None  # it has no close(), and disconnects when it is freed

    def _result(self, future: Future[Any], harmless: int | None = None) -> Any:
        done, deadline = False, time.monotonic() + self._timeout + 2
        while not done:
            if time.monotonic() > deadline:  # never rest on the client's own timeout alone
                raise Unavailable("the brokers did not answer")
            done = bool(wait([future], 0.1).done)
            self._admin.poll(0)  # runs the error callback
            self._connector.require_login()
        if (error := future.exception()) and error.args[0].code() == harmless:
            return None
        with self._connector.translated():
            return future.result()
