"""`streamcp run`: read, work and commit in turn, until told to stop."""

import contextlib
import logging
import threading
import time
import uuid

from streamcp.engine import Engine
from streamcp.engine.state.snapshot import state_key
from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.transport import Outgoing, OutOfRange, Partition, Unavailable
from streamcp.kafka.cluster import Cluster, connect
from streamcp.kafka.commit import COMMIT_BYTES, InDoubt, Transactions
from streamcp.kafka.intake.intake import Intake
from streamcp.kafka.live_changes import offer_levels
from streamcp.kafka.membership import Membership
from streamcp.kafka.pace import Pace
from streamcp.kafka.serving.publisher import Demand
from streamcp.kafka.shards import Shards
from streamcp.kafka.state import positions
from streamcp.kafka.status import Commit, Observer, Survey
from streamcp.kafka.upgrade import wait_for_old_workers
from streamcp.settings import Settings
from streamcp.settings.sections import seconds

CHECK_TOPICS_EVERY = 10.0
REPORT_EVERY = 60.0
LONGEST_POLL = 0.25  # a poll returns with the first message, so this only bounds the wait to notice a stop
log = logging.getLogger("streamcp")


def serve(settings: Settings, stop: threading.Event, observer: Observer) -> None:
    require_state_key(settings)
    with connect(settings) as cluster:
        cluster.topics.prepare(cluster.admin)
        positions.require_same_internal_counts(cluster, {})
        log.info(
            "%s has %d partitions, so at most that many workers get work",
            cluster.topics.log,
            cluster.topics.counts[cluster.topics.log],
        )
        if not wait_for_old_workers(cluster, stop):
            return
        offer_levels(cluster)
        name = f"{cluster.topics.group}.{settings.kafka.worker or uuid.uuid4().hex}"
        with contextlib.closing(Transactions(cluster.transport, name)) as transactions:
            transactions.open()
            with contextlib.closing(Membership(cluster)) as membership:
                Worker(cluster, membership, transactions, observer).run(stop)


def require_state_key(settings: Settings) -> None:
    if Engine(settings).keys.pickles_models and not state_key():
        raise Refused(
            f'model.kind = "{settings.model.kind}" is pickled into the state topic, and loading a pickle runs '
            "code. Set STREAMCP_STATE_KEY to one long secret on every worker, to sign it"
        )


