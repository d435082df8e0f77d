import base64
import json
import re

import pytest
from confluent_kafka import Producer

from streamcp.kafka.state.reading import read_state
from tests.support.awkward_models import SIZE
from tests.support.faults import check, partitions_of, wait_until_settled
from tests.support.pipeline import by_key, eventually
from tests.support.traffic import FIELDS, Committed, Traffic, client_settings, create_topics

both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])
LATE = {"labels": "NAME.labels", "partitions": 2}


def settle(pipeline, traffic, count):
    traffic.send(count)
    traffic.flush()
    wait_until_settled(pipeline, traffic.sent)


def wait_until_shared(first, second):
    eventually(lambda: len(partitions_of(first, "ready")) == len(partitions_of(second, "ready")) == 1)


def assert_one_model_each(predictions):
    """A second model for a key, or one that started afresh, would count from 0 again."""
    for lines in by_key(predictions).values():
        assert [json.loads(line)["seq"] for line in lines] == list(range(len(lines)))


@both_clients
def test_a_model_of_5_mb_moves_to_another_worker_on_sigterm(make_pipeline, client):
    """quix-streams 817: state was read from the end of its topic."""
    # The session outlasts the test, so only a worker that says goodbye is out of the group.
    kafka = LATE | {"partitions": 1, "session_timeout": "10m", "transaction_timeout": "30s"}
    model = {"kind": "tests.support.awkward_models:Heavy"}
    pipeline = make_pipeline(client, fields=FIELDS, model=model, kafka=kafka)
    create_topics(pipeline, examples=1, labels=1)
    traffic = Traffic(pipeline, keys=1)
    first = pipeline.start().wait_for("is ready")
    for _ in range(6):
        settle(pipeline, traffic, 100)
    first.stop()

    with pipeline.link() as link:
        assert link.admin.member_count(pipeline.name) == 0
        link.topics.prepare(link.admin)
        inputs = link.topics.inputs_of(0)
        assert link.inbox.reader.committed(inputs) == dict.fromkeys(inputs, 600)
        lane = link.inbox.finish(read_state(link, 0)).cursor.lanes["keys"]
        assert lane.floor == lane.next, "the successor is to load the model, not to replay it"
    written = sum(len(message.value() or b"") for message in Committed(pipeline, "state").to_end())
    assert SIZE < written < 3 * SIZE, "one snapshot at the start and one at the stop"

    second = pipeline.start().wait_for("is ready, with 1 keys")
    settle(pipeline, traffic, 200)
    second.stop()
    verdict = check(pipeline, traffic.sent)
    assert not verdict.harm
    assert_one_model_each(verdict.lines["predictions"])


@both_clients
def test_without_a_key_field_one_model_takes_all_partitions_past_bad_records(make_pipeline, client):
    pipeline = make_pipeline(client, fields={"target": "y", "id": "id"}, kafka={"partitions": 2})
    create_topics(pipeline, examples=5)
    workers = [pipeline.start(), pipeline.start()]
    wait_until_shared(*workers)
    traffic = Traffic(pipeline, keys=1)
    bad = [b"\xff\xfe\x00 no text", b'{"id": "cut', b"", b'{"id": "x", "y": "many"}', b'{"y": 1}']
    for number, value in enumerate(bad):
        traffic.produce("examples", None, number)
        traffic.produce("examples", value, number)
    ids = [f"e{number}" for number in range(500)]
    for number, id in enumerate(ids):
        traffic.produce("examples", json.dumps({"id": id, "a": number % 7, "y": number % 11}), number % 5)
    traffic.flush()
    wait_until_settled(pipeline, ids)
    pipeline.wait_for("rejected", len(bad))
    for worker in workers:
        worker.stop()

    verdict = check(pipeline, dict.fromkeys(ids))
    assert verdict.harm == {"rejected": len(bad)}
    assert_one_model_each(verdict.lines["predictions"])
    rejected = sorted(map(json.loads, verdict.lines["rejected"]), key=lambda event: event["position"])
    assert [event["position"] for event in rejected] == [f"{number}:1" for number in range(5)]
    assert [event["reason"] for event in rejected] == [*["invalid_json"] * 3, "not_a_number", "missing_id"]
    assert base64.b64decode(rejected[0]["record_base64"]) == bad[0]
    assert [event["record"].encode() for event in rejected[1:]] == bad[1:]
    reports = [re.findall(r"tombstones skipped so far: (\d+)", worker.said) for worker in workers]
    assert sum(int(counts[-1]) for counts in reports if counts) == 5


