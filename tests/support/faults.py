"""Faults to put a pipeline through, and the check that its output came to no harm."""

import contextlib
import json
import random
import re
import signal
import threading
import time
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.pipeline import Pipeline, by_key, eventually
from tests.support.traffic import FIELDS, IMPATIENT, Committed, Traffic, client_settings

OF_WORKERS = ("kill", "freeze", "join", "leave", "kill_during_restore", "accept", "reset_a_key")
OF_BROKERS = ("kill_leader", "freeze_leader", "kill_coordinator", "freeze_coordinator", "roll_a_broker")
KINDS = (*OF_WORKERS, *OF_BROKERS)
PARTITIONS, MOST_WORKERS = 6, 3
COORDINATED = ("__consumer_offsets", "__transaction_state")  # each has one partition here
OUTPUTS = ("predictions", "outcomes", "alerts")


def partitions_of(worker, *states):
    """The partitions that a worker last said were `ready` or `restoring`."""
    latest = dict(re.findall(r"partition (\d+) is (\w+)", worker.said))
    return {int(number) for number, state in latest.items() if state in states}


def wait_until_settled(pipeline, ids, seconds=90):
    """Wait for an outcome of each id. Gives up quietly once none is coming: `check` says what is missing."""
    missing, deadline = set(ids), time.monotonic() + seconds
    with contextlib.closing(Committed(pipeline, "outcomes")) as outcomes:
        while missing and time.monotonic() < deadline:
            if fetched := outcomes.fetch():
                missing -= {json.loads(message.value())["id"] for message in fetched}
                deadline = time.monotonic() + seconds
            elif all(worker.process.poll() is not None for worker in pipeline.workers):
                return


@dataclass
class Verdict:
    lines: dict
    """The committed events of each output."""
    lost: int
    repeated: int
    """Counts as well the events that no input called for."""
    differing: set
    """The outputs and keys that the replay does not give byte for byte."""
    resent: int
    """Rejections of a record that its input topic holds for the second time, which is no fault of the workers."""

    @property
    def harm(self):
        rejected = len(self.lines["rejected"]) - self.resent
        found = {"lost": self.lost, "repeated": self.repeated, "rejected": rejected}
        return {name: n for name, n in (found | {"differing": len(self.differing)}).items() if n}


def second_copies(pipeline, topic):
    """Their positions. A record that a worker read twice has the first copy's position, and so is not among them."""
    seen = set()
    for message in Committed(pipeline, topic.removeprefix(f"{pipeline.name}.")).to_end():
        if (record := (message.key(), message.value())) in seen:
            yield topic, f"{message.partition()}:{message.offset()}"
        seen.add(record)


def check(pipeline, sent):
    """Compare the committed output with the ids and keys that were sent, and with the offline replay."""
    # A killed worker's open transaction would hide what was committed after it.
    with pipeline.link() as link:
        topics = [*link.topics.outputs, *link.topics.internal]
        link.topics.find(link.admin, topics)
        every = [partition for topic in topics for partition in link.topics.partitions(topic)]
        eventually(lambda: link.admin.offsets(every, "stable") == link.admin.offsets(every, "end"))
        inputs = link.topics.inputs
    lines = {
        output: [message.value() for message in Committed(pipeline, output).to_end()]
        for output in (*OUTPUTS, "rejected")
    }
    wanted, lost, repeated = Counter(sent.items()), 0, 0
    for output in ("predictions", "outcomes"):
        seen = Counter((event["id"], event["key"]) for event in map(json.loads, lines[output]))
        lost += (wanted - seen).total()
        repeated += (seen - wanted).total()
    replayed, differing = pipeline.replay("--from-kafka"), set()
    for output in OUTPUTS:
        live, offline = by_key(lines[output]), by_key(replayed.get(output, []))
        differing |= {(output, key) for key in live | offline if live.get(key) != offline.get(key)}
    rejected = {(event.get("topic"), event["position"]) for event in map(json.loads, lines["rejected"])}
    copies = {copy for topic in inputs if rejected for copy in second_copies(pipeline, topic)}
    return Verdict(lines, lost, repeated, differing, len(rejected & copies))


