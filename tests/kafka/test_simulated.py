"""Random orders of publishing, restarts and numbers of workers, on a simulated cluster."""

import contextlib
import logging
from random import Random

import pytest

from streamcp.conformal.fitting.borrowing import prior_of_errors
from streamcp.engine.labels.quiet import LATEST
from tests.kafka.waiting import EVENTS, SECTIONS, START, assert_none_lost, stream
from tests.support.pipeline import Pipeline, by_key
from tests.support.simulated import simulation

WITHIN_WAIT = 3 * 6  # the last few of each key, whose waits may not be over


@pytest.fixture
def simulate(tmp_path):
    with contextlib.ExitStack() as stack:

        def make(seed=0, shards=3, joined=True, **sections):
            pipeline = Pipeline(tmp_path, "simulated:1", **sections)
            pipeline.configure(kafka={"partitions": shards} | ({"labels": "NAME.labels"} if joined else {}))
            return stack.enter_context(simulation(pipeline, Random(seed)))

        yield make


def assert_equals_its_replay(cluster, *words):
    for worker in cluster.workers:
        worker._commit(False, 1)
    replayed = cluster.pipeline.replay("--from-kafka", *words)
    for output in ("predictions", "outcomes", "alerts"):
        assert by_key(cluster.read(output)) == by_key(replayed[output]), output


