"""Topics, offsets and groups."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel

from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import Edge, Partition, TopicFacts, Unavailable

# A new cluster makes its topic of offsets only when first asked about a group, and the client does not ask again.
_NO_COORDINATOR_YET = (
    errors.CoordinatorNotAvailableError,
    errors.CoordinatorLoadInProgressError,
    errors.NotCoordinatorError,
)
COORDINATOR_PAUSE = 0.1  # seconds


def _names(described: dict[str, Any]) -> frozenset[str] | None:
    return frozenset(described.get("authorized_operations") or ()) or None


class PythonAdmin:
    def __init__(self, connector: Connector) -> None:
        self._connector = connector
        self._timeout = milliseconds(connector.kafka.connect_timeout)
        self._admin = connector.connect(KafkaAdminClient, {"request_timeout_ms": self._timeout})

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            with self._connector.translated():
                yield
        except Unavailable:
            self._look_again()
            raise

    def _look_again(self) -> None:
        """The client keeps a list of brokers for five minutes, even if one was away, and coordinators for ever."""
        cluster = self._admin._manager.cluster
        cluster._coordinators.clear()
        cluster.request_update()

    def broker_count(self) -> int:
        with self._translated():
            return len(self._admin.describe_cluster()["brokers"])

    def facts(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        return {
            name: TopicFacts(min(len(own["replica_nodes"]) for own in topic["partitions"]), _names(topic))
            for name, topic in self._described(topics).items()
        }

    def group_operations(self, group: str) -> frozenset[str] | None:
        return _names(self._group(group))

    def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        return {name: len(topic["partitions"]) for name, topic in self._described(topics).items()}

    def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        return {name: topic.get("topic_id") or "" for name, topic in self._described(topics).items()}

    def _described(self, topics: Sequence[str]) -> dict[str, Any]:
        found = {}
        with self._translated():
            for topic in self._admin.describe_topics(list(topics)):
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    found[topic["name"]] = topic
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
        return found

    def create(
        self, topic: str, partitions: int, replicas: int, config: dict[str, str], only_ask: bool = False
    ) -> None:
        spec = {"num_partitions": partitions, "replication_factor": replicas, "configs": config}
        with self._translated(), contextlib.suppress(errors.TopicAlreadyExistsError):
            self._admin.create_topics({topic: spec}, validate_only=only_ask)

    def config(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        with self._translated():
            described = self._admin.describe_configs([resource], config_filter="all")
        return {name: entry["value"] for name, entry in described["topic"][topic].items()}

    def offsets(self, partitions: Sequence[Partition], edge: Edge) -> dict[Partition, int]:
        spec = (
            edge if isinstance(edge, int) else OffsetSpec.EARLIEST if edge == "start" else OffsetSpec.LATEST
        )
        level = IsolationLevel.READ_COMMITTED if edge == "stable" else IsolationLevel.READ_UNCOMMITTED
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        with self._translated():
            found = self._admin.list_partition_offsets(wanted, level, self._timeout) if wanted else {}
        return {Partition(*partition): entry.offset for partition, entry in found.items()}

    def member_count(self, group: str) -> int:
        return len(self._group(group)["members"])

    def _group(self, group: str) -> Any:
        deadline = time.monotonic() + self._timeout / 1000
        with self._translated():
            while True:
                try:
                    return self._admin.describe_groups([group])[group]
                except _NO_COORDINATOR_YET:
                    if time.monotonic() > deadline:
                        raise
                    self._look_again()
                    time.sleep(COORDINATOR_PAUSE)

    def close(self) -> None:
        self._admin.close()