class Faults:
    """Each of `KINDS` is a method. It returns once the fault is done, without waiting for the workers to recover."""

    def __init__(self, pipeline, cluster, seed):
        self._pipeline, self._brokers, self._rolled = pipeline, cluster.brokers, 0
        self._admin = AdminClient(client_settings(pipeline) | IMPATIENT)
        self._random = random.Random(seed)
        self._running = [pipeline.start(), pipeline.start()]

    def plan(self, kinds):
        kinds = list(kinds)
        self._random.shuffle(kinds)
        return [(kind, self._random.uniform(0.2, 2.0)) for kind in kinds]

    def strike(self, kind, pause):
        self._holder()
        time.sleep(pause)
        struck = time.monotonic()
        getattr(self, kind)()
        time.sleep(0.5)  # so that some examples come after even the quickest
        return struck

    def kill(self):
        self._without(self._holder()).kill()
        self._start()

    def freeze(self):
        self._at_least_two()
        victim = self._holder()
        victim.freeze()
        others = [worker for worker in self._running if worker is not victim]
        self._until(
            lambda: len(set().union(*(partitions_of(w, "ready", "restoring") for w in others))) == PARTITIONS,
            "the frozen worker's eviction",
        )
        time.sleep(self._random.uniform(0.0, 2.0))
        victim.freeze(False)

    def join(self):
        self._make_room()
        self._start().wait_for("is restoring")

    def leave(self):
        self._at_least_two()
        self._without(self._holder()).stop()

    def kill_during_restore(self):
        self._make_room()
        for _ in range(10):
            victim = self._start()
            self._until(lambda: "is restoring" in victim.said, "a restore", every=0.005)  # noqa: B023
            time.sleep(self._random.uniform(0.0, 0.2))
            self._without(victim).kill()
            if partitions_of(victim, "restoring"):
                return
        raise AssertionError("every restore was over before the kill")

    def accept(self):
        self._pipeline.command("accept", self._pipeline.config)

    def reset_a_key(self):
        self._pipeline.command("state", "reset", self._pipeline.config, "--monitors", "--key", "shop0")

    def kill_leader(self):
        self._fail(self._leader(), signal.SIGKILL)

    def freeze_leader(self):
        self._fail(self._leader(), signal.SIGSTOP)

    def kill_coordinator(self):
        self._fail(self._leader(self._random.choice(COORDINATED)), signal.SIGKILL)

    def freeze_coordinator(self):
        self._fail(self._leader(self._random.choice(COORDINATED)), signal.SIGSTOP)

    def roll_a_broker(self):
        """Each in turn, with a clean stop."""
        self._rolled += 1
        self._fail(1 + self._rolled % len(self._brokers), signal.SIGTERM)

    def _partitions(self):
        """By topic. Empty if the broker that was asked is the one that has failed."""
        try:
            topics = self._admin.list_topics(timeout=2).topics
        except KafkaException:
            return {}
        return {
            name: list(own.partitions.values())
            for name, own in topics.items()
            if name.startswith((self._pipeline.name, "__"))
        }

    def _every_partition(self, holds):
        every = [partition for own in self._partitions().values() for partition in own]
        return every and all(map(holds, every))

    def _leader(self, topic=None):
        partitions = self._until(self._partitions, "the topics")[topic or f"{self._pipeline.name}.log"]
        return self._random.choice(partitions).leader

    def _fail(self, id, how):
        """It stays down until the others have taken over, and is then waited for: a second failure would stop all."""
        # A worker that finds no broker when it starts is meant to stop.
        self._until(lambda: all("is restoring" in worker.said for worker in self._running), "the start")
        broker = self._brokers[id]
        broker.process.send_signal(how)
        self._until(
            lambda: self._every_partition(lambda own: own.leader not in (id, -1) and id not in own.isrs),
            "a failover",
            every=0.3,
        )
        if how == signal.SIGSTOP:
            broker.process.send_signal(signal.SIGCONT)
        else:
            broker.process.wait()
            broker.launch()
        self._until(lambda: self._every_partition(lambda own: id in own.isrs), "its return", every=0.3)

    def stop(self):
        for worker in self._running:
            worker.wait_for("serving").stop()

    def _start(self):
        self._running.append(self._pipeline.start())
        return self._running[-1]

    def _without(self, worker):
        self._running.remove(worker)
        return worker

    def _make_room(self):
        if len(self._running) == MOST_WORKERS:
            self.leave()

    def _at_least_two(self):
        if len(self._running) < 2:
            self._start()

    def _holder(self):
        """A worker that is serving a partition, so that the fault has something to hit."""
        holders = self._until(lambda: [w for w in self._running if partitions_of(w, "ready")], "a partition")
        return holders[int(self._random.random() * len(holders))]

    def _until(self, condition, what, every=0.1):
        deadline = time.monotonic() + 180
        while True:
            for worker in self._running:
                assert worker.process.poll() is None, f"a worker ended by itself:\n{worker.said[-3000:]}"
            if result := condition():
                return result
            said = "\n".join(worker.said[-1500:] for worker in self._running)
            assert time.monotonic() < deadline, f"{what} did not come:\n{said}"
            time.sleep(every)


