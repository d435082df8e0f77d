"""Logging in over TLS, and what `run` says when it cannot."""

import contextlib
import json
import zlib
from types import SimpleNamespace

import pytest
from confluent_kafka.admin import (
    AdminClient,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from streamcp.kafka.commands.tail import tail
from tests.conftest import without_broker
from tests.support.broker import JarBroker, NoBroker, free_port
from tests.support.certificates import STORE_PASSWORD, self_signed
from tests.support.pipeline import Pipeline

USER, PASSWORD, WRONG = "ada", "correct-horse-7f3a", "wrong-horse-91bc"
EVENTS = 40

pytestmark = pytest.mark.slow  # these start brokers of their own


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("certificates"), f"127.0.0.1:{free_port()}"
    listener, modules = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
    scram = f"{modules}.scram.ScramLoginModule required;"
    try:
        own, stranger = self_signed(folder, "broker"), self_signed(folder, "stranger")
        properties = {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": own.keystore,
            "ssl.keystore.password": STORE_PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            f"{listener}.plain.sasl.jaas.config": plain,
            f"{listener}.scram-sha-512.sasl.jaas.config": scram,
        }
        broker = JarBroker(listener=f"SASL_SSL://{address}", properties=properties)
    except NoBroker as reason:
        without_broker(reason)
    with broker:
        admin = AdminClient({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion(USER, hashing, PASSWORD.encode())
        admin.alter_user_scram_credentials([user])[USER].result(60)
        del admin
        yield SimpleNamespace(address=address, trusted=str(own.pem), stranger=str(stranger.pem))


@pytest.fixture(params=["kafka-python", "confluent"])
def pipeline(request, secured, tmp_path, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    login = {"sasl": "SCRAM-SHA-512", "username": USER, "password": "${KAFKA_PASSWORD}"}
    kafka = login | {"ca_file": secured.trusted, "partitions": 1}
    made = Pipeline(tmp_path, secured.address, request.param, kafka=kafka, fields={"target": "y"})
    with contextlib.closing(made):
        yield made


def with_its_compressed_parts(data):
    yield data
    for start in range(len(data)):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj().decompress(memoryview(data)[start:])


def stop_message(pipeline, status=1):
    worker = pipeline.start()
    words = worker.last_words(status)
    assert PASSWORD not in worker.said and WRONG not in worker.said
    assert len(worker.said.splitlines()) == 3, worker.said  # two greetings and the cause, and no client's log
    return words


@pytest.mark.parametrize("sasl", ["SCRAM-SHA-512", "PLAIN"])
def test_feed_run_and_tail_log_in_over_tls_and_keep_the_password_to_themselves(pipeline, sasl):
    pipeline.configure(kafka={"sasl": sasl})
    log = pipeline.folder / "events.jsonl"
    log.write_text("".join(json.dumps({"x": n % 7, "y": n % 7 + n % 3}) + "\n" for n in range(EVENTS)))
    fed = pipeline.process("feed", log, "--config", pipeline.config)
    worker = pipeline.start()
    pipeline.wait_for("outcomes", EVENTS)
    worker.stop()
    tailed = pipeline.process("tail", pipeline.config, "outcomes", "--from-start", "--until-end")
    assert len(tailed.stdout.splitlines()) == EVENTS
    assert PASSWORD not in fed.stdout + fed.stderr + worker.said + tailed.stdout + tailed.stderr

    with pipeline.link() as link:
        for topic in (link.topics.state, link.topics.log, *link.topics.outputs[:2]):
            stored = [m for messages in tail(link, topic, from_start=True, until_end=True) for m in messages]
            assert stored
            for message in stored:
                parts = [repr(message).encode(), *with_its_compressed_parts(message.value or b"")]
                assert not any(PASSWORD.encode() in part for part in parts)


@pytest.mark.parametrize("sasl", ["SCRAM-SHA-512", "PLAIN"])
def test_a_wrong_password_stops_run_without_waiting_for_the_timeout(pipeline, sasl):
    pipeline.configure(kafka={"sasl": sasl, "connect_timeout": "10m"})
    pipeline.env["KAFKA_PASSWORD"] = WRONG
    words = stop_message(pipeline)
    assert "refused the login" in words and "kafka.password" in words


def test_a_mechanism_that_the_broker_lacks_stops_run(pipeline):
    pipeline.configure(kafka={"sasl": "SCRAM-SHA-256", "connect_timeout": "7s"})
    words = stop_message(pipeline)
    # kafka-python may see the broker hang up before it sees the answer.
    assert "kafka.sasl" in words and ("mechanism" in words.lower() or "disconnected" in words)


def test_an_untrusted_certificate_stops_run(pipeline, secured):
    pipeline.configure(kafka={"ca_file": secured.stranger, "connect_timeout": "7s"})
    words = stop_message(pipeline)
    assert "certificate verify failed" in words and "kafka.ca_file" in words


def test_a_ca_file_without_a_certificate_is_refused(pipeline):
    pipeline.configure(kafka={"ca_file": str(pipeline.config)})
    assert "kafka.ca_file" in stop_message(pipeline, status=2)


def test_an_unreachable_broker_stops_run(pipeline):
    closed = f"127.0.0.1:{free_port()}"
    pipeline.configure(kafka={"bootstrap": closed, "connect_timeout": "1s"})
    words = stop_message(pipeline)
    assert f"cannot reach Kafka at {closed}" in words and "refused" in words.lower()
