"""Membership of the consumer group."""

import time
from typing import Any

from kafka import KafkaConsumer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

from streamcp.kafka.client.connection import milliseconds, rejoin_ms
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import Grant, Tenures

# Seconds between looks at the group. A settled member hears of a rebalance only by its heartbeat, once a second.
JOINING_REST, SETTLED_REST = 0.05, 0.25


class PythonGroup:
    def __init__(self, connector: Connector, group: str, topic: str) -> None:
        self._translated = connector.translated
        self._tenures = Tenures()
        self._joined: tuple[int, Any, dict[int, int]] = (-1, None, {})
        on_assignment = self._on_assignment

        # A listener hears nothing of a generation that moves no partition; an assignor hears of each.
        class Assignor(CooperativeStickyAssignor):  # type: ignore[misc]
            def on_assignment(self, assignment: Any, generation: int) -> None:
                super().on_assignment(assignment, generation)
                on_assignment([partition.partition for partition in assignment.partitions()], generation)

        session = milliseconds(connector.kafka.session_timeout)
        self._consumer = connector.connect(
            KafkaConsumer,
            {
                "session_timeout_ms": session,
                "heartbeat_interval_ms": min(1000, session // 6),
                "max_poll_interval_ms": rejoin_ms(connector.kafka),
            },
            group_id=group,
            enable_auto_commit=False,
            partition_assignment_strategy=[Assignor],
        )
        self._consumer.subscribe([topic])
        self._topic, self._settled = topic, False

    def _on_assignment(self, partitions: list[int], generation: int) -> None:
        member = self._consumer.group_metadata().member_id
        if (generation - 1, member) != self._joined[:2]:
            self._tenures.hold([])  # in a generation that this member missed, another may have had them
        self._tenures.hold(partitions)
        self._joined = (generation, member, self._tenures.held)

    def poll(self) -> Grant | None:
        # The consumer's own poll() would fetch, and it drops a join that ends between two short calls.
        coordinator = self._consumer._coordinator
        time.sleep(SETTLED_REST if self._settled else JOINING_REST)
        self._settled = False
        with self._translated():
            if not self._consumer.partitions_for_topic(self._topic):
                return None  # as leader, it would share out no partitions
            coordinator.poll(timeout_ms=60_000)
        proof, (generation, member, tenures) = self._consumer.group_metadata(), self._joined
        # After an eviction the generation is -1, which brokers let through unchecked.
        if generation >= 0 and (proof.generation_id, proof.member_id) == (generation, member):
            self._settled = True
            return Grant(proof, tenures)
        coordinator.request_rejoin()
        return None

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=5000)