class Pace(threading.Thread):
    """Sends ever more slowly as it nears `goal`, but never rests: each fault meets traffic, however long it takes."""

    def __init__(self, traffic):
        super().__init__(daemon=True)
        self.goal = 0
        self._traffic = traffic
        self._closing = threading.Event()
        self.start()

    def run(self):
        while not self._closing.wait(0.05):
            self._traffic.send(max((self.goal - len(self._traffic.sent)) // 100, 1))

    def close(self):
        self._closing.set()
        self.join()


class Delays(threading.Thread):
    """When each prediction could first be read."""

    def __init__(self, pipeline):
        super().__init__(daemon=True)
        self.read_at = {}
        self._predictions, self._closing = Committed(pipeline, "predictions"), threading.Event()
        self.start()

    def run(self):
        while not self._closing.is_set():
            for message in self._predictions.fetch():
                self.read_at.setdefault(int(json.loads(message.value())["id"][1:]), time.monotonic())

    def close(self):
        self._closing.set()
        self.join()
        self._predictions.close()

    def stall(self, sent_at, struck):
        """Wait for the predictions of all examples so far, and give the longest wait since just before a fault."""
        since = range(bisect(sent_at, struck - 1), len(sent_at))
        eventually(lambda: all(at in self.read_at for at in since), 180, "the recovery")
        return max((self.read_at[at] - sent_at[at] for at in since), default=0.0)


def run_through_faults(folder, cluster, client, examples, keys, kinds, seed, say=lambda _: None):
    """Return the number of examples fed, each kind's stalls, and the verdict."""
    kafka, delay = {"labels": "NAME.labels", "partitions": PARTITIONS, "commit_interval": "200ms"}, 20 * keys
    sections = {
        "fields": FIELDS | {"time": "at"},
        "labels": {"wait": 3 * delay, "default": 0},
        "kafka": kafka,
    }
    with contextlib.closing(Pipeline(folder, cluster.bootstrap, client, **sections)) as pipeline:
        with pipeline.link() as link:
            link.topics.prepare(link.admin)
            assert {own.replicas for own in link.admin.facts(link.topics.every).values()} == {3}
            assert link.admin.config(link.topics.state)["min.insync.replicas"] == "2"
        traffic = Traffic(pipeline, keys, seed, delay, min(1500, examples // keys // 2), wait=3 * delay)
        striker, stalls = Faults(pipeline, cluster, seed), defaultdict(list)
        with contextlib.closing(Delays(pipeline)) as delays:
            with contextlib.closing(Pace(traffic)) as pace:
                pace.goal = examples // len(kinds)
                eventually(lambda: len(delays.read_at) > 20 * keys, what="the first predictions")
                for number, (kind, pause) in enumerate(striker.plan(kinds), 1):
                    pace.goal = examples * number // len(kinds)
                    stalls[kind].append(delays.stall(traffic.sent_at, striker.strike(kind, pause)))
                    say(
                        f"{client}: fault {number} of {len(kinds)}, {kind}, stalled for {stalls[kind][-1]:.1f} s"
                    )
            traffic.send(examples - len(traffic.sent))
            # An example that a stall held back starts its wait when it is read, so time must go on after that.
            eventually(lambda: len(delays.read_at) == len(traffic.sent), what="the backlog")
            traffic.flush()
            wait_until_settled(pipeline, traffic.sent)
        striker.stop()
        return len(traffic.sent), stalls, check(pipeline, traffic.sent)
