"""A region from a `Reader` beside one through Kafka, the time of `status`, and how soon a challenger is called."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.speed import header, row, verdict
from streamcp import ChallengerMonitor
from streamcp.kafka import Reader
from streamcp.kafka.commands.tail import tail
from tests.support.broker import any_broker
from tests.support.pipeline import Pipeline

KEYS, REQUESTS, A_SECOND = 100, 5000, 500
MOST_MEDIAN = 200e-6
FIELDS = {"target": "y", "key": "shop", "time": "at", "prediction": "p"}


def request(reader, rng, id, task):
    """Return the seconds that its answer took."""
    chance = rng.random()
    record = {"id": id, "shop": f"s{id % KEYS}", "at": time.time(), "p": chance, "amount": 12.5}
    started = time.perf_counter()
    reader.predict(record)
    took = time.perf_counter() - started
    reader.label(
        {"id": id, "y": chance + rng.normal() if task == "regression" else int(rng.random() < chance)}
    )
    return took


def through_kafka(pipeline, count=20):
    """From publishing an example to reading its prediction, one at a time."""
    delays = []
    with pipeline.link() as link, contextlib.closing(link.transport.producer(None)) as producer:
        fetches = tail(link, f"{pipeline.name}.predictions", from_start=False, until_end=False)
        next(fetches)
        for number in range(count):
            value, started = (
                json.dumps({"id": f"k{number}", "shop": "s0", "p": 0.5}).encode(),
                time.perf_counter(),
            )
            producer.send([(link.topics.examples, 0, None, value, None)])
            while not any(f'"k{number}"'.encode() in message.value for message in next(fetches)):
                pass
            delays.append(time.perf_counter() - started)
    return np.median(delays)


def serving(bootstrap, client, task):
    rng = np.random.default_rng(0)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Pipeline(Path(folder), bootstrap)) as pipeline,
    ):
        pipeline.sections = {}  # the defaults, and not the tests' quick timeouts
        kafka = {"bootstrap": bootstrap, "client": client, "partitions": 4}
        pipeline.configure(kafka=kafka, fields=FIELDS, labels={"mode": "joined"}, model={"task": task})
        pipeline.start().wait_for("is ready")
        with Reader(pipeline.config, wait=60) as reader:
            took, stale, start = [], [], time.monotonic()
            for id in range(REQUESTS):
                time.sleep(max(0.0, start + id / A_SECOND - time.monotonic()))
                took.append(request(reader, rng, id, task))
                stale.append(reader.staleness)
        pipeline.wait_for("outcomes", REQUESTS)
        median, slowest = np.quantile(took[REQUESTS // 2 :], [0.5, 0.99])
        kafka_delay, started = through_kafka(pipeline), time.monotonic()
        pipeline.process("status", pipeline.config)
        times = (
            f"{1e6 * median:.0f} µs",
            f"{1e6 * slowest:,.0f} µs",
            f"{1e3 * kafka_delay:.0f} ms",
            f"{np.median(stale):.1f} s",
        )
        row(client, task, *times, f"{time.monotonic() - started:.1f} s", verdict(median < MOST_MEDIAN))
    return median < MOST_MEDIAN


def first_call(champion, challenger):
    monitor, pairs = (
        ChallengerMonitor("new"),
        zip(np.abs(champion).tolist(), np.abs(challenger).tolist(), strict=True),
    )
    return next((seq for seq, pair in enumerate(pairs) if monitor.take(*pair, seq)), np.inf)


def challengers(runs=200):
    rng = np.random.default_rng(0)
    header(
        "Challenger's errors",
        "Correlation with the champion's",
        "With their own last",
        "Called within 1,000",
        "Within 5,000",
        "Median",
    )
    for ratio, shared, runs_on in (
        (0.8, 0, 0),
        (0.8, 0.7, 0),
        (0.8, 0.7, 0.9),
        (1, 0, 0),
        (1, 0.7, 0.9),
        (1, 0, 0.99),
    ):
        calls = []
        for _ in range(runs):
            noise = lfilter([1], [1, -runs_on], rng.normal(size=(3, 5000)))
            common, first, second = noise * np.sqrt([[shared], [1 - shared], [1 - shared]])
            calls.append(first_call(common + first, ratio * (common + second)))
        shares, median = (f"{np.mean(np.array(calls) < most):.1%}" for most in (1000, 5000)), np.median(calls)
        row(
            "equal" if ratio == 1 else "20% smaller",
            str(shared),
            str(runs_on),
            *shares,
            f"{median:,.0f}" * bool(median < np.inf),
        )


def main() -> int:
    header("Client", "Task", "Median", "99th percentile", "Through Kafka", "Staleness", "`status`", "Target")
    with any_broker() as bootstrap:
        met = [
            serving(bootstrap, client, task)
            for client in ("kafka-python", "confluent")
            for task in ("regression", "classification")
        ]
    print()
    challengers()
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
