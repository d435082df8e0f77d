"""A locked-down broker: logging in over TLS, the least permissions, and what `run` says when it cannot start."""

import contextlib
import json
import subprocess
import zlib
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewTopic,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)

from streamcp.kafka.commands.health import health
from streamcp.kafka.commands.tail import tail
from tests.conftest import without_broker
from tests.kafka.small import rows, serve
from tests.support.broker import JarBroker, NoBroker, free_port, kafka_jars
from tests.support.certificates import STORE_PASSWORD, self_signed
from tests.support.pipeline import Pipeline, eventually
from tests.support.tokens import token_server

USER, PASSWORD, WRONG = "ada", "correct-horse-7f3a", "wrong-horse-91bc"
LIMITED, EVENTS = "grace", 40

pytestmark = pytest.mark.slow  # these start brokers of their own


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("certificates"), f"127.0.0.1:{free_port()}"
    listener, modules = "listener.name.sasl_ssl", "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_{USER}="{PASSWORD}" user_{LIMITED}="{PASSWORD}";'
    oauth = f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
    scram = f"{modules}.scram.ScramLoginModule required;"
    try:
        own, stranger = self_signed(folder, "broker"), self_signed(folder, "stranger")
        properties = {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": own.keystore,
            "ssl.keystore.password": STORE_PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            f"{listener}.oauthbearer.sasl.jaas.config": oauth,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:ANONYMOUS;User:{USER}",
            "create.topic.policy.class.name": "NoSegmentMs",
            f"{listener}.plain.sasl.jaas.config": plain,
            f"{listener}.scram-sha-512.sasl.jaas.config": scram,
        }
        policy = Path(__file__).parents[1] / "support" / "NoSegmentMs.java"
        subprocess.run(["javac", "-cp", f"{kafka_jars()}/*", "-proc:none", "-d", folder, policy], check=True)
        broker = JarBroker(listener=f"SASL_SSL://{address}", properties=properties, classes=folder)
    except NoBroker as reason:
        without_broker(reason)
    with broker:
        admin = AdminClient({"bootstrap.servers": broker.bootstrap, "log_level": 0})
        hashing = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        user = UserScramCredentialUpsertion(USER, hashing, PASSWORD.encode())
        admin.alter_user_scram_credentials([user])[USER].result(60)
        del admin
        yield SimpleNamespace(
            address=address, trusted=str(own.pem), stranger=str(stranger.pem), open=broker.bootstrap
        )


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


def test_feed_run_and_tail_log_in_over_tls_and_keep_the_password_to_themselves(pipeline):
    log = pipeline.folder / "events.jsonl"
    log.write_text("".join(json.dumps({"x": n % 7, "y": n % 7 + n % 3}) + "\n" for n in range(EVENTS)))
    fed = pipeline.process("feed", log, "--config", pipeline.config)
    worker = pipeline.start()
    pipeline.wait_for("outcomes", EVENTS)
    worker.stop()
    tailed = pipeline.process("tail", pipeline.config, "outcomes", "--from-start", "--until-end")
    assert len(tailed.stdout.splitlines()) == EVENTS
    assert "segment.ms cannot be set" in worker.said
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


def test_the_least_permissions_are_enough_for_topics_that_someone_else_made(pipeline, secured):
    admin, name = AdminClient({"bootstrap.servers": secured.open, "log_level": 0}), pipeline.name
    pipeline.configure(kafka={"sasl": "PLAIN", "username": LIMITED}, limits={"record_bytes": 2_000_000})
    own = [
        f"{name}.{role}"
        for role in ("predictions", "outcomes", "alerts", "rejected", "log", "by-id", "state")
    ]
    topics = [
        NewTopic(topic, 1, config={"cleanup.policy": "compact"} if topic == own[-1] else {})
        for topic in (f"{name}.examples", *own)
    ]
    for made in admin.create_topics(topics).values():
        made.result(60)

    def allow(kind, names, operation, pattern="LITERAL"):
        rule = (
            ResourcePatternType[pattern],
            f"User:{LIMITED}",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for made in admin.create_acls(
            [AclBinding(ResourceType[kind], each, *rule) for each in names]
        ).values():
            made.result(60)

    allow("TOPIC", [topic.topic for topic in topics], "READ")
    allow("GROUP", [name], "READ")
    allow("TRANSACTIONAL_ID", [f"{name}."], "WRITE", "PREFIXED")
    found = pipeline.command("check", pipeline.config, status=1).stdout
    assert f"problem {name}.log: this user lacks DescribeConfigs and Write" in found
    allow("TOPIC", own, "WRITE")
    assert "needs the permission DescribeConfigs" in stop_message(pipeline)
    allow("TOPIC", [topic.topic for topic in topics], "DESCRIBE_CONFIGS")

    producer = Producer({"bootstrap.servers": secured.open})
    for value in [*rows(pipeline, 0, EVENTS).read_bytes().splitlines(), b"\x01" * 900_000]:
        producer.produce(f"{name}.examples", value)
    assert producer.flush(60) == 0
    assert "  y: target (number)" in pipeline.command("check", pipeline.config).stdout
    worker = pipeline.start()
    pipeline.wait_for("rejected", 1)
    with pipeline.link() as link:
        eventually(lambda: health(link)["verdict"] == "kept", what="a verdict")
    assert json.loads(pipeline.command("status", pipeline.config, "--json").stdout)["workers"] == 1
    worker.stop()
    assert (
        len(pipeline.read("outcomes")) == EVENTS
        and json.loads(pipeline.read("rejected")[0])["reason"] == "too_large"
    )


def test_oauth_logs_in_with_a_clients_credentials(secured, tmp_path):
    with token_server(USER, PASSWORD) as url:
        login = {"sasl": "OAUTHBEARER", "username": USER, "password": PASSWORD, "token_url": url}
        made = Pipeline(
            tmp_path,
            secured.address,
            "confluent",
            kafka=login | {"ca_file": secured.trusted, "partitions": 1},
            fields={"target": "y"},
        )
        with contextlib.closing(made) as pipeline:
            serve(pipeline, 0, EVENTS).stop()
            pipeline.configure(kafka={"password": WRONG, "connect_timeout": "10s"})
            assert "refused the login" in stop_message(pipeline)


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
