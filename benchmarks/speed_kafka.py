"""`run` on a real broker, exactly once, with 100 keys: `python -m benchmarks.speed_kafka [PART...]`.

The part `quix` needs `--quix-python`, from an environment with benchmarks/peers/requirements-quix.txt.
Workers are warmed first. Each timed burst is published in one transaction, so it arrives as a backlog, and
the clock stops when a `read_committed` reader has its last prediction.
"""

import argparse
import contextlib
import json
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.speed import FEATURES, ONE_THREAD, STREAMCP, header, parse, row, spread, stream, verdict
from streamcp.settings.sections import seconds
from tests.support.broker import any_broker
from tests.support.pipeline import Pipeline, Worker

KEYS, PARTITIONS, INTERVALS = 100, 4, 3
TARGETS = {"confluent": 8, "kafka-python": 4}
CLIENTS = tuple(TARGETS)


class Job:
    """Topics, workers and a reader of their predictions."""

    def __init__(self, stack, bootstrap, client, workers=1, quix_python=None):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        pipeline = Pipeline(folder, bootstrap)
        pipeline.sections = {}  # the defaults, and not the tests' quick timeouts
        pipeline.configure(
            kafka={"bootstrap": bootstrap, "client": client},
            fields={"target": "y", "key": "key"},
            model={"kind": "linear"},  # as the peer has
        )
        self.name, self.sent = pipeline.name, 0
        self.commit_interval = seconds(pipeline.settings.kafka.commit_interval)
        address = {"bootstrap.servers": bootstrap}
        self.admin = AdminClient(address)
        roles = ("examples", "predictions", "outcomes", "alerts")
        finish(self.admin.create_topics([NewTopic(f"{self.name}.{role}", PARTITIONS) for role in roles]))
        stack.callback(self.delete_topics)
        stack.callback(pipeline.close)
        command = [*STREAMCP, "run", pipeline.config]
        if quix_python:
            arguments = [bootstrap, self.name, folder / "state", str(self.commit_interval)]
            command = [quix_python, "-m", "benchmarks.peers.quix", *arguments]
        self.workers = pipeline.workers
        for number in range(workers):
            self.workers.append(Worker(command, folder / f"{number}.log", os.environ | ONE_THREAD))
        writing = address | {"partitioner": "murmur2_random", "queue.buffering.max.messages": 0}
        self.producer = Producer(writing)
        self.bursts = Producer(writing | {"transactional.id": f"{self.name}-feed"})
        self.bursts.init_transactions(60)
        self.reader = Consumer(
            address
            | {"group.id": f"{self.name}-reader", "isolation.level": "read_committed"}
            | {"enable.auto.commit": False, "fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10}
        )
        stack.callback(self.reader.close)
        topic = f"{self.name}.predictions"
        self.reader.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in range(PARTITIONS)])
        if not quix_python:
            for worker in self.workers:
                worker.wait_for("is ready")
        self.burst(30 * KEYS)

    def delete_topics(self):
        finish(
            self.admin.delete_topics([t for t in self.admin.list_topics(timeout=60).topics if self.name in t])
        )

    def examples(self, events):
        objects, _, labels = stream(events, seed=self.sent)
        for x, y in zip(objects.tolist(), labels.tolist(), strict=True):
            key = f"k{self.sent % KEYS}"
            value = {"id": str(self.sent), "key": key, **dict(zip(FEATURES, x, strict=True)), "y": y}
            self.sent += 1
            yield f"{self.name}.examples", json.dumps(value).encode(), key

    def receive(self, wait, deadline):
        if time.monotonic() > deadline or any(worker.process.poll() is not None for worker in self.workers):
            raise RuntimeError("predictions stopped:\n" + "\n".join(w.said[-2000:] for w in self.workers))
        return [message for message in self.reader.consume(10_000, wait) if not message.error()]

    def cpu(self):
        return sum(sum(psutil.Process(worker.process.pid).cpu_times()[:2]) for worker in self.workers)

    def burst(self, events):
        """Return events per CPU second of the workers, and per second on the clock."""
        self.bursts.begin_transaction()
        for example in self.examples(events):
            self.bursts.produce(*example)
        self.bursts.flush()
        cpu, start, seen = self.cpu(), time.monotonic(), 0
        self.bursts.commit_transaction(60)
        while seen < events:
            seen += len(self.receive(0.02, start + 600))
        if seen != events:
            raise RuntimeError(f"{seen} predictions for {events} examples")
        return events / (self.cpu() - cpu), events / (time.monotonic() - start)

    def delays(self, rate, duration):
        """Count from when each example was due, so that a stalled sender hides no delay."""
        first, examples = self.sent, list(self.examples(int(rate * duration)))
        start, sent, seen, arrivals = time.monotonic(), 0, 0, []
        while seen < len(examples):
            due = int((time.monotonic() - start) * rate)
            for example in examples[sent:due]:
                self.producer.produce(*example)
            self.producer.poll(0)
            values = [message.value() for message in self.receive(0.005, start + duration + 600)]
            arrivals.append((time.monotonic() - start, values))
            sent, seen = due, seen + len(values)
        return [
            at - (int(json.loads(value)["id"]) - first) / rate for at, values in arrivals for value in values
        ]


