"""A password goes over no network unencrypted, unless a setting allows it. Nothing here makes a client."""

import contextlib
import json

import pytest

from streamcp.errors import Refused
from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.intake.registry import Registry
from streamcp.settings.sections import Kafka
from tests.support.pipeline import Pipeline
from tests.support.registry import StandInRegistry

FAR, SECRET = "kafka.invalid:9092", "hunter2"
LOGIN = {"sasl": "PLAIN", "username": "ada", "password": SECRET}
REGISTRY_LOGIN = {"registry_username": "ada", "registry_password": SECRET}
PYTHON_LOGIN = {
    "security_protocol": "SASL_PLAINTEXT",
    "sasl_mechanism": "PLAIN",
    "sasl_plain_password": SECRET,
}
CONFLUENT_LOGIN = {"security.protocol": "sasl_plaintext", "sasl": {"mechanisms": "PLAIN", "password": SECRET}}
OAUTH = {"security.protocol": "SASL_SSL", "sasl.oauthbearer.client.secret": SECRET}


@pytest.mark.parametrize(
    "settings",
    [
        LOGIN | {"bootstrap": FAR},
        LOGIN | {"bootstrap": FAR, "sasl": "SCRAM-SHA-512", "client": "confluent"},
        LOGIN | {"bootstrap": f"localhost:9092, {FAR},127.0.0.1:9092"},
        LOGIN | {"bootstrap": "127.0.0.1.invalid:9092"},
        LOGIN | {"bootstrap": "localhost.invalid"},
        LOGIN | {"bootstrap": "192.0.2.1:9092"},
        LOGIN | {"bootstrap": "[2001:db8::1]:9092"},
        LOGIN | {"bootstrap": FAR, "tls": True, "options": {"security_protocol": "SASL_PLAINTEXT"}},
        LOGIN | {"options": {"bootstrap_servers": ["localhost:9092", FAR]}},
        LOGIN | {"options": {"metadata": {"broker": {"list": FAR}}}, "client": "confluent"},
        LOGIN | {"options": {"proxy_url": f"socks5://ada:{SECRET}@proxy.invalid:1080"}},
        {"bootstrap": FAR, "options": PYTHON_LOGIN},
        {"bootstrap": FAR, "options": CONFLUENT_LOGIN, "client": "confluent"},
        {"bootstrap": FAR, "password": SECRET, "options": {"sasl_mechanism": "PLAIN"}},
        {
            "options": OAUTH | {"sasl.oauthbearer.token.endpoint.url": "http://a.invalid"},
            "client": "confluent",
        },
        REGISTRY_LOGIN | {"registry": "HTTP://registry.invalid:8081", "tls": True},
    ],
)
def test_an_exposed_password_is_refused_unless_it_is_allowed(settings):
    with pytest.raises(Refused, match=r"without TLS.*kafka\.allow_plaintext_password") as refusal:
        open_transport(Kafka(**settings))
    assert SECRET not in str(refusal.value)
    open_transport(Kafka(**settings, allow_plaintext_password=True))


@pytest.mark.parametrize(
    "settings",
    [
        LOGIN | {"bootstrap": "LocalHost:9092, 127.8.0.1:1,[::1]:2,::1,SASL_PLAINTEXT://localhost:3"},
        LOGIN | {"bootstrap": FAR, "tls": True},
        LOGIN | {"bootstrap": FAR, "options": {"security.protocol": "sasl_ssl"}, "client": "confluent"},
        {"bootstrap": FAR, "options": {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "GSSAPI"}},
        {"bootstrap": FAR, "registry": "http://registry.invalid"},
        REGISTRY_LOGIN | {"registry": "https://registry.invalid"},
        REGISTRY_LOGIN | {"registry": "http://[::1]:8081"},
    ],
)
def test_tls_loopback_and_no_password_are_all_let_through(settings):
    open_transport(Kafka(**settings))


def test_each_command_that_connects_exits_2_and_a_files_replay_works(tmp_path, monkeypatch):
    def no_client(*_):
        pytest.fail("it came as far as the client")

    monkeypatch.setattr("streamcp.kafka.client.kafka_python.PythonTransport", no_client)
    monkeypatch.setattr("signal.signal", lambda *_: None)  # `run` would keep this process's signals
    monkeypatch.setattr("faulthandler.register", lambda *_, **__: None)
    monkeypatch.setattr("streamcp.cli.run.start_logging", lambda _: None)
    pipeline = Pipeline(tmp_path, FAR, kafka=LOGIN, fields={"target": "y"})
    config, log = pipeline.config, tmp_path / "rows.jsonl"
    log.write_text("".join(json.dumps({"x": n % 7, "y": n % 5}) + "\n" for n in range(30)))
    for words in (
        ("run", config),
        ("feed", log, "--config", config),
        ("tail", config, "alerts"),
        ("state", "inspect", config),
        ("replay", "--from-kafka", "--config", config, "--out", tmp_path / "out"),
    ):
        assert "kafka.invalid without TLS" in pipeline.command(*words, status=2).stderr
    assert len(pipeline.replay(log)["outcomes"]) == 30


def test_a_login_for_a_registry_on_loopback_goes_through_no_proxy(monkeypatch):
    with contextlib.closing(StandInRegistry()) as registry, contextlib.closing(StandInRegistry()) as proxy:
        registry.register("int")
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert Registry(Kafka(registry=registry.url, **REGISTRY_LOGIN)).fetch(1) == ("AVRO", [("", '"int"')])
        assert not proxy.requests