@pytest.mark.parametrize("seed", range(16))
def test_no_label_that_is_in_its_topic_is_lost(simulate, seed):
    rng, cluster, every_label = Random(seed), simulate(seed, 1 + seed % 4, **SECTIONS), []
    for start in range(0, EVENTS, EVENTS // 3):
        examples, labels = stream(seed, start, start + EVENTS // 3, by_id=seed % 2, timed=seed % 8 < 6)
        if rng.random() < 0.5:
            rng.shuffle(labels)
        inputs = [(cluster.topics.labels, labels), (cluster.topics.examples, examples)]
        labels_first = rng.random() < 0.5
        for topic, rows in inputs if labels_first else inputs[::-1]:
            for row in rows:
                cluster.publish(topic, rng.randrange(4) if rows is labels else row["id"] % 3, row)
            if labels_first and cluster.workers:
                cluster.run(rng.randrange(60))
        every_label += labels
        for _ in range(2):
            cluster.start(rng.randint(1, 1 + seed % 4), gently=rng.random() < 0.3)
            cluster.run(rng.randrange(120))
    cluster.run_until("outcomes", EVENTS - WITHIN_WAIT)
    assert_none_lost(cluster.events("outcomes"), every_label)
    assert cluster.read("rejected") == []
    if seed < 4:
        assert_equals_its_replay(cluster)


@pytest.mark.parametrize("seed", range(4))
def test_a_backlog_read_out_of_order_ends_no_wait_early(simulate, seed):
    cluster, (examples, labels) = simulate(seed, 2, **SECTIONS), stream(seed)
    last = examples[-1]["at"]
    for row in examples:
        cluster.publish(cluster.topics.examples, row["id"] // 3, row)
    for row in labels:
        if row["at"] <= last:
            cluster.publish(cluster.topics.labels, row["id"], row)
    cluster.start(2)
    for _ in range(100):  # one worker has read all its inputs before the other begins
        cluster.workers[0]._work()
        cluster.workers[0]._commit(False, 1)
    cluster.run_until("predictions", EVENTS)
    cluster.run(300)
    later, their_labels = stream(seed, EVENTS, EVENTS + 30)
    for row in [row for row in labels if row["at"] > last] + their_labels:
        cluster.publish(cluster.topics.labels, row["id"], row)
    for row in later:
        cluster.publish(cluster.topics.examples, 0, row)
    cluster.run_until("outcomes", EVENTS)
    assert_none_lost(cluster.events("outcomes"), labels + their_labels)


def test_a_long_backlog_settles_as_it_is_read(simulate, monkeypatch):
    monkeypatch.setattr("streamcp.kafka.intake.intake.QUEUED", 100)
    cluster, (examples, labels) = simulate(shards=1, **SECTIONS), stream(0, 0, 9000)
    for topic, rows in ((cluster.topics.examples, examples), (cluster.topics.labels, labels)):
        for row in sorted(rows, key=lambda row: row["at"]):
            cluster.publish(topic, 0, row, stamp=-1)
    cluster.start(1)
    cluster.run_until("outcomes", 1000)
    assert len(cluster.read("predictions")) < len(examples)
    cluster.run_until("outcomes", len(examples) - WITHIN_WAIT)
    assert_none_lost(cluster.events("outcomes"), labels)


def test_fitting_and_a_prior_can_be_turned_on_and_off_under_pending_predictions(simulate, tmp_path):
    rng, fields = Random(0), {"target": "y", "key": "shop", "prediction": "p"}
    errors = [[(0.0, rng.gauss(0, 1), age) for age in range(20)] for _ in range(50)]
    (prior := tmp_path / "prior.json").write_bytes(prior_of_errors(errors, is_served=True).to_json())
    fitted = {"prior": str(prior), "quantiles": [0.5], "groups": ["odd"], "bounds": [-9, 9]}
    cluster = simulate(shards=2, fields=fields, labels={"have_key": True})
    for stage, conformal in enumerate(({}, fitted, fitted, {})):
        cluster.pipeline.sections["conformal"] = conformal
        cluster.pipeline.configure()
        cluster.start(2)
        for id in range(100 * stage, 100 * stage + 100):
            cluster.publish(cluster.topics.examples, 0, {"id": id, "shop": id // 50, "p": 0, "odd": id % 2})
            if (due := id - 70) >= 0:
                cluster.publish(
                    cluster.topics.labels,
                    0,
                    {"id": due, "shop": due // 50, "y": rng.gauss(0, 1)},
                )
        cluster.run_until("outcomes", 100 * stage + 30)
        cluster.run_until("predictions", 100 * stage + 100)
    predictions = {int(event["id"]): event for event in cluster.events("predictions")}
    assert all(event.get("borrowed", False) == (100 <= id < 300) for id, event in predictions.items())
    for outcome in cluster.events("outcomes"):
        lower, upper = predictions[int(outcome["id"])]["regions"][0]["intervals"][0]
        assert bool(outcome["missed"]) == (lower is not None and not lower <= outcome["y"] <= upper)
    prior.unlink()  # the log has it
    assert_equals_its_replay(cluster)


def test_a_quiet_key_takes_its_defaults_in_a_shard_of_its_own(simulate):
    cluster = simulate(shards=3, **SECTIONS)
    assert cluster.topics.lane_of("keys", "quiet") != cluster.topics.lane_of("keys", "active")
    for number in range(200):
        row = {"id": number, "shop": "quiet" if number < 5 else "active", "at": START + 60 * number, "p": 0.5}
        cluster.publish(cluster.topics.examples, 0, row)
    cluster.start(2)
    cluster.run_until("outcomes", 189)
    assert len(by_key(cluster.read("outcomes"))["quiet"]) == 5
    assert_equals_its_replay(cluster)


@pytest.mark.parametrize("wrong", [0, 1, 40])
def test_restarts_neither_put_off_nor_hasten_an_idle_keys_end(simulate, wrong):
    fields = {"target": "y", "key": "shop", "time": "at"}
    cluster, sent = simulate(0, 1, joined=False, fields=fields, limits={"key_idle": "3h"}), 0
    for hour in range(6):
        rows = [{"shop": "wrong", "at": 2 * START}] * wrong * (hour == 1)
        rows += [{"shop": "quiet", "at": START}] * (hour == 0)
        rows += [{"shop": f"s{n % 2}", "at": START + 3600 * hour + 60 * n} for n in range(60)]
        for row in rows:
            cluster.publish(cluster.topics.examples, 0, row | {"y": 1})
        cluster.start(1, gently=True)
        cluster.run_until("predictions", sent := sent + len(rows))
        cluster.run(60)
        keys = cluster.workers[0].shards.ready[0].lanes[-1].stage.names
        assert ("quiet" in keys) == (hour < 3) or (wrong > LATEST and hour in (3, 4))
    assert sum(event["seq"] == 0 for event in cluster.events("predictions")) == 3 + bool(wrong)


@pytest.mark.parametrize("seed", range(3))
def test_a_skewed_backlog_erases_no_key(simulate, seed):
    fields = {"target": "y", "key": "shop", "time": "at"}
    cluster = simulate(seed, 2, joined=False, fields=fields, limits={"key_idle": "2h"})
    for number in range(3000):
        cluster.publish(
            cluster.topics.examples, number, {"shop": f"s{number % 6}", "at": START + 60 * number, "y": 1}
        )
    cluster.start(2)
    for turn in range(200):  # one worker has its inputs to itself at first
        cluster.workers[0]._work()
        cluster.workers[0]._commit(False, 1)
        if turn % 50 == 0:
            cluster.workers[1]._commit(False, 1)
    cluster.run_until("predictions", 3000)
    assert sum(event["seq"] == 0 for event in cluster.events("predictions")) == 6


def test_levels_and_resets_go_through_the_log(simulate, caplog):
    caplog.set_level(logging.INFO, "streamcp")
    cluster = simulate(fields={"target": "y", "key": "shop"}, conformal={"calibration": "window"})
    pipeline, rng = cluster.pipeline, Random(0)

    def serve(start):
        for number in range(start, start + 300):
            cluster.publish(
                cluster.topics.examples,
                number % 3,
                {"id": number, "shop": f"s{number % 3}", "x": rng.random()},
            )
            if number >= 30:
                cluster.publish(cluster.topics.labels, 0, {"id": number - 30, "y": rng.random()})
        cluster.run_until("predictions", start + 300)
        cluster.run(200)
        return [event for event in cluster.events("predictions") if int(event["id"]) >= start]

    def levels(events):
        return {tuple(region["epsilon"] for region in event["regions"]) for event in events}

    cluster.start(2)
    serve(0)
    pipeline.configure(conformal={"epsilon": [0.1, 0.05]})
    pipeline.command("state", "levels", pipeline.config)
    added = serve(300)
    assert levels(added) == {(0.1, 0.05)} and not any(event["warming_up"] for event in added)

    pipeline.command("state", "reset", pipeline.config, "--model", "--key", "s0")
    pipeline.configure(conformal={"epsilon": [0.1]})
    cluster.start(3)
    after = serve(600)
    assert levels(after) == {(0.1, 0.05)} and "follows the pipeline" in caplog.text
    assert {event["key"] for event in after if event["warming_up"]} == {"s0"}

    pipeline.configure(conformal={"epsilon": [0.05]})
    cluster.start(1)
    assert levels(serve(900)) == {(0.05,)} and len(cluster.read("outcomes")) == 1170
    assert_equals_its_replay(cluster)


def test_a_fleet_pages_once_through_restarts_and_rebalances_and_accept_ends_it(simulate):
    cluster, rng = simulate(joined=False, fields={"target": "y", "key": "k", "prediction": "p"}), Random(0)

    def serve(passes, noise):
        before = len(cluster.read("outcomes"))
        for number in range(60 * passes):
            cluster.publish(
                cluster.topics.examples, number, {"k": number % 60, "p": 0, "y": rng.gauss(0, noise)}
            )
        cluster.run_until("outcomes", before + 60 * passes)
        cluster.run(200)
        return [
            (alert["status"], alert.get("resolution"))
            for alert in cluster.events("alerts")
            if alert.get("scope")
        ]

    cluster.start(2)
    assert serve(15, 1) == []
    for workers, noise in ((3, 30), (1, 300), (2, 3000)):
        cluster.start(workers, gently=workers == 1)
        assert serve(1, noise) == [("firing", None)]
    cluster.pipeline.command("accept", cluster.pipeline.config, "--key", "7")
    assert serve(0, 0) == [("firing", None)]
    cluster.pipeline.command("accept", cluster.pipeline.config)
    assert serve(0, 0) == [("firing", None), ("resolved", "restarted")]
    assert_equals_its_replay(cluster)
    assert (
        "has no key"
        in cluster.pipeline.command("accept", cluster.pipeline.config, "--key", "x", status=2).stderr
    )