class Worker:
    def __init__(
        self, cluster: Cluster, membership: Membership, transactions: Transactions, observer: Observer
    ) -> None:
        self.intake = Intake(cluster)
        self.shards = Shards(cluster, self.intake)
        self._cluster = cluster
        self._observer = observer
        self._survey = Survey(cluster, self.shards, self.intake)
        self._demand = Demand(cluster)
        self._membership = membership
        self._transactions = transactions
        self._pace = Pace(seconds(cluster.settings.kafka.commit_interval))
        self._checked_at = self._report_at = time.monotonic()
        self._failing_since: float | None = None
        self._tombstones_reported = 0
        self._busy = False
        self._missing: set[str] = set()

    def run(self, stop: threading.Event) -> None:
        kafka = self._cluster.settings.kafka
        while not stop.is_set():
            self._turn(seconds(kafka.give_up_after), stopping=False)
        log.info("stopping")
        self._failing_since = None
        # With every key saved, the next start replays nothing, and so may run other code.
        while self.shards.ready and not (
            self._turn(seconds(kafka.connect_timeout), stopping=True) and self._saved
        ):
            pass
        self._report()

    @property
    def _saved(self) -> bool:
        shards = self.shards.ready.values()
        return all(lane.snapshots.saved and not shard.upgrade for shard in shards for lane in shard.lanes)

    @property
    def _room(self) -> int:
        """The bytes that the next commit can still take."""
        held = sum(lane.uncommitted_bytes for shard in self.shards.ready.values() for lane in shard.lanes)
        return COMMIT_BYTES - held - self.intake.uncommitted_bytes

    def _turn(self, patience: float, stopping: bool) -> bool:
        """Return whether it committed. After a failed commit, nothing more is read until one succeeds."""
        try:
            if stopping or not self._pace.time_left or self._room <= 0:
                return self._commit(stopping, patience)
            self._work()
        except Unavailable as error:
            if isinstance(error, InDoubt | OutOfRange):
                self.shards.drop_all()
            if (failed_for := self._failed_for()) > patience:
                raise
            log.warning("trying again: %s", error)
            time.sleep(min(0.2 + failed_for / 10, 2.0))
        return False

    def _failed_for(self) -> float:
        """Counted from the first failure, so that time spent in a slow model or asleep is no outage."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        return time.monotonic() - self._failing_since

    def _work(self) -> None:
        lanes = [lane for shard in self.shards.ready.values() if not shard.upgrade for lane in shard.lanes]
        if not any(lane.queue for lane in lanes):
            self._cluster.inbox.poll(0.0 if self._busy else min(self._pace.time_left, LONGEST_POLL))
        elif self.shards.restoring:
            self._cluster.inbox.poll(0.0)  # or a restore would wait for the other shards' backlogs
        self.intake.work(self._room)
        self._busy = self.shards.advance_restores(time.monotonic() + self._pace.interval / 2)
        while lanes := [lane for lane in lanes if lane.queue]:
            oldest = min(lanes, key=lambda lane: lane.queue[0].timestamp)
            if oldest.take_slice(oldest.queue[0]):
                oldest.queue.popleft()
            if not self._pace.goes_on(sum(len(lane.queue) for lane in lanes)) or self._room <= 0:
                return

    def _commit(self, stopping: bool, patience: float) -> bool:
        self._transactions.open()
        # The shards that are written for and the proof that goes with them must come from one grant.
        if (grant := self._membership.grant) is None:
            if self._failed_for() > patience:
                raise Unavailable("the consumer group does not form")
            time.sleep(0.02)
            return False
        self.shards.follow(grant)
        if time.monotonic() - self._checked_at > CHECK_TOPICS_EVERY:
            self._check_topics()
        self.intake.begin_commit()
        for shard in self.shards.ready.values():
            if not (stopping or shard.upgrade):
                shard.waits.turn(self.intake)
        messages: list[Outgoing] = list(self.intake.messages())
        offsets: dict[Partition, int] = {}
        cursors, deadline = [], time.monotonic() + (1.0 if stopping else self._pace.interval / 2)
        for number, shard in self.shards.ready.items():
            shard.pass_gaps()
            shard.serve_readers(self._demand.topic())
            shard.glancing.look([lane.stage for lane in shard.lanes], at_once=stopping)
            shard.take_snapshots(stopping, deadline, COMMIT_BYTES // len(self.shards.ready))
            cursor = shard.cursor(self.intake.offsets(number))
            if own := shard.messages(cursor):
                messages += own
                offsets |= positions.group_offsets(self._cluster, number, cursor)
                cursors.append((shard, cursor))
        started, done = time.monotonic(), Commit()
        if cursors:
            self._transactions.commit(messages, offsets, grant)
            done.seconds = time.monotonic() - started
            done.records, done.counters["tombstones"] = self.intake.mark_committed()
            for shard, cursor in cursors:
                for lane in shard.lanes:
                    done.results += lane.results
                    done.counters.update(lane.counters)
                shard.mark_committed(cursor)
        self._observer.committed(done)
        if status := self._survey.take_if_due():
            self._observer.surveyed(status)
        self._failing_since = None
        self._pace.committed(started)
        if time.monotonic() >= self._report_at:
            self._report()
        return True

    def _report(self) -> None:
        if (tombstones := self.intake.tombstones) != self._tombstones_reported:
            log.info("tombstones skipped so far: %d", tombstones)
            self._tombstones_reported, self._report_at = tombstones, time.monotonic() + REPORT_EVERY

    def _check_topics(self) -> None:
        topics, admin = self._cluster.topics, self._cluster.admin
        counts = admin.partition_counts(topics.every)
        # A broker that is starting may not know a topic yet, so it must be missing twice.
        missing, self._missing = self._missing, set(topics.every) - counts.keys()
        for topic in sorted(missing & self._missing):
            raise Stopped(
                f"the topic {topic} has been deleted. The next start creates it, and says what else to do"
            )
        for topic in topics.with_other_ids(admin.topic_ids(list(topics.ids))):
            raise Stopped(f"the topic {topic} has been deleted and made anew. The next start says what to do")
        self.intake.follow_growth(counts)
        for topic in topics.internal:
            if counts.get(topic, before := topics.counts[topic]) != before:
                raise Stopped(
                    f"the topic {topic} had {before} partitions and now has {counts[topic]}. "
                    "docs/changes.md, under Add partitions, has the way on"
                )
        self._checked_at = time.monotonic()
