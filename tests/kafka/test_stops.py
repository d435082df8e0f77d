"""Each thing that stops a worker names its cause, and the way out that it offers works."""

import json

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from streamcp.engine import Settings, Stopped
from streamcp.kafka.client.transport import Partition, Unavailable
from streamcp.kafka.restore import restore
from streamcp.kafka.state import positions
from streamcp.kafka.state.reading import read_state
from streamcp.kafka.topics import Topics
from tests.kafka.small import FIELDS, administer, assert_equals, feed, rows, serve
from tests.support.pipeline import eventually

CLIENTS = pytest.mark.parametrize("client", ["kafka-python", "confluent"])


def reset(pipeline, *options):
    pipeline.command("state", "reset", pipeline.config, *options)


@CLIENTS
def test_offsets_reset_by_hand_and_retention(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 1})
    examples = f"{pipeline.name}.examples"
    serve(pipeline, 0, 100).stop()
    rewound = ConsumerGroupTopicPartitions(pipeline.name, [TopicPartition(examples, 0, 40)])
    administer(pipeline, "alter_consumer_group_offsets", rewound)
    assert "was reset from 100 to 40" in pipeline.start().last_words()
    reset(pipeline, "--offsets", "stored")

    feed(pipeline, 100, 200)
    administer(pipeline, "delete_records", TopicPartition(examples, 0, 150))
    assert f"deleted offsets 100 to 149 of {examples}[0]" in pipeline.start().last_words()
    reset(pipeline, "--offsets", "stored")
    pipeline.start()
    pipeline.wait_for("outcomes", 150)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 100), rows(pipeline, 150, 200)))


@CLIENTS
def test_an_input_that_was_made_anew_and_has_grown_past_its_offset(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    administer(pipeline, "delete_topics", examples := f"{pipeline.name}.examples")
    with pipeline.link() as link:
        eventually(lambda: not link.admin.partition_counts([examples]))
    feed(pipeline, 100, 300)
    assert f"{examples} was made anew" in pipeline.start().last_words()
    reset(pipeline, "--offsets", "stored")
    serve(pipeline, 300, 304)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 304)))


def test_topics_that_were_all_copied_to_another_cluster_are_not_new():
    topics = Topics(Settings(name="a"))
    topics.ids = {"a.examples": "3", "a.log": "", "a.state": "4"}
    assert topics.made_anew({"a.examples": "1", "a.log": "5", "a.state": "4"}) == ["a.examples"]
    assert topics.made_anew({"a.examples": "1", "a.log": "5", "a.state": "2"}) == []
    assert topics.with_other_ids({"a.state": "2"}) == ["a.state"]


def test_a_topic_deleted_under_a_worker_is_named(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    eager = "import sys, streamcp.kafka.worker as w, streamcp.cli as c; w.CHECK_TOPICS_EVERY = 0.2; sys.exit(c.main())"
    worker = pipeline.start(program=("-c", eager)).wait_for("is ready")
    administer(pipeline, "delete_topics", f"{pipeline.name}.outcomes")
    assert f"{pipeline.name}.outcomes has been deleted" in worker.last_words()


def test_a_second_group_may_not_share_the_state(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    first = serve(pipeline, 0, 100)
    pipeline.configure(kafka={"group": "NAME-canary"})
    assert f"belongs to the group {pipeline.name}," in pipeline.start().last_words()
    refused = pipeline.command("state", "reset", pipeline.config, "--offsets", "stored", status=1)
    assert f"the group {pipeline.name} has workers running" in refused.stderr
    first.stop()
    reset(pipeline, "--offsets", "stored")
    serve(pipeline, 100, 200)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 200)))


def test_a_reset_under_a_wrong_name_creates_nothing(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS)
    assert "does not exist" in pipeline.command("state", "reset", pipeline.config, "--all", status=1).stderr
    with pipeline.link() as link:
        assert link.admin.partition_counts(link.topics.every) == {}


