import io
import json
import random
import sys
import time
from collections import deque
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import fastavro
import msgspec
import pytest

from streamcp.errors import Refused, Stopped
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.intake import schemas
from streamcp.kafka.intake.decoding import Decoder
from streamcp.kafka.intake.intake import Intake
from streamcp.settings import Settings
from tests.kafka.small import assert_equals
from tests.support.registry import StandInRegistry

EXAMPLES = Partition("examples", 0)


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def avro(schema, value):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return out.getvalue()


ROW = record("Row", x="double", y="double")
ONE = avro(ROW, {"x": 1, "y": 2})
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}


@pytest.fixture
def registry():
    yield (registry := StandInRegistry())
    registry.close()


def settings(url, id=None, **kafka):
    fields = {"target": "y", "id": id} if id else {"target": "y"}
    return msgspec.convert({"fields": fields, "kafka": {"registry": url, **kafka}}, Settings)


def decode(decoder, value, key=None, headers=None):
    for _ in range(1000):
        try:
            return decoder.record_of(EXAMPLES, Message(0, 0, key, value, headers), 0)
        except schemas.NotYet:
            time.sleep(0.01)
    pytest.fail("the schema never came")


def test_avro_types_become_what_the_engine_reads(registry):
    at = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    cases = {
        "price": (DECIMAL, Decimal("-12.50"), -12.5),
        "numeric": (record("Scaled", scale="int", value="bytes"), {"scale": 1, "value": b"\xff"}, -0.1),
        "at": ({"type": "long", "logicalType": "timestamp-micros"}, at, "2024-05-06T07:08:09Z"),
        "day": ({"type": "int", "logicalType": "date"}, date(2024, 5, 6), "2024-05-06"),
        "clock": ({"type": "int", "logicalType": "time-millis"}, 61_500, 61.5),
        "maybe": (["null", "long"], 7, 7),
        "blob": ("bytes", b"a\xff", "a\\xff"),
        "huge": ("double", float("inf"), "inf"),
        "size": ({"type": "enum", "name": "Size", "symbols": ["S", "L"]}, "L", "L"),
        "lists": ({"type": "map", "values": {"type": "array", "items": "int"}}, {"a": [1]}, {"a": [1]}),
    }
    types, written, read = ({name: case[part] for name, case in cases.items()} for part in range(3))
    schema = record("All", **types)
    value = registry.register(schema) + avro(schema, written)
    assert json.loads(decode(Decoder(settings(registry.url)), value).raw) == read


def test_references_json_schema_and_guid_headers(registry):
    row, pair = {"subject": "row", "version": 1}, {"subject": "pair", "version": 1}
    frame = registry.register(ROW, "row")
    registry.register(record("Pair", a="Row"), "pair", references=[row])
    union = registry.register(["Row", "Pair"], references=[row, pair])
    decoder = Decoder(settings(registry.url))
    assert decode(decoder, union + b"\2" + ONE).raw == b'{"a":{"x":1.0,"y":2.0}}'
    assert decode(decoder, registry.register({}, schemaType="JSON") + b'{"y": 1}').raw == b'{"y": 1}'
    headers = [("__value_schema_id", b"\1" + frame.rjust(16, b"\0"))]
    assert decode(decoder, ONE, headers=headers).raw == b'{"x":1.0,"y":2.0}'


def test_the_key_is_read_only_when_it_is_used(registry):
    decoder, text = Decoder(settings(registry.url, "$key")), ["null", "string"]
    frame = registry.register(text)
    keys = {
        b"007": "007",
        None: None,
        b'{"n":1}': {"n": 1},
        frame + avro(text, "a"): "a",
        frame + b"\0": None,
    }
    for key, expected in keys.items():
        assert json.loads(decode(decoder, b'{"y":1}', key).raw) == {"y": 1, "$key": expected}
    assert decode(Decoder(settings(None)), b'{"y": 1}', frame).raw == b'{"y": 1}'


@pytest.mark.parametrize(
    ("schema", "data", "reason"),
    [
        (ROW, ONE[:-1], "invalid_avro"),
        (ROW, ONE + b"\0", "invalid_avro"),
        (record("R", a="Undefined"), b"", "invalid_avro"),
        (record("R", a="string"), avro("long", 2**60), "invalid_avro"),
        (record("R", a={"type": "array", "items": "null"}), avro("long", 2**60) + b"\0", "invalid_avro"),
        (record("R", next=["null", "R"]), b"\2" * 900_000 + b"\0", "too_deep"),
    ],
    ids=["short", "long", "schema", "string", "nulls", "recursion"],
)
def test_bad_avro_is_rejected_with_its_bytes(registry, schema, data, reason):
    value = registry.register(schema) + data
    rejected = decode(Decoder(settings(registry.url)), value)
    assert (rejected.problem[0], rejected.raw) == (reason, value)


