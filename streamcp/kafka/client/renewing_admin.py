"""An admin that asks again through a new client, so that one broker's failure does not fail a command.

Both clients keep asking a dead or frozen broker that they once heard named as a leader, a coordinator or the
controller. A new client finds out who is there now. Every request here does no harm if it is made twice.
"""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from streamcp.kafka.client.transport import Admin, Edge, Partition, TopicFacts, Unavailable
from streamcp.settings.sections import Kafka, seconds

FIRST_TIMEOUT = 2.0  # seconds; an answer usually takes milliseconds, and a frozen broker's never comes
PAUSE = 0.2  # seconds between tries

Answer = TypeVar("Answer")


class RenewingAdmin:
    def __init__(self, kafka: Kafka, connect: Callable[[float], Admin]) -> None:
        """`connect` takes the seconds that its client may wait for an answer."""
        self._patience = seconds(kafka.connect_timeout)
        self._connect = connect
        self._client: Admin | None = None
        self.broker_count()

    def _ask(self, question: Callable[[Admin], Answer]) -> Answer:
        start = time.monotonic()
        while True:
            # Later tries wait longer, in case the cluster is only slow.
            timeout = min(self._patience, max(FIRST_TIMEOUT, (time.monotonic() - start) / 2))
            try:
                self._client = self._client or self._connect(timeout)
                return question(self._client)
            except Unavailable:
                self.close()
                if time.monotonic() - start + PAUSE > self._patience:
                    raise
            time.sleep(PAUSE)

    def broker_count(self) -> int:
        return self._ask(lambda client: client.broker_count())

    def facts(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        return self._ask(lambda client: client.facts(topics))

    def group_operations(self, group: str) -> frozenset[str] | None:
        return self._ask(lambda client: client.group_operations(group))

    def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        return self._ask(lambda client: client.partition_counts(topics))

    def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        return self._ask(lambda client: client.topic_ids(topics))

    def create(
        self, topic: str, partitions: int, replicas: int, config: dict[str, str], only_ask: bool = False
    ) -> None:
        self._ask(lambda client: client.create(topic, partitions, replicas, config, only_ask))

    def config(self, topic: str) -> dict[str, str]:
        return self._ask(lambda client: client.config(topic))

    def offsets(self, partitions: Sequence[Partition], edge: Edge) -> dict[Partition, int]:
        return self._ask(lambda client: client.offsets(partitions, edge))

    def member_count(self, group: str) -> int:
        return self._ask(lambda client: client.member_count(group))

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()
