"""A reader that uses no client again after it has failed.

kafka-python keeps the fetch whose decoding raised, and its next poll loops on that for ever. librdkafka reports a bad
batch and reads on past it. A new client, started at our own positions, does neither.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from streamcp.errors import Stopped
from streamcp.kafka.client.connection import without_secrets
from streamcp.kafka.client.transport import Message, Partition, PollFailed, Reader, Unavailable
from streamcp.settings.sections import Kafka, seconds

TRIES = 3  # bytes that were damaged on the way come right when they are fetched again
REST = 1.0  # seconds before a partition is tried again, in which a worker commits what came before the fault
UNRELATED_AFTER = 60.0  # an idle partition keeps its offset, so its rare failures must not add up
log = logging.getLogger("streamcp")

Place = tuple[tuple[Partition, int], ...]


class _Streak(NamedTuple):
    first: float
    last: float
    failures: int


class RenewingReader:
    def __init__(self, kafka: Kafka, connect: Callable[[], Reader]) -> None:
        self._kafka, self._connect = kafka, connect
        self._client: Reader | None = connect()
        self._positions: dict[Partition, int] = {}
        self._paused: set[Partition] = set()
        self._resting_until: dict[Partition, float] = {}
        self._streaks: dict[Place, _Streak] = {}

    def add(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = offset
        self._paused.discard(partition)
        self._resting_until.pop(partition, None)
        if self._client:
            with self._using() as client:
                client.add(partition, offset)

    def remove(self, partition: Partition) -> None:
        self._positions.pop(partition, None)
        self._paused.discard(partition)
        self._resting_until.pop(partition, None)
        if self._client:
            with self._using() as client:
                client.remove(partition)

    def pause(self, partition: Partition, paused: bool) -> None:
        (self._paused.add if paused else self._paused.discard)(partition)
        if self._client:
            with self._using() as client:
                client.pause(partition, not self._is_wanted(partition))

    def poll(self, timeout: float) -> dict[Partition, list[Message]]:
        for partition, until in list(self._resting_until.items()):
            if time.monotonic() >= until:
                del self._resting_until[partition]
                self.pause(partition, partition in self._paused)
        try:
            with self._using() as client:
                return self._passed(client.poll(timeout))
        except PollFailed as failure:
            # Where the caller gets an error in place of the messages, they are fetched again.
            fetched = self._passed({} if failure.of_the_cluster else failure.before)
            self._judge(failure)
            return fetched

    def position(self, partition: Partition) -> int:
        if self._client:
            with self._using() as client:
                self._positions[partition] = client.position(partition)
        return self._positions[partition]

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return self._connected().committed(partitions)

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _is_wanted(self, partition: Partition) -> bool:
        return partition not in self._paused and partition not in self._resting_until

    def _passed(self, fetched: dict[Partition, list[Message]]) -> dict[Partition, list[Message]]:
        for partition, messages in fetched.items():
            self._positions[partition] = messages[-1].offset + 1
        return fetched

    def _connected(self) -> Reader:
        if self._client:
            return self._client
        with contextlib.ExitStack() as unless_ready:
            client = unless_ready.enter_context(contextlib.closing(self._connect()))
            for partition, offset in self._positions.items():
                client.add(partition, offset)
                client.pause(partition, not self._is_wanted(partition))
            unless_ready.pop_all()
        self._client = client
        return client

    @contextlib.contextmanager
    def _using(self) -> Iterator[Reader]:
        try:
            yield self._connected()
        except Exception:
            with contextlib.suppress(Exception):  # the first error is the one to report
                self.close()
            raise

    def _judge(self, failure: PollFailed) -> None:
        """Raise, or let the partitions that may be at fault rest before their next try."""
        suspects = (
            [failure.partition]
            if failure.partition and failure.partition in self._positions
            else sorted(filter(self._is_wanted, self._positions))
        )
        place = tuple((partition, self._positions[partition]) for partition in suspects)
        streak = self._count(place)
        where = " or ".join(f"{partition} from offset {offset}" for partition, offset in place) or "Kafka"
        what = f"cannot read {where} ({without_secrets(self._kafka, failure):.300})"
        if failure.of_the_cluster:
            # A worker's own patience starts afresh at each commit, and commits go on while only reading fails.
            if streak.last - streak.first > seconds(self._kafka.give_up_after):
                raise Stopped(f"{what}. Nothing was skipped. Check the brokers that hold it")
            raise Unavailable(what)
        if streak.failures >= TRIES:
            raise Stopped(
                f"{what}. Nothing was skipped. docs/runbook.md, under A batch that cannot be read, has the way on"
            )
        log.warning("trying again: %s", what)
        self._resting_until |= dict.fromkeys(suspects, streak.last + REST)

    def _count(self, place: Place) -> _Streak:
        now = time.monotonic()
        self._streaks = {at: was for at, was in self._streaks.items() if now - was.last < UNRELATED_AFTER}
        first, _, failures = self._streaks.get(place, (now, now, 0))
        self._streaks[place] = _Streak(first, now, failures + 1)
        return self._streaks[place]
