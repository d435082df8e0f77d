"""Sending alerts to one receiver. A sender reads the alerts topic in a consumer group of its own, on its own thread.

So it sends only what is committed, sends it at least once, and cannot hold up the stream. What to send depends on other
keys' alerts too, so one worker sends them all: the one to which the group gives partition 0. It first reads the topic
from its start, to learn which incidents are open.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import msgspec
from msgspec import structs

from streamcp.engine.events import ALERTS
from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.cluster import Cluster, connect
from streamcp.kafka.commit import Transactions
from streamcp.kafka.membership import Membership
from streamcp.kafka.topics import Topics
from streamcp.monitors.alerts import Alert
from streamcp.ops.receivers import RECEIVERS, Receiver, Undelivered
from streamcp.settings import Settings

LOOK_BACK = 600.0  # how old an alert a new receiver is still sent
LONGEST_PAUSE, HOPELESS_TRIES = 30.0, 3
LONGEST_RETRY_AFTER = 600.0  # a receiver's mistake must not silence its alerts for hours
MOST_WAITING, MOST_UPCOMING = 10_000, 500  # alerts
COMMIT_EVERY = 2.0  # seconds, while there is a backlog
log = logging.getLogger("streamcp")


class _Waiting(NamedTuple):
    time: float
    """When it was written."""
    partition: Partition
    offset: int
    alert: Alert
    read_at: float


def _waiting(partition: Partition, message: Message) -> Iterator[_Waiting]:
    with contextlib.suppress(msgspec.DecodeError):  # another program's message
        alert = msgspec.json.decode(message.value or b"", type=Alert)
        yield _Waiting(message.timestamp / 1000, partition, message.offset, alert, time.monotonic())


class Sender(threading.Thread):
    def __init__(self, settings: Settings, kind: str, count: Callable[[str], None]) -> None:
        super().__init__(name=kind, daemon=True)
        group = f"{Topics(settings).group}.{kind}"
        self._settings = structs.replace(settings, kafka=structs.replace(settings.kafka, group=group))
        self._count = count
        self._leaving = threading.Event()
        self._not_before = time.time() - LOOK_BACK
        self._failures = 0

    def close(self) -> None:
        self._leaving.set()
        self.join(3)

    def run(self) -> None:
        while not self._leaving.is_set():
            try:
                with connect(self._settings) as cluster, contextlib.ExitStack() as stack:
                    topic = cluster.topics.outputs[ALERTS]
                    membership = stack.enter_context(contextlib.closing(Membership(cluster, topic)))
                    transactions = Transactions(
                        cluster.transport, f"{cluster.topics.group}.{uuid.uuid4().hex}"
                    )
                    stack.enter_context(contextlib.closing(transactions))
                    while not self._leaving.wait(0.1):
                        if (grant := membership.grant) and 0 in grant.tenures:
                            self._serve(cluster, membership, transactions, grant.tenures[0])
            except Exception as error:
                if isinstance(error, Stopped):
                    self._count("failed")  # no alert gets past this until a person mends it
                log.warning("the %s sender starts again: %s", self.name, error)
                self._leaving.wait(2)

    def _serve(
        self, cluster: Cluster, membership: Membership, transactions: Transactions, tenure: int
    ) -> None:
        """For as long as it has this tenure of partition 0."""
        inbox, topic = cluster.inbox, cluster.topics.outputs[ALERTS]
        partitions = [
            Partition(topic, number) for number in range(cluster.admin.partition_counts([topic])[topic])
        ]
        queues = {
            p: inbox.open(p, start, 1000) for p, start in cluster.admin.offsets(partitions, "start").items()
        }
        committed, receiver = (
            inbox.reader.committed(partitions),
            RECEIVERS[self.name](self._settings, self._count),
        )
        waiting = self._caught_up(cluster, partitions, committed, receiver)
        while not self._leaving.is_set():
            if (grant := membership.grant) is None or grant.tenures.get(0) != tenure:
                break
            reached = {partition: inbox.next_offset(partition) for partition in partitions}
            reached |= {each.partition: each.offset for each in reversed(waiting)}
            if moved := {
                partition: at for partition, at in reached.items() if at != committed.get(partition)
            }:
                transactions.commit([], moved, grant)
                committed |= moved
            inbox.poll(0.2)
            for partition, queue in queues.items():
                while queue and len(waiting) < MOST_WAITING:
                    waiting += _waiting(partition, queue.popleft())
            self._send_some(waiting, receiver)
        for partition in partitions:
            inbox.close(partition)

    def _caught_up(
        self,
        cluster: Cluster,
        partitions: list[Partition],
        committed: dict[Partition, int],
        receiver: Receiver,
    ) -> deque[_Waiting]:
        """Remind the receiver of what has been dealt with, and return the rest."""
        every: list[_Waiting] = []
        for partition, end in cluster.admin.offsets(partitions, "stable").items():
            latest = 0.0  # so that sorting keeps a partition's own order
            for message in cluster.inbox.until(partition, end):
                for each in _waiting(partition, message) if message else ():
                    every.append(each._replace(time=(latest := max(latest, each.time))))
                if message is None:
                    cluster.inbox.poll(0.1)
        past, waiting = deque(sorted(every, key=lambda each: each.time)), deque[_Waiting]()
        while past:
            first = past[0]
            known = committed.get(first.partition)
            if first.time < self._not_before if known is None else first.offset < known:
                receiver.recall(first.alert, self._upcoming(past, receiver), first.time)
            else:
                waiting.append(first)
            past.popleft()
        return waiting

    @staticmethod
    def _upcoming(waiting: deque[_Waiting], receiver: Receiver) -> list[Alert]:
        until = waiting[0].time + receiver.wait
        return [
            each.alert
            for each in takewhile(lambda each: each.time <= until, islice(waiting, 1, MOST_UPCOMING))
        ]

    def _send_some(self, waiting: deque[_Waiting], receiver: Receiver) -> None:
        started, first = time.monotonic(), None
        try:
            while waiting and waiting[0].read_at + receiver.wait <= started > time.monotonic() - COMMIT_EVERY:
                first = waiting[0]
                receiver.send(first.alert, self._upcoming(waiting, receiver), first.offset)
                waiting.popleft()
                self._failures, first = 0, None
            receiver.keep_up()
        except Undelivered as failure:
            self._failures += 1
            gives_up = failure.hopeless and self._failures >= HOPELESS_TRIES and first is not None
            self._count("dropped" if gives_up else "failed")
            then = "skipping that alert" if gives_up else "will try again"
            log.log(
                logging.ERROR if gives_up else logging.WARNING,
                "the %s failed (%s); %s",
                self.name,
                failure,
                then,
            )
            if gives_up:
                skipped, self._failures = waiting.popleft(), 0
                receiver.recall(skipped.alert, [], skipped.time)
            pause = min(0.25 * 2 ** min(self._failures, 10), LONGEST_PAUSE)
            self._leaving.wait(max(pause, min(failure.retry_after, LONGEST_RETRY_AFTER)))
