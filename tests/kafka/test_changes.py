"""Waits, live changes, imports and upgrades, on a real broker."""

import json
import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path
from random import Random

import pytest
from filelock import FileLock

from tests.kafka.small import assert_equals
from tests.kafka.waiting import EVENTS, SECTIONS, assert_none_lost, stream
from tests.support.pipeline import Worker, by_key

both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])
ROOT, FIRST_RELEASE = Path(__file__).parents[2], "8279b1c"
LATE = {"fields": {"target": "y", "key": "shop", "prediction": "p"}, "labels": {"mode": "joined"}}


def publish(pipeline, role, rows):
    with pipeline.link() as link:
        link.topics.prepare(link.admin)
        topic, producer = f"{pipeline.name}.{role}", link.transport.producer(None)
        places = [int(row.get("shop", f"s{row['id']}")[1:]) % link.topics.counts[topic] for row in rows]
        producer.send(
            [(topic, at, None, json.dumps(row).encode(), None) for at, row in zip(places, rows, strict=True)]
        )
        producer.close()


def events(pipeline, output):
    return list(map(json.loads, pipeline.read(output)))


@both_clients
def test_backlogs_take_no_default_for_a_label_in_its_topic(make_pipeline, client):
    pipeline = make_pipeline(client, **SECTIONS, kafka={"partitions": 2, "labels": "NAME.labels"})
    examples, labels = stream(0, 0, 2 * EVENTS + 30)
    for start, stop, workers in ((0, EVENTS, 1), (EVENTS, 2 * EVENTS, 2), (2 * EVENTS, 2 * EVENTS + 30, 0)):
        # The labels of the last examples come with the next backlog.
        first, last = examples[start]["at"], examples[stop - 1]["at"] + 60
        inputs = [
            ("examples", examples[start:stop]),
            ("labels", [y for y in labels if first <= y["at"] < last]),
        ]
        for role, rows in inputs if workers else inputs[::-1]:  # workers that are running would not wait
            publish(pipeline, role, rows)
        for _ in range(workers):
            pipeline.start()
        pipeline.wait_for("predictions", stop)
        if workers == 1:
            pipeline.wait_for("outcomes", EVENTS - 18)
            pipeline.workers[0].stop()
    pipeline.wait_for("outcomes", 2 * EVENTS)
    for worker in pipeline.workers[1:]:
        worker.stop()
    assert_none_lost(events(pipeline, "outcomes"), labels)
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


def late_rows(start, stop, late=40, scale=lambda n: 1):
    """Each example, and then the label of an earlier one."""
    for n in range(start, stop):
        yield {"id": n, "shop": f"s{n % 2}", "p": 0.0}
        if (due := n - late) >= 0:
            yield {"id": due, "shop": f"s{due % 2}", "y": Random(due).gauss(0, scale(due))}


def serve(pipeline, start, stop, **shape):
    publish(pipeline, "examples", list(late_rows(start, stop, **shape)))
    pipeline.wait_for("outcomes", stop - 40)


def assert_scored_as_published(pipeline):
    issued = {event["id"]: event for event in events(pipeline, "predictions")}
    outcomes = events(pipeline, "outcomes")
    assert len({outcome["id"] for outcome in outcomes}) == len(outcomes)
    for outcome in outcomes:
        event, y = issued[outcome["id"]], outcome["y"]
        bounded = [region for region in event["regions"] if not region["unbounded"]]
        missed = [r["epsilon"] for r in bounded if not r["intervals"][0][0] <= y <= r["intervals"][0][1]]
        assert (outcome["missed"], outcome["score"]) == (missed, abs(y - event["prediction"]))


def still_open(pipeline):
    last = {alert["incident"]: alert for alert in events(pipeline, "alerts")}
    return {incident for incident, alert in last.items() if alert["status"] == "firing"}


def grows(n):
    return 1 if n < 200 else 1.03 ** (min(n, 400) - 200)


