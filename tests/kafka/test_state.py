import json

import pytest
from confluent_kafka.admin import NewPartitions

from streamcp.kafka.topics import partition_of
from tests.kafka.small import FIELDS, administer, assert_equals, feed, rows, serve
from tests.support.pipeline import by_key, eventually

USER_MODEL = {"kind": "tests.support.models:RunningMean"}


def test_warm_up_offline_serve_and_export(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, model=USER_MODEL, kafka={"partitions": 2})
    warm, later = pipeline.folder / "warm.state", pipeline.folder / "later.state"
    head = pipeline.replay(rows(pipeline, 0, 400), "--save-state", warm)
    whole = pipeline.replay(rows(pipeline, 0, 1200))
    pipeline.command("state", "import", pipeline.config, warm)
    assert "--replace" in pipeline.command("state", "import", pipeline.config, warm, status=2).stderr

    worker = serve(pipeline, 400, 800, total=400)
    assert by_key(head["predictions"] + pipeline.read("predictions")) == by_key(whole["predictions"][:800])
    assert_equals(pipeline, pipeline.replay("--from-kafka", "--load-state", warm))
    pipeline.command("state", "export", pipeline.config, later)
    assert (
        pipeline.replay(rows(pipeline, 800, 1200), "--load-state", later)["outcomes"]
        == whole["outcomes"][800:]
    )
    assert "Stop them" in pipeline.command("state", "reset", pipeline.config, "--all", status=1).stderr
    worker.stop()

    for source in (pipeline.config, later):
        keys = json.loads(pipeline.command("state", "inspect", source).stdout)["keys"]
        assert sorted((key["key"], key["predictions"]) for key in keys) == [(f"s{n}", 200) for n in range(4)]


def test_resets_are_part_of_the_history(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 2})
    serve(pipeline, 0, 2000).kill()
    pipeline.command("state", "reset", pipeline.config, "--model", "--key", "s0")
    pipeline.command("state", "reset", pipeline.config, "--all", "--key", "s1")
    unknown = pipeline.command("state", "reset", pipeline.config, "--all", "--key", "s9", status=2)
    assert 'no key "s9"' in unknown.stderr
    serve(pipeline, 2000, 2100).stop()
    after = {key: json.loads(lines[500]) for key, lines in by_key(pipeline.read("predictions")).items()}
    assert (after["s0"]["seq"], after["s0"]["prediction"], after["s0"]["warming_up"]) == (500, 0, True)
    assert (after["s1"]["seq"], after["s1"]["warming_up"]) == (0, True)
    assert after["s2"]["seq"] == 500 and after["s2"]["prediction"] != 0
    closed = {json.loads(line)["key"] for line in pipeline.read("alerts") if b'"restarted"' in line}
    assert closed == {"s0", "s1"}

    pipeline.command("state", "reset", pipeline.config, "--all")
    serve(pipeline, 2100, 2200).stop()
    assert_equals(pipeline, pipeline.replay("--from-kafka"))

    tried = pipeline.replay("--from-kafka", "--epsilon", "0.2")
    assert len(tried["outcomes"]) == len(pipeline.read("outcomes")) == 2200
    assert all(b'"epsilon":0.2' in line for line in tried["predictions"])


def stop_with_a_backlog(pipeline):
    """Return how many of 8,000 rows were processed."""
    feed(pipeline, 0, 8000)
    slow = pipeline.start(program=("-m", "tests.support.slow_worker"))
    pipeline.wait_for("outcomes", 1)
    slow.stop()
    done = len(pipeline.read("outcomes"))
    assert done < 8000
    return done


def test_more_partitions_move_the_keys_and_finish_the_log(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    stop_with_a_backlog(pipeline)

    def grow(role):
        administer(pipeline, "create_partitions", NewPartitions(f"{pipeline.name}.{role}", 3))

    grow("log")
    assert "has 3 partitions where the state expects 1" in pipeline.start().last_words()
    grow("state")
    grow("by-id")
    grow("examples")
    assert "--offsets stored" in pipeline.start().last_words()
    refused = pipeline.command("state", "reset", pipeline.config, "--all", status=1)
    assert "placed under its old partition count" in refused.stderr
    pipeline.command("state", "reset", pipeline.config, "--offsets", "stored")
    pipeline.start()
    pipeline.wait_for("outcomes", 8000)
    feed(pipeline, 8000, 8400)
    pipeline.wait_for("outcomes", 8400)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 8400)))
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


def test_more_partitions_keep_pending_predictions_and_early_labels(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, labels={"mode": "joined"}, kafka={"partitions": 1})
    whole = list(map(json.loads, rows(pipeline, 0, 400).read_text().splitlines()))
    examples, labels = (
        [row | {"y": None} for row in whole],
        [{"id": row["id"], "y": row["y"]} for row in whole],
    )

    def serve_some(records, outcomes):
        (log := pipeline.folder / "some.jsonl").write_text("\n".join(map(json.dumps, records)))
        pipeline.command("feed", log, "--config", pipeline.config)
        worker = pipeline.start()
        pipeline.wait_for("outcomes", outcomes)
        worker.stop()

    serve_some([*labels[390:], *examples[:300], *labels[:100]], 100)
    grown = [NewPartitions(f"{pipeline.name}.{role}", 3) for role in ("log", "state", "by-id")]
    administer(pipeline, "create_partitions", *grown)
    with pipeline.link() as link:
        eventually(lambda: set(link.admin.partition_counts(link.topics.internal).values()) == {3})
    pipeline.command("state", "reset", pipeline.config, "--offsets", "stored")
    serve_some([*examples[300:], *labels[100:390]], 400)
    settled = {
        event["id"]: (event["key"], event["y"]) for event in map(json.loads, pipeline.read("outcomes"))
    }
    assert settled == {str(row["id"]): (row["shop"], row["y"]) for row in whole}
    assert not pipeline.read("rejected")
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


@pytest.mark.long
def test_starting_over_drops_the_logs_backlog(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    done = stop_with_a_backlog(pipeline)
    pipeline.command("state", "reset", pipeline.config, "--all", "--offsets", "earliest")
    pipeline.start()
    pipeline.wait_for("outcomes", done + 8000)
    assert pipeline.read("outcomes")[done:] == pipeline.replay(rows(pipeline, 0, 8000))["outcomes"]
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


def test_a_reset_before_keys_move_is_replayed_before_their_new_records(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    pipeline.command("state", "reset", pipeline.config, "--model")
    grown = [NewPartitions(f"{pipeline.name}.{role}", 5) for role in ("log", "state", "by-id")]
    administer(pipeline, "create_partitions", *grown)
    with pipeline.link() as link:
        eventually(lambda: set(link.admin.partition_counts(link.topics.internal).values()) == {5})
    pipeline.command("state", "reset", pipeline.config, "--offsets", "stored")
    # Only keys that have left partition 0, so that no later message there marks the reset's time.
    moved = [
        line
        for line in rows(pipeline, 100, 200).read_text().splitlines()
        if partition_of(json.loads(line)["shop"], 5)
    ]
    (log := pipeline.folder / "moved.jsonl").write_text("\n".join(moved))
    pipeline.command("feed", log, "--config", pipeline.config)
    pipeline.start()
    pipeline.wait_for("outcomes", 100 + len(moved))
    assert moved
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


def test_the_log_may_be_renamed(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    pipeline.configure(kafka={"log": "NAME.another"})
    pipeline.command("state", "reset", pipeline.config, "--offsets", "stored")
    serve(pipeline, 100, 200)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 200)))