def test_a_successors_commit_is_not_taken_for_a_reset(make_pipeline, monkeypatch):
    pipeline, check = make_pipeline(fields=FIELDS, kafka={"partitions": 1}), positions.checked
    serve(pipeline, 0, 100)

    def overtaken(*arguments):
        feed(pipeline, 100, 200)
        pipeline.wait_for("outcomes", 200)
        return check(*arguments)

    monkeypatch.setattr(positions, "checked", overtaken)
    with pipeline.link() as link:
        link.topics.prepare(link.admin)
        with pytest.raises(Unavailable, match="written to during its restore"):
            link.inbox.finish(restore(link, 0))


def test_an_expired_group_and_a_wholly_read_log_that_expired_are_no_loss(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    administer(pipeline, "delete_consumer_groups", pipeline.name)
    for role in ("examples", "log"):
        administer(pipeline, "delete_records", TopicPartition(f"{pipeline.name}.{role}", 0, -1))
    serve(pipeline, 100, 200)
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 200)))


def test_settings_that_the_state_does_not_fit(make_pipeline, caplog):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    words = pipeline.start("--set", "conformal.epsilon=0.2").last_words()
    assert "conformal.epsilon was [0.1] and is now [0.2]" in words and "state levels" in words
    pipeline.configure(model={"kind": "tree"})
    assert "--model" in pipeline.start().last_words()
    reset(pipeline, "--model")
    serve(pipeline, 100, 104)
    assert [json.loads(line)["warming_up"] for line in pipeline.read("predictions")[100:]] == [True] * 4
    pipeline.replay("--from-kafka")
    assert "settings changed at a reset" in caplog.text


def test_a_pickle_needs_its_key_and_its_river(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, model={"kind": "tree"}, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    pretend = "import sys, streamcp.engine.state.snapshot as s, streamcp.cli as c; "
    pretend += "s.RIVER = '9.9.0'; sys.exit(c.main())"
    assert "this is river 9.9.0" in pipeline.start(program=("-c", pretend)).last_words()
    pipeline.env["STREAMCP_STATE_KEY"] = ""
    assert "Set STREAMCP_STATE_KEY" in pipeline.start().last_words(status=2)
    pipeline.env["STREAMCP_STATE_KEY"] = "another"
    assert "not signed with STREAMCP_STATE_KEY" in pipeline.start().last_words()
    exported = pipeline.command("state", "export", pipeline.config, pipeline.folder / "file", status=1)
    assert "not signed" in exported.stderr
    reset(pipeline, "--model")
    serve(pipeline, 100, 104)


def test_a_model_that_is_not_deterministic(make_pipeline):
    pipeline = make_pipeline(
        fields=FIELDS, model={"kind": "tests.support.models:Unseeded"}, kafka={"partitions": 1}
    )
    serve(pipeline, 0, 100).kill()
    words = pipeline.start().last_words()
    assert "not deterministic" in words and "fixed seed" in words
    reset(pipeline, "--accept-rebuilt")
    serve(pipeline, 100, 200)
    assert len({json.loads(line)["id"] for line in pipeline.read("outcomes")}) == 200


def test_damaged_state_is_never_dropped_silently(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    with pipeline.link() as link:
        state = Partition(link.topics.state, 0)
        cursor = link.inbox.finish(read_state(link, 0)).values[b'["cursor"]']
        producer = link.transport.producer(None)
        producer.send(
            [(*state, b'["keys","s2","monitor",0]', None, None), (*state, b'["cursor"]', cursor, None)]
        )
        producer.close()
    assert 'key "s2"' in pipeline.start().last_words()
    reset(pipeline, "--all")
    serve(pipeline, 100, 104)


@CLIENTS
@pytest.mark.parametrize(
    ("role", "config"),
    [
        ("state", {"cleanup.policy": "compact,delete"}),
        ("examples", {"cleanup.policy": "compact"}),
        ("log", {"max.message.bytes": "1000"}),
    ],
)
def test_a_topic_that_would_lose_data(make_pipeline, client, role, config):
    pipeline = make_pipeline(client, fields=FIELDS)
    with pipeline.link() as link:
        link.admin.create(f"{pipeline.name}.{role}", 1, 1, config)
        with pytest.raises(Stopped, match=rf"{role} has {'='.join(*config.items())}, .* Set "):
            link.topics.prepare(link.admin)
