"""Real workers on a cluster that is a few lists, so that a test can choose who does what next, quickly and by seed.

Transactions are atomic and nothing fails. tests/kafka has the same code on real brokers.
"""

import contextlib
import json
import time
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

from streamcp.kafka.client.transport import Grant, Message, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.commit import Transactions
from streamcp.kafka.live_changes import offer_levels
from streamcp.kafka.worker import Worker


class Brokers:
    """The transport, and its admin."""

    def __init__(self, rng):
        self.rng, self.counts, self.configs = rng, {}, {}
        self.logs, self.group_offsets, self.members = defaultdict(list), {}, 0

    def admin(self):
        return self

    def reader(self, group):
        return Reader(self)

    def producer(self, transactional_id):
        return Producer(self, transactional_id)

    def partition_counts(self, topics):
        return {topic: self.counts[topic] for topic in topics if topic in self.counts}

    def topic_ids(self, topics):
        return dict.fromkeys(self.partition_counts(topics), "")

    def broker_count(self):
        return 1

    def facts(self, topics):
        return {}

    def create(self, topic, partitions, replicas, config, only_ask=False):
        self.counts.setdefault(topic, max(partitions, 1))
        self.configs.setdefault(topic, config)

    def config(self, topic):
        return {"cleanup.policy": "delete", "max.message.bytes": str(2**30)} | self.configs[topic]

    def offsets(self, partitions, edge):
        return {p: len(self.logs[p]) if edge in ("end", "stable") else 0 for p in partitions}

    def member_count(self, group):
        return self.members

    def append(self, topic, number, key, value, headers=None, stamp=None):
        log = self.logs[Partition(topic, number)]
        log.append(Message(len(log), stamp or int(1000 * time.time()), key, value, headers))

    def close(self):
        pass


class Reader:
    def __init__(self, brokers):
        self._brokers, self._positions, self._paused = brokers, {}, set()

    def add(self, partition, offset):
        self._positions[partition] = offset

    def remove(self, partition):
        del self._positions[partition]

    def pause(self, partition, paused):
        (self._paused.add if paused else self._paused.discard)(partition)

    def poll(self, timeout):
        """Some partitions get ahead of others."""
        fetched = {}
        for partition in sorted(self._positions.keys() - self._paused):
            at = self._positions[partition]
            if messages := self._brokers.logs[partition][at : at + self._brokers.rng.choice([0, 5, 50, 500])]:
                fetched[partition], self._positions[partition] = messages, at + len(messages)
        return fetched

    def position(self, partition):
        return self._positions[partition]

    def committed(self, partitions):
        return {p: self._brokers.group_offsets[p] for p in partitions if p in self._brokers.group_offsets}

    def close(self):
        pass


class Producer:
    def __init__(self, brokers, transactional_id):
        self._brokers, self._is_transactional = brokers, bool(transactional_id)
        self.begin()

    def begin(self):
        self._messages, self._offsets = [], {}

    def send(self, messages):
        self._messages += messages
        if not self._is_transactional:
            self.commit()

    def send_offsets(self, offsets, proof):
        self._offsets = offsets

    def commit(self):
        for message in self._messages:
            self._brokers.append(*message)
        self._brokers.group_offsets |= self._offsets
        self.begin()

    def close(self):
        pass


class Simulation:
    """`pipeline` is for its settings file and its commands."""

    def __init__(self, pipeline, rng, stack):
        self.pipeline, self.rng, self.brokers, self.workers = pipeline, rng, Brokers(rng), []
        self._stack = stack
        stack.enter_context(mock.patch("streamcp.kafka.cluster.open_transport", lambda _: self.brokers))
        stack.enter_context(
            mock.patch.multiple("streamcp.kafka.waits", ASK_AGAIN=0.2, LONGEST_ASK_AGAIN=0.2, SILENCE=0.05)
        )
        stack.enter_context(mock.patch("streamcp.kafka.worker.LONGEST_POLL", 0))
        self.topics = self._cluster().topics

    def _cluster(self):
        cluster = Cluster(self.pipeline.settings, self._stack)
        cluster.topics.prepare(cluster.admin)
        return cluster

    def publish(self, topic, number, row, stamp=None):
        self.brokers.append(
            topic, number % self.topics.counts[topic], None, json.dumps(row).encode(), stamp=stamp
        )

    def start(self, count, gently=False):
        """In place of the workers that there are, which are killed unless it is `gently`."""
        for worker in self.workers if gently else ():
            while not (worker._commit(True, 1) and worker._saved):
                pass
        self.workers, self.brokers.members, shards = [], count, range(self.topics.counts[self.topics.log])
        for number in range(count):
            offer_levels(cluster := self._cluster())
            membership = SimpleNamespace(grant=Grant(None, dict.fromkeys(shards[number::count], 1)))
            self.workers.append(Worker(cluster, membership, Transactions(self.brokers, "w"), mock.Mock()))

    def run(self, turns):
        for _ in range(turns):
            worker = self.rng.choice(self.workers)
            worker._work() if self.rng.random() < 0.7 else worker._commit(False, 1)

    def run_until(self, output, count):
        deadline = time.monotonic() + 30
        while (found := len(self.read(output))) < count:
            assert time.monotonic() < deadline, f"{found} of {count} {output}"
            self.run(20)

    def read(self, output):
        partitions = self.topics.partitions(f"{self.pipeline.name}.{output}")
        return [message.value for partition in partitions for message in self.brokers.logs[partition]]

    def events(self, output):
        return list(map(json.loads, self.read(output)))


@contextlib.contextmanager
def simulation(pipeline, rng):
    with contextlib.ExitStack() as stack:
        yield Simulation(pipeline, rng, stack)