def test_scattered_keys_keep_their_models_through_a_crash_and_a_new_false_alarm_rate(make_pipeline):
    """confluent-kafka-python 1481: producers hash one key to different partitions."""
    monitor = {"events_between_false_alarms": 1e15}
    pipeline = make_pipeline(fields=FIELDS, kafka=LATE, monitor=monitor)
    create_topics(pipeline, examples=5, labels=3)
    traffic = Traffic(pipeline, keys=3, drift_every=10**6)
    first = pipeline.start().wait_for("is ready")
    settle(pipeline, traffic, 4500)
    first.kill()
    quiet = len(pipeline.read("alerts"))

    # The restore must replay under the old rate, or its output would not match what was committed.
    pipeline.configure(monitor={"events_between_false_alarms": 1})
    second = pipeline.start()
    settle(pipeline, traffic, 4500)
    second.stop()

    verdict = check(pipeline, traffic.sent)
    assert not verdict.harm
    assert len(verdict.lines["alerts"]) > quiet
    assert_one_model_each(verdict.lines["predictions"])
    for role, count in ("examples", 5), ("labels", 3):
        messages = Committed(pipeline, role).to_end()
        assert len({m.partition() for m in messages if b'"shop0"' in m.value()}) == count


@both_clients
def test_a_held_up_restore_says_so_survives_rebalances_and_ends_on_a_gap(make_pipeline, client):
    """quix-streams 1067 (stuck after a rebalance during restore) and 1017 (hangs on offset gaps)."""
    pipeline = make_pipeline(client, fields=FIELDS, kafka=LATE)
    create_topics(pipeline, examples=2, labels=2)
    traffic = Traffic(pipeline, keys=6)
    first = pipeline.start().wait_for("is ready")
    settle(pipeline, traffic, 600)
    first.stop()

    # An open transaction holds up both restores. Aborted, it leaves a gap at the end of the state.
    transactional = {"transactional.id": f"{pipeline.name}.other", "transaction.timeout.ms": 600_000}
    other = Producer(client_settings(pipeline) | transactional)
    other.init_transactions(60)
    other.begin_transaction()
    for number in range(2):
        other.produce(f"{pipeline.name}.state", b"never committed", b'["cursor"]', number)
    assert other.flush(60) == 0

    second = pipeline.start().wait_for("is restoring", times=2)
    passing = pipeline.start().wait_for("is restoring")
    second.wait_for("is taken away")
    passing.stop()
    second.wait_for("is restoring", times=3).wait_for("no progress in")
    assert "is ready" not in second.said + passing.said
    other.abort_transaction(60)

    settle(pipeline, traffic, 600)
    second.stop()
    assert not check(pipeline, traffic.sent).harm


@both_clients
def test_a_model_slower_than_the_session_timeout_keeps_its_partitions(make_pipeline, client):
    """aiokafka 848: a slow handler got each member evicted in turn."""
    model = {"kind": "tests.support.awkward_models:Stalling"}
    kafka = {"partitions": 1, "session_timeout": "5s"}
    pipeline = make_pipeline(client, fields={"target": "y", "id": "id"}, model=model, kafka=kafka)
    pipeline.env["STALL_SECONDS"] = "7"
    create_topics(pipeline, examples=1)
    traffic = Traffic(pipeline, keys=1)
    traffic.produce("examples", json.dumps({"id": "slow", "stall": 1, "y": 1}))
    traffic.flush()
    worker = pipeline.start()
    pipeline.wait_for("outcomes", 1)
    worker.stop()
    assert worker.said.count("is restoring") == 1
    assert len(pipeline.read("outcomes")) == 1
