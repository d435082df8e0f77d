"""Webhooks. Each reads the alerts topic in a consumer group of its own, on a thread of its own.

So it sends only what is committed, sends it at least once, and cannot hold up the stream.
"""

import contextlib
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable

import msgspec
from msgspec import structs

from streamcp.engine.events import ALERTS
from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Grant, Message, Partition
from streamcp.kafka.cluster import Cluster, connect
from streamcp.kafka.commit import Transactions
from streamcp.kafka.membership import Membership
from streamcp.kafka.topics import Topics
from streamcp.monitors.alerts import SEVERITIES, Alert
from streamcp.ops.receivers import Undelivered, post, slack_body
from streamcp.settings import Settings
from streamcp.settings.sections import seconds

LOOK_BACK = 600.0  # how old an alert a new webhook still sends
LONGEST_PAUSE, HOPELESS_TRIES = 30.0, 3
LONGEST_RETRY_AFTER = 600.0  # a receiver's mistake must not silence its alerts for hours
log = logging.getLogger("streamcp")


class Webhook(threading.Thread):
    def __init__(self, settings: Settings, kind: str, url: str, count: Callable[[bool], None]) -> None:
        super().__init__(name=kind, daemon=True)
        group = f"{Topics(settings).group}.{kind}"
        self._settings = structs.replace(settings, kafka=structs.replace(settings.kafka, group=group))
        self._url, self._count = url, count
        self._leaving = threading.Event()
        self._not_before = time.time() - LOOK_BACK
        self._failures = 0
        self._retry_after = 0.0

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
                    self._serve(cluster, membership, stack.enter_context(contextlib.closing(transactions)))
            except Exception as error:
                if isinstance(error, Stopped):
                    self._count(False)  # no alert gets past this until a person mends it
                log.warning("the %s sender starts again: %s", self.name, error)
                self._leaving.wait(2)

    def _serve(self, cluster: Cluster, membership: Membership, transactions: Transactions) -> None:
        tenures: dict[int, int] = {}
        queues: dict[Partition, deque[Message]] = {}
        committed: dict[Partition, int] = {}
        while not self._leaving.is_set():
            if (grant := membership.grant) is None:
                self._leaving.wait(0.1)
                continue
            if grant.tenures != tenures:
                for partition in queues:
                    cluster.inbox.close(partition)
                tenures, (queues, committed) = grant.tenures, self._open(cluster, grant)
            cluster.inbox.poll(0.2)
            through = all(
                self._send_some(queue, partition in committed) for partition, queue in queues.items()
            )
            reached = {partition: cluster.inbox.next_offset(partition) for partition in queues}
            # A partition's first offset is committed only once what is too old to send has been passed.
            moved = {
                partition: offset
                for partition, offset in reached.items()
                if offset != committed.get(partition)
                and (partition in committed or self._caught_up(cluster, partition, queues))
            }
            if moved and (current := membership.grant) and current.tenures == tenures:
                transactions.commit([], moved, current)
                committed |= moved
            if not through:
                pause = min(0.25 * 2 ** min(self._failures, 10), LONGEST_PAUSE)
                self._leaving.wait(max(pause, self._retry_after))

    def _open(
        self, cluster: Cluster, grant: Grant
    ) -> tuple[dict[Partition, deque[Message]], dict[Partition, int]]:
        partitions = [Partition(cluster.topics.outputs[ALERTS], number) for number in grant.tenures]
        starts, committed = (
            cluster.admin.offsets(partitions, "start"),
            cluster.inbox.reader.committed(partitions),
        )
        return {
            p: cluster.inbox.open(p, max(starts[p], committed.get(p, 0)), 1000) for p in partitions
        }, committed

    def _caught_up(
        self, cluster: Cluster, partition: Partition, queues: dict[Partition, deque[Message]]
    ) -> bool:
        if queues[partition]:
            return queues[partition][0].timestamp / 1000 >= self._not_before
        return cluster.inbox.next_offset(partition) >= cluster.admin.offsets([partition], "stable")[partition]

    def _send_some(self, queue: deque[Message], known: bool) -> bool:
        """Return False if the receiver failed. Until a partition has an offset, only pass what is old."""
        while not known and queue and queue[0].timestamp / 1000 < self._not_before:
            queue.popleft()
        for _ in range(min(len(queue), 100) if known else 0):
            try:
                self._send(queue[0])
            except Undelivered as failure:
                self._failures += 1
                self._retry_after = min(failure.retry_after, LONGEST_RETRY_AFTER)
                self._count(False)
                gives_up = failure.hopeless and self._failures >= HOPELESS_TRIES
                log.warning(
                    "the %s failed (%s); %s",
                    self.name,
                    failure,
                    "skipping that alert" if gives_up else "will try again",
                )
                if not gives_up:
                    return False
            self._failures = 0
            queue.popleft()
        return True

    def _send(self, message: Message) -> None:
        settings, value = self._settings, message.value or b""
        try:
            alert = msgspec.json.decode(value, type=Alert)
        except msgspec.DecodeError:
            return  # another program's message
        if alert.severity in SEVERITIES[SEVERITIES.index(settings.alerts.min_severity) :]:
            body = slack_body(settings.name, alert) if self.name == "slack" else value
            # An incident's id comes again in another pipeline on the same data, or after a reset.
            delivery = f"{settings.name}-{alert.incident}-{alert.status}-{message.offset}"
            post(self._url, body, settings.name, delivery, seconds(settings.alerts.timeout))
            self._count(True)
