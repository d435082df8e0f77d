"""A cluster that changes under its workers, and `check` before the first run."""

import json
import ssl
import subprocess

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import NewPartitions
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from streamcp.errors import Stopped
from streamcp.kafka.intake.decoding import Decoder
from tests.kafka.small import FIELDS, administer, assert_equals, feed, rows, serve
from tests.kafka.test_formats import decode, settings
from tests.support.registry import StandInRegistry

both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])
TRIPS = """
name: "trips.proto" package: "taxi" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Other" }
message_type { name: "Log" nested_type { name: "Trip"
  field { name: "trip_km" number: 1 type: TYPE_DOUBLE }
  field { name: "late" number: 2 type: TYPE_BOOL }
  field { name: "y" number: 3 type: TYPE_INT64 }
  field { name: "at" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
  field { name: "tip" number: 5 type: TYPE_DOUBLE proto3_optional: true oneof_index: 0 }
  oneof_decl { name: "_tip" } } }
"""


def produce(pipeline, values, partition=0):
    producer = Producer({"bootstrap.servers": pipeline.settings.kafka.bootstrap})
    for value in values:
        producer.produce(f"{pipeline.name}.examples", value, partition=partition)
    assert producer.flush(60) == 0


@both_clients
def test_new_input_partitions_are_followed_while_running_and_after_a_stop(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 2})
    worker = serve(pipeline, 0, 100)
    for count, start in ((3, 100), (5, 200)):
        administer(pipeline, "create_partitions", NewPartitions(f"{pipeline.name}.examples", count))
        produce(pipeline, rows(pipeline, start, start + 100).read_bytes().splitlines(), count - 1)
        worker = worker or pipeline.start()
        pipeline.wait_for("outcomes", start + 100)
        worker.stop()
        worker = None
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 300)))


@both_clients
def test_going_on_after_retention_counts_what_was_lost(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 1, "after_retention": "continue"})
    serve(pipeline, 0, 100).stop()
    feed(pipeline, 100, 1400)
    administer(pipeline, "delete_records", TopicPartition(f"{pipeline.name}.examples", 0, 150))
    worker = pipeline.start()
    pipeline.wait_for("outcomes", 1350)
    pipeline.wait_for("alerts", 1)
    worker.kill()
    serve(pipeline, 1400, 2600, total=2550).stop()
    gaps = [alert for alert in map(json.loads, pipeline.read("alerts")) if alert.get("cause") == "retention"]
    assert [(alert["status"], alert["lost"]) for alert in gaps] == [("firing", 50), ("resolved", 50)]
    assert_equals(pipeline, pipeline.replay("--from-kafka"))


def test_a_killed_worker_goes_on_without_the_log_that_it_would_replay(make_pipeline):
    pipeline = make_pipeline(fields=FIELDS, kafka={"partitions": 1})
    serve(pipeline, 0, 100).stop()
    serve(pipeline, 100, 110).kill()
    administer(pipeline, "delete_records", TopicPartition(f"{pipeline.name}.log", 0, -1))
    pipeline.configure(kafka={"after_retention": "continue"})
    serve(pipeline, 110, 200).stop()
    pipeline.configure(kafka={"after_retention": "stop"})
    serve(pipeline, 200, 210)
    assert [
        json.loads(line)["id"]
        for line in sorted(pipeline.read("outcomes"), key=lambda line: int(json.loads(line)["id"]))
    ] == list(map(str, range(210)))


@both_clients
def test_check_tries_the_settings_on_real_records_and_changes_nothing(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 2})
    feed(pipeline, 0, 200)
    found = pipeline.command("check", pipeline.config).stdout
    assert all(
        line in found
        for line in (
            "shop: key (text)",
            "x: feature (number)",
            ".state does not exist",
            "200 would be predicted",
        )
    )
    wrong = pipeline.command("check", pipeline.config, "--set", "fields.prediction=gues", status=1).stdout
    assert "problem 200 would be rejected as missing_prediction" in wrong
    too_many = pipeline.command(
        "check", pipeline.config, "--set", "kafka.replication_factor=5", status=1
    ).stdout
    assert "cannot create the topic" in too_many and "trying again cannot help" in too_many
    with pipeline.link() as link:
        assert list(link.admin.partition_counts(link.topics.every)) == [link.topics.examples]
        with pytest.raises(Stopped, match="trying again cannot help"):
            link.admin.create(link.topics.log, 1, 1, {"no.such.setting": "1"})


def test_protobuf_from_its_makers_serialiser_comes_through_a_registry_that_wants_a_certificate(
    make_pipeline, tmp_path
):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(TRIPS, descriptor_pb2.FileDescriptorProto()))
    trip = message_factory.GetMessageClass(pool.FindMessageTypeByName("taxi.Log.Trip"))
    makers = SchemaRegistryClient.new_client({"url": "mock://"})
    serialise, context = (
        ProtobufSerializer(trip, makers, {"use.deprecated.format": False}),
        SerializationContext("t", MessageField.VALUE),
    )
    zero, full = (
        serialise(own, context)
        for own in (trip(), trip(trip_km=1.5, late=True, y=7, at={"seconds": 86400}, tip=0))
    )

    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subject = [
        "-subj",
        "/CN=registry",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-keyout",
        key,
        "-out",
        certificate,
    ]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *subject], check=True, capture_output=True
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    tls.load_cert_chain(certificate, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    registry, id = StandInRegistry(tls), int.from_bytes(zero[1:5])
    registry.answers[f"/schemas/ids/{id}"] = {
        "schemaType": "PROTOBUF",
        "schema": makers.get_schema(id).schema_str,
    }
    try:
        with pytest.raises(Stopped, match="cannot use the Schema Registry"):
            decode(Decoder(settings(registry.url, ca_file=str(certificate), give_up_after="10ms")), zero)
        own = {"registry_certificate_file": str(certificate), "registry_key_file": str(key)}
        decoder = Decoder(settings(registry.url, ca_file=str(certificate), **own))
        assert json.loads(decode(decoder, zero).raw) == {"trip_km": 0, "late": False, "y": "0"}
        assert json.loads(decode(decoder, full).raw) == {
            "trip_km": 1.5,
            "late": True,
            "y": "7",
            "at": "1970-01-02T00:00:00Z",
            "tip": 0,
        }
        assert (
            decode(decoder, full[8:], headers=[("__value_schema_id", full[:8])]).raw
            == decode(decoder, full).raw
        )
        assert registry.requests[-1].endswith("?format=serialized")
        for damaged in (full[:-3], full[:5], full[:5] + b"\x02\x7e", full[:5] + b"\xff" * 9):
            assert decode(decoder, damaged).problem[0] == "invalid_protobuf"
    finally:
        registry.close()

    plain = StandInRegistry()
    plain.answers = registry.answers
    pipeline = make_pipeline(fields={"target": "y"}, kafka={"partitions": 1, "registry": plain.url})
    pipeline.start().wait_for("is ready")
    produce(pipeline, [zero, full])
    pipeline.wait_for("outcomes", 2)
    plain.close()
    assert [json.loads(line)["y"] for line in pipeline.read("outcomes")] == [0, 7]