@both_clients
def test_live_changes_an_import_and_a_reset_leave_the_topics_true(make_pipeline, client):
    pipeline = make_pipeline(client, **LATE, kafka={"partitions": 2})
    worker = pipeline.start()
    serve(pipeline, 0, 200)
    pipeline.configure(conformal={"epsilon": [0.1, 0.2]})
    pipeline.command("state", "levels", pipeline.config)
    pipeline.command("state", "reset", pipeline.config, "--model", "--key", "s1")
    serve(pipeline, 200, 400, scale=grows)
    worker.stop()
    latest = {key: json.loads(lines[100]) for key, lines in by_key(pipeline.read("predictions")).items()}
    assert [region["unbounded"] for region in latest["s0"]["regions"]] == [False, True]
    assert [region["unbounded"] for region in latest["s1"]["regions"]] == [True, True]

    log, state = pipeline.folder / "other.jsonl", pipeline.folder / "other.state"
    log.write_text("\n".join(map(json.dumps, late_rows(0, 400, scale=lambda n: 0.01))))
    pipeline.replay(log, "--save-state", state)
    assert (before := still_open(pipeline))
    pipeline.command("state", "import", pipeline.config, state, "--replace")
    assert still_open(pipeline).isdisjoint(before)
    worker = pipeline.start()
    serve(pipeline, 400, 600, scale=grows)
    worker.stop()
    assert_scored_as_published(pipeline)
    assert still_open(pipeline)
    pipeline.command("state", "reset", pipeline.config, "--all")
    assert not still_open(pipeline)
    assert_equals(pipeline, pipeline.replay("--from-kafka", "--load-state", state))
    words = ["--config", pipeline.config, "--out", pipeline.folder / "out", "--epsilon", "0.01"]
    assert (
        "conformal.epsilon was"
        in pipeline.command("replay", "--from-kafka", "--load-state", state, *words, status=2).stderr
    )


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """A folder with the package as it was at 1.0.0, shared by pytest's workers so that it is compiled once."""
    folder = tmp_path_factory.getbasetemp().parent / f"streamcp-{FIRST_RELEASE}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            archive = subprocess.run(
                ["git", "archive", FIRST_RELEASE, "streamcp"], cwd=ROOT, capture_output=True
            )
            if archive.returncode:
                pytest.skip("this checkout lacks the history of release 1.0.0")
            tarfile.TarFile(fileobj=BytesIO(archive.stdout)).extractall(folder, filter="data")
    return folder


@both_clients
@pytest.mark.long
def test_what_a_killed_first_release_left_opens_under_code_with_other_output(
    make_pipeline, client, first_release
):
    pipeline, other = (
        make_pipeline(client, **LATE, kafka={"partitions": 2}),
        ("-m", "tests.support.other_release"),
    )
    its_own = {"PYTHONPATH": str(first_release), "NUMBA_OPT": "0"}  # compiles sooner
    command = [sys.executable, "-P", "-m", "streamcp", "run", pipeline.config]
    old = Worker(command, pipeline.folder / "old.log", pipeline.env | its_own)
    pipeline.workers.append(old)
    serve(pipeline, 0, 400, scale=grows)
    new = pipeline.start(program=other).wait_for("workers of streamcp 1.0.0 are in the group")
    old.kill()
    assert (opened := still_open(pipeline))
    before = {output: by_key(pipeline.read(output)) for output in ("predictions", "outcomes")}

    new.wait_for("was left by another release")
    serve(pipeline, 400, 500, scale=grows)
    new.kill()
    new = pipeline.start(program=other)
    serve(pipeline, 500, 6000, scale=grows)
    assert_scored_as_published(pipeline)
    alerts = events(pipeline, "alerts")
    fired, ended = (
        {a["incident"] for a in alerts if a["status"] == status} for status in ("firing", "resolved")
    )
    assert opened & ended and ended <= fired
    new.stop()

    out = pipeline.folder / "out"
    words = ["replay", "--from-kafka", "--config", pipeline.config, "--out", out]
    subprocess.run([sys.executable, *other, *words], check=True, capture_output=True)
    for output, earlier in before.items():
        replayed = by_key((out / f"{output}.jsonl").read_bytes().splitlines())
        for key, lines in by_key(pipeline.read(output)).items():
            assert lines[len(earlier[key]) :] == replayed[key][len(earlier[key]) :]
    pipeline.command("state", "reset", pipeline.config, "--monitors")
    assert not still_open(pipeline)
