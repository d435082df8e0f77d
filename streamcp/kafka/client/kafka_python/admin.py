"""Topics, offsets and groups."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.protocol.consumer import IsolationLevel

from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import Edge, Partition, TopicFacts


def _names(described: dict[str, Any]) -> frozenset[str] | None:
    return frozenset(described.get("authorized_operations") or ()) or None


class PythonAdmin:
    def __init__(self, connector: Connector, timeout: float) -> None:
        self._translated = connector.translated
        self._timeout = round(1000 * timeout)
        waits = ("request", "bootstrap", "socket_connection_setup")
        self._admin = connector.connect(
            KafkaAdminClient, {f"{wait}_timeout_ms": self._timeout for wait in waits}
        )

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
        with self._translated():
            described = self._admin.describe_groups([group])[group]
            # The client gives an error only as text, beside an empty list of members.
            if said := re.match(r"\[Error (-?\d+)\]", described["error"] or ""):
                error = errors.for_code(int(said[1]))
                if error is not errors.GroupIdNotFoundError:
                    raise error(group)
        return described

    def close(self) -> None:
        self._admin.close()
