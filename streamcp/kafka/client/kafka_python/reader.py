"""Reading committed messages."""

import time
import traceback
from collections.abc import Sequence

from kafka import KafkaConsumer, TopicPartition, errors

from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.kafka_python.connector import Connector
from streamcp.kafka.client.transport import (
    FETCH_BYTES,
    Message,
    OutOfRange,
    Partition,
    PollFailed,
    Unavailable,
    bytes_in,
)

_OF_THE_CLUSTER = (errors.RetriableError, errors.KafkaTimeoutError, errors.UnknownError)
# How long a broker may hold a fetch that has nothing to return. A fetch leaves out partitions with messages in hand,
# and they must wait until it returns, so the wait is short while messages flow. With none for QUIET_AFTER seconds,
# each fetch covers every partition and returns with the first message, so a long wait only saves CPU.
BUSY_WAIT_MS, QUIET_WAIT_MS, QUIET_AFTER = 30, 1000, 1.0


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
            {"fetch_max_wait_ms": BUSY_WAIT_MS, "max_poll_records": 2000, "fetch_max_bytes": FETCH_BYTES},
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
        )
        self._positions: dict[Partition, int] = {}
        self._at_once = 1  # until the size of a message is known
        self._busy_wait = self._consumer.config["fetch_max_wait_ms"]
        self._stirred_at = time.monotonic()

    def add(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset
        self._assign()
        self._consumer.seek(TopicPartition(*partition), offset)

    def remove(self, partition: Partition) -> None:
        if self._positions.pop(partition, None) is not None:
            self._assign()

    def _assign(self) -> None:
        self._stirred_at = time.monotonic()
        self._consumer.assign([TopicPartition(*partition) for partition in self._positions])

    def pause(self, partition: Partition, paused: bool) -> None:
        (self._consumer.pause if paused else self._consumer.resume)(TopicPartition(*partition))

    def poll(self, timeout: float) -> dict[Partition, list[Message]]:
        # Not while a fetch is answered already: the poll that drains it also sends the next.
        quiet = (
            time.monotonic() - self._stirred_at > QUIET_AFTER
            and not self._consumer._fetcher._completed_fetches
        )
        # The client has no call for this, and reads it anew for each fetch.
        self._consumer._fetcher.config["fetch_max_wait_ms"] = QUIET_WAIT_MS if quiet else self._busy_wait
        try:
            polled = self._consumer.poll(timeout_ms=1000 * timeout, max_records=self._at_once)
        except Exception as error:  # each codec has errors of its own
            raise self._failure(error, {}) from None
        fetched = {
            Partition(*partition): [
                Message(r.offset, r.timestamp, r.key, r.value, r.headers) for r in records
            ]
            for partition, records in polled.items()
        }
        if fetched:
            self._stirred_at = time.monotonic()
            # A fetch is bounded only in compressed bytes, and the client decompresses as much as is asked for.
            largest = max(bytes_in(messages) // len(messages) for messages in fetched.values())
            self._at_once = min(FETCH_BYTES // (largest + 1) + 1, self._consumer.config["max_poll_records"])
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
        # The client's own call first checks every partition, which is slow, and each poll does that anyway.
        position = self._consumer._subscription.assignment[TopicPartition(*partition)].position
        return int((position and position.offset) or self._positions[partition])

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        with self._translated():
            found = {
                p: self._consumer.committed(TopicPartition(*p), timeout_ms=self._timeout) for p in partitions
            }
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=1000)
