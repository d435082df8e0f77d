"""Reading committed messages."""

import traceback
from collections.abc import Sequence

from kafka import KafkaConsumer, TopicPartition, errors

from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import Message, OutOfRange, Partition, PollFailed, Unavailable

_OF_THE_CLUSTER = (errors.RetriableError, errors.KafkaTimeoutError, errors.UnknownError)


def _partition_at_fault(error: Exception) -> Partition | None:
    """The client's errors do not say, but the frame that was draining a fetch does."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if partition := frame.f_locals.get("fetched_partition"):
            return Partition(*partition)
    return None


class PythonReader:
    """Not to be used after an error."""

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
        try:
            polled = self._consumer.poll(timeout_ms=1000 * timeout)
        except Exception as error:  # each codec has errors of its own
            raise self._failure(error, {}) from None
        fetched = {
            Partition(*partition): [
                Message(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records
            ]
            for partition, records in polled.items()
        }
        # The client holds back an error that follows sound messages, and forgets it if the partition is then
        # paused. It would loop on the dead fetch without ever having raised.
        if held := self._consumer._fetcher._next_in_line_exception_metadata:
            raise self._failure(held.exception, fetched)
        return fetched

    def _failure(self, error: Exception, before: dict[Partition, list[Message]]) -> Exception:
        """Raises the errors that mean the same from any call, such as a lack of permission."""
        partition, cause = _partition_at_fault(error), f"{type(error).__name__}: {error}"
        if isinstance(error, errors.KafkaError):
            try:
                with self._translated():
                    raise error
            except OutOfRange:
                raise
            except Unavailable as translated:
                cause = str(translated)
        return PollFailed(cause, partition, before, isinstance(error, _OF_THE_CLUSTER))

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
