"""Topics as producers really write them."""

import contextlib
import json
import uuid

import pytest

from streamcp.engine import Engine, Settings
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.commands.tail import tail
from streamcp.kafka.intake.decoding import Decoder

CARD = "4000-1234"


def taken(keys, format="text"):
    settings = Settings.from_dict({"fields": {"target": "y", "key": "$key", "key_format": format}})
    decoder, engine = Decoder(settings), Engine(settings)
    records = [decoder.record_of(Partition("trips", 0), Message(0, 0, key, b"{}"), 0) for key in keys]
    return [engine.handle(record)[0].event for record in records]


@pytest.mark.parametrize(("format", "size"), [("int", 4), ("long", 8)])
def test_binary_keys_need_their_format(format, size):
    keys = [number.to_bytes(size, signed=True) for number in range(-1, 40)]
    assert [event.key for event in taken(keys, format)] == list(map(str, range(-1, 40)))
    assert all("fields.key_format" in event.message for event in taken(keys))
    assert taken([b"abc"], format)[0].reason == "invalid_key"


def test_a_uuid_key_in_bytes_or_in_text():
    id = uuid.UUID(int=2**100)
    assert [event.key for event in taken([id.bytes, str(id).encode()], "uuid")] == [str(id)] * 2


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_a_worker_raises_a_gap_keeps_ignored_fields_out_and_names_the_topic(make_pipeline, client):
    fields = {"target": "y", "key": "shop", "time": "at", "ignore": ["card"]}
    pipeline = make_pipeline(client, fields=fields, kafka={"partitions": 2})
    good = {"at": "2025-03-03 08:00:00 UTC", "card": CARD, "y": {"double": 1.5}}
    values = [json.dumps(good | {"shop": n % 97} | ({} if n % 4 else {"y": [1, 2]})) for n in range(400)]
    values += [f'{{"card": "{CARD}"'] * 20
    with pipeline.link() as link, contextlib.closing(link.transport.producer(None)) as producer:
        link.topics.create_inputs(link.admin)
        producer.send(
            [(link.topics.examples, n % 2, None, value.encode(), None) for n, value in enumerate(values)]
        )
    worker = pipeline.start()
    for output, count in (("outcomes", 300), ("rejected", 120), ("alerts", 1)):
        pipeline.wait_for(output, count)
    worker.stop()

    alerts, rejected = pipeline.read("alerts"), pipeline.read("rejected")
    assert [(alert["kind"], alert["scope"]) for alert in map(json.loads, alerts)] == [
        ("monitoring_gap", "fleet")
    ]
    assert {json.loads(event)["topic"] for event in rejected} == {f"{pipeline.name}.examples"}
    with pipeline.link() as link:
        logged = [
            message.value for messages in tail(link, link.topics.log, True, True) for message in messages
        ]
    assert CARD.encode() not in b"".join(rejected + logged)
    replayed = pipeline.replay("--from-kafka")
    assert (replayed["alerts"], sorted(replayed["rejected"])) == (alerts, sorted(rejected))