def finish(futures):
    for future in futures.values():
        future.result(60)


def quix(job, options):
    ours, theirs = [job(client) for client in CLIENTS], job("confluent", quix_python=options.quix_python)
    # Quix gets smaller bursts to save time. That favours it: its windows are part full, and quicker to pickle.
    repeats = [
        [*(each.burst(options.events)[0] for each in ours), theirs.burst(options.events // 10)[0]]
        for _ in range(options.repeats)
    ]
    *rates, slow = np.array(repeats).T
    met = [median(fast / slow) >= TARGETS[client] for client, fast in zip(CLIENTS, rates, strict=True)]
    for client, fast, is_met in zip(CLIENTS, rates, met, strict=True):
        figures = f"{median(fast):,.0f}", f"Quix Streams: {median(slow):,.0f}", spread(fast / slow)
        row(f"Events per CPU second, `{client}`", *figures, f"{TARGETS[client]}×", verdict(is_met))
    return all(met)


def workers(job, options):
    jobs = [job("confluent", workers=count) for count in (1, 2)]
    one, two = np.array([[each.burst(options.events)[1] for each in jobs] for _ in range(options.repeats)]).T
    work = f"Events per second, two `confluent` workers and the broker on {os.cpu_count()} cores"
    row(work, f"{median(two):,.0f}", f"one worker: {median(one):,.0f}", spread(two / one), "none", "")
    return True


def tail_at_half_load(running, options):
    """The rate, and the 99th percentile of the delay."""
    # Full load is taken from a long burst, in which the wait for the last commits counts for little.
    long = int(running.burst(options.events)[1] * options.seconds / 2)
    rate = running.burst(long)[1] / 2
    return rate, np.quantile(running.delays(rate, options.seconds), 0.99)


def delay(job, options):
    passed = True
    for client in CLIENTS:
        running = job(client)
        rates, tails = np.array([tail_at_half_load(running, options) for _ in range(options.repeats)]).T
        interval = running.commit_interval
        met = median(tails) < INTERVALS * interval
        work = f"99th percentile delay at half load ({median(rates):,.0f}/s), `{client}`"
        figures = f"{median(tails) * 1000:,.0f} ms", f"commit interval: {interval * 1000:,.0f} ms"
        row(work, *figures, spread(tails / interval), f"under {INTERVALS}×", verdict(met))
        passed &= met
    return passed


PARTS = {"quix": quix, "workers": workers, "delay": delay}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=60_000, help="in each burst")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=15, help="of steady load, for the delay")
    parser.add_argument("--quix-python", help="a Python that has Quix Streams")
    options, passed = parse(parser, PARTS), True
    if "quix" in options.parts and not options.quix_python:
        parser.error("the part quix needs --quix-python")
    header("Work", "Ours", "Beside", "Ratio (range)", "Target", "Result")
    with any_broker() as bootstrap:
        for part in options.parts:
            with contextlib.ExitStack() as stack:
                passed &= PARTS[part](partial(Job, stack, bootstrap), options)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
