"""Reading committed messages."""

import contextlib
from collections.abc import Sequence
from typing import Any

from confluent_kafka import Consumer, KafkaError, TopicPartition

from streamcp.errors import Stopped
from streamcp.kafka.client.confluent.connector import Connector
from streamcp.kafka.client.transport import (
    FETCH_BYTES,
    Message,
    OutOfRange,
    Partition,
    PollFailed,
    Unavailable,
)
from streamcp.kafka.client.watchdog import within
from streamcp.settings.sections import Kafka, seconds

AT_ONCE = 5000
LONGEST_CLOSE = 5.0  # seconds; it usually takes milliseconds
_IN_THE_BYTES = {
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._UNDERFLOW,
    KafkaError.INVALID_MSG,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
}


def _partition_of(event: Any) -> Partition | None:
    return Partition(event.topic(), event.partition()) if event.topic() else None


def _described(error: BaseException) -> str:
    """The client wraps what goes wrong in its C code in a SystemError, which says nothing."""
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {cause}"


class ConfluentReader:
    """Not to be used after an error."""

    def __init__(self, kafka: Kafka, group: str) -> None:
        self._connector = Connector(kafka)
        self._timeout = seconds(kafka.connect_timeout)
        self._consumer = self._connector.connect(
            Consumer,
            {
                "fetch.wait.max.ms": 100,
                "fetch.queue.backoff.ms": 10,
                "queued.min.messages": 4 * AT_ONCE,
                "queued.max.messages.kbytes": FETCH_BYTES // 1024,
                "fetch.max.bytes": FETCH_BYTES,
                "check.crcs": True,  # or damaged bytes would be read as they are
            },
            {
                "group.id": group,
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "isolation.level": "read_committed",
            },
        )
        self._positions: dict[Partition, int] = {}
        self._assigned: set[Partition] = set()
        # Until a partition is heard from, the client's position may be that of an earlier assignment.
        self._heard: set[Partition] = set()

    def add(self, partition: Partition, offset: int) -> None:
        self.remove(partition)
        self._positions[partition] = offset
        self.pause(partition, False)

    def remove(self, partition: Partition) -> None:
        self.pause(partition, True)
        self._positions.pop(partition, None)

    def pause(self, partition: Partition, paused: bool) -> None:
        """Unassigns, so that fetching resumes at our own position, whatever the client had prefetched."""
        with self._connector.translated():
            if paused and partition in self._assigned:
                self._consumer.incremental_unassign([TopicPartition(*partition)])
                self._assigned.remove(partition)
                self._heard.discard(partition)
            elif not paused and partition not in self._assigned:
                self._consumer.incremental_assign([TopicPartition(*partition, self._positions[partition])])
                self._assigned.add(partition)

    def poll(self, timeout: float) -> dict[Partition, list[Message]]:
        try:
            with self._connector.translated():
                # consume() would wait out its timeout for a full batch.
                events = self._consumer.consume(1, timeout) + self._consumer.consume(AT_ONCE, 0)
        except (Stopped, OutOfRange):
            raise
        except Exception as error:
            raise PollFailed(_described(error), None, {}, isinstance(error, Unavailable)) from None
        fetched: dict[Partition, list[Message]] = {}
        reached: dict[Partition, int] = {}
        topic = number = None
        for event in events:
            if (problem := event.error()) is not None:
                if problem.code() != KafkaError._PARTITION_EOF:
                    self._fail(event, fetched)
                    return {}
                reached[Partition(event.topic(), event.partition())] = event.offset()
                continue
            try:
                message = Message(
                    event.offset(), event.timestamp()[1], event.key(), event.value(), event.headers()
                )
            except Exception as error:  # such as a header's name that is not UTF-8
                raise PollFailed(_described(error), _partition_of(event), fetched, False) from None
            if event.partition() != number or event.topic() != topic:
                topic, number = event.topic(), event.partition()
                append = fetched.setdefault(Partition(topic, number), []).append
            append(message)
        for partition, messages in fetched.items():
            reached[partition] = max(reached.get(partition, 0), messages[-1].offset + 1)
        self._advance(reached)
        return fetched

    def _advance(self, reached: dict[Partition, int]) -> None:
        """The client's position passes markers; only the end-of-partition event passes every kind of gap."""
        self._heard |= reached.keys() & self._assigned
        with self._connector.translated():
            found = self._consumer.position([TopicPartition(*partition) for partition in self._heard])
        for entry in found:
            partition = Partition(entry.topic, entry.partition)
            self._positions[partition] = max(
                self._positions[partition], reached.get(partition, 0), entry.offset
            )

    def _fail(self, event: Any, before: dict[Partition, list[Message]]) -> None:
        error, partition = event.error(), _partition_of(event)
        if error.code() in _IN_THE_BYTES:
            raise PollFailed(error.str(), partition, before, of_the_cluster=False)
        failure = self._connector.translate(error)
        if type(failure) is Unavailable:
            raise PollFailed(str(failure), partition, before, of_the_cluster=True)
        # This error outlives the assignment that it was for. If it still holds, it will come again.
        if not isinstance(failure, OutOfRange) or (partition, event.offset()) in self._positions.items():
            raise failure
        for assigned in list(self._assigned):  # to fetch again what came in one batch with the error
            self.add(assigned, self._positions[assigned])

    def position(self, partition: Partition) -> int:
        return self._positions[partition]

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        if not partitions:
            return {}
        with self._connector.translated():
            found = self._consumer.committed([TopicPartition(*p) for p in partitions], self._timeout)
        for entry in found:
            if entry.error:
                raise self._connector.translate(entry.error)
        return {Partition(entry.topic, entry.partition): entry.offset for entry in found if entry.offset >= 0}

    def close(self) -> None:
        # Now and then the client's close() never returns. This one is in no group and has nothing to commit.
        with contextlib.suppress(Unavailable):
            within(LONGEST_CLOSE, self._consumer.close)