def test_unknown_ids_and_protobuf_are_rejected_and_the_cache_is_bounded(registry, monkeypatch):
    monkeypatch.setattr(schemas, "MOST_SCHEMAS", 2)
    decoder = Decoder(settings(registry.url))
    assert decode(decoder, (99).to_bytes(5) + ONE).problem[0] == "unknown_schema"
    assert (
        decode(decoder, registry.register("", schemaType="PROTOBUF") + ONE).problem[0] == "invalid_protobuf"
    )
    a, b, c = (registry.register(ROW) for _ in range(3))
    registry.requests.clear()
    assert not any(decode(decoder, frame + ONE).problem for frame in (a, b, a, c, a, b))
    assert len(registry.requests) == 4


def test_without_a_registry_bytes_that_look_framed_are_rejected_whole():
    record = decode(Decoder(settings(None)), b"\0\0\0\0\1abc")
    assert (record.problem[0], record.raw) == ("unknown_schema", b"\0\0\0\0\1abc")
    assert "kafka.registry" in record.problem[1]


def test_what_only_a_person_can_mend_stops_the_worker(registry, monkeypatch, caplog):
    value = registry.register(ROW) + ONE

    def stops(url, **kafka):
        with pytest.raises((Stopped, Refused)) as stop:
            decode(Decoder(settings(url, give_up_after="50ms", **kafka)), value)
        assert "hunter2" not in f"{stop.value}{caplog.text}"
        return str(stop.value)

    assert "HTTP 404" in stops(registry.url + "/wrong")
    assert "kafka.registry_password" in stops(registry.url.replace("//", "//me:hunter2@"))
    registry.login = "me:right"
    assert "HTTP 401" in stops(registry.url, registry_username="me", registry_password="hunter2")
    monkeypatch.setitem(sys.modules, "fastavro", None)
    assert "avro extra" in stops(registry.url, registry_username="me", registry_password="right")
    registry.answering.clear()
    assert "timed out" in stops(registry.url, connect_timeout="50ms")
    registry.close()
    assert "refused" in stops(registry.url)


def test_intake_waits_in_place_for_a_registry_that_hangs(registry):
    labels, plain = Partition("labels", 0), b'{"y":0}'
    values = [plain, registry.register(ROW) + ONE, plain]
    queues = {
        EXAMPLES: deque(Message(n, n, None, value) for n, value in enumerate(values)),
        labels: deque([Message(0, 2, None, b'{"y":9}')]),
    }
    link = SimpleNamespace(
        settings=settings(registry.url),
        admin=SimpleNamespace(offsets=lambda partitions, _: dict.fromkeys(partitions, 0)),
        topics=SimpleNamespace(labels="labels", largest=2**20, lane_of=lambda *_: EXAMPLES),
        inbox=SimpleNamespace(open=lambda partition, *_: queues[partition]),
    )
    intake = Intake(link)
    intake.start(0, dict.fromkeys(queues, 0))
    registry.answering.clear()
    for _ in range(20):
        intake.work(room=2**20)
    assert intake.offsets(0) == {EXAMPLES: 1, labels: 0} and intake.mark_committed() == (1, 0)
    registry.answering.set()
    while queues[labels]:
        intake.work(room=2**20)
    (batch,) = (wire.batch_of(EXAMPLES, Message(0, 0, None, out[3])) for out in intake.messages())
    assert [json.loads(entry.raw)["y"] for entry in batch.entries] == [2, 0, 9]
    assert len(registry.requests) == 1


def test_debezium_avro_through_an_outage_equals_its_replay(make_pipeline, registry):
    pipeline = make_pipeline(
        fields={"target": "y", "id": "$key.trip"}, kafka={"registry": registry.url, "partitions": 1}
    )
    envelope = record("Envelope", before=["null", ROW], after=["null", "Row"], op="string")
    key, rng = record("Key", trip="long"), random.Random(0)
    value_frame, key_frame = registry.register(envelope), registry.register(key)

    def message(trip):
        row = None if trip == 100 else {"x": rng.random(), "y": rng.random()}
        event = {"before": None, "after": row, "op": "c" if row else "d"}
        if trip < 50:
            return json.dumps({"trip": trip}).encode(), json.dumps(event).encode()
        value = (99).to_bytes(5) if trip == 101 else value_frame
        return key_frame + avro(key, {"trip": trip}), value + avro(envelope, event)

    with pipeline.link() as link:
        link.topics.create_inputs(link.admin)
        producer = link.transport.producer(None)
        producer.send([(link.topics.examples, 0, *message(trip), None) for trip in range(200)])
        producer.close()
    registry.failure = 503
    worker = pipeline.start().wait_for("HTTP 503")
    pipeline.wait_for("outcomes", 50)
    registry.failure = None
    pipeline.wait_for("outcomes", 198)
    worker.stop()
    registry.close()
    ids = [json.loads(event)["id"] for event in pipeline.read("predictions")]
    assert ids == [str(trip) for trip in range(200) if trip not in (100, 101)]
    assert [json.loads(event)["reason"] for event in pipeline.read("rejected")] == [
        "no_row",
        "unknown_schema",
    ]
    assert_equals(pipeline, pipeline.replay("--from-kafka"))
