"""What both clients make of the `[kafka]` settings, and what they say when a connection fails."""

import re
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamcp.engine.errors import Refused, Stopped
from streamcp.engine.sections import Duration, Kafka, seconds
from streamcp.kafka.plaintext import refuse_exposed_passwords
from streamcp.kafka.transport import Transport

_SECRET = re.compile(r"password|secret|token|jaas|pem|key", re.IGNORECASE)
# Each client's names for the options that exactly-once rests on, with dots for underscores.
_GUARDED = {
    "acks",
    "auto.commit.enable",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "max.request.size",
    "message.max.bytes",
    "partition.assignment.strategy",
    "request.required.acks",
    "transaction.timeout.ms",
    "transactional.id",
}
_INSTEAD = {
    "group.id": "kafka.group",
    "transaction.timeout.ms": "kafka.transaction_timeout",
    "transactional.id": "kafka.worker",
}


def open_transport(kafka: Kafka) -> Transport:
    for name in ("ca_file", "certificate_file", "key_file"):
        if (path := getattr(kafka, name)) and not Path(path).is_file():
            raise Refused(f"setting kafka.{name}: there is no file {path}")
    if kafka.ca_file:
        try:
            ssl.create_default_context(cafile=kafka.ca_file)
        except ssl.SSLError:
            raise Refused(f"setting kafka.ca_file: {kafka.ca_file} holds no PEM certificate") from None
    for name, _ in passed_options(kafka.options):
        # librdkafka also takes a topic's options with a prefix.
        if (dotted := name.replace("_", ".").removeprefix("topic.")) in _GUARDED:
            instead = f"; use {_INSTEAD[dotted]}" if dotted in _INSTEAD else ""
            raise Refused(
                f"setting kafka.options: {name} cannot be set, as exactly-once rests on it{instead}"
            )
    options = {name.replace("_", "."): value for name, value in passed_options(kafka.options)}
    refuse_exposed_passwords(kafka, security_protocol(kafka), options)
    if kafka.client == "kafka-python":
        from streamcp.kafka.python_client import PythonTransport

        return PythonTransport(kafka)
    try:
        from streamcp.kafka.confluent_client import ConfluentTransport
    except ModuleNotFoundError as error:
        raise Refused(f'kafka.client = "confluent" needs the confluent extra: {error}') from None
    return ConfluentTransport(kafka)


def milliseconds(duration: Duration) -> int:
    return round(1000 * seconds(duration))


def security_protocol(kafka: Kafka) -> str:
    encrypted = kafka.tls or kafka.ca_file or kafka.certificate_file
    return ("SASL_" if kafka.sasl else "") + ("SSL" if encrypted else "PLAINTEXT")


def passed_options(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `linger.ms` as nested tables."""
    for name, value in options.items():
        if isinstance(value, dict):
            yield from passed_options(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def without_secrets(kafka: Kafka, error: object) -> str:
    text = str(error)
    passwords = [("password", kafka.password), ("password", kafka.registry_password)]
    for name, value in [*passwords, *passed_options(kafka.options)]:
        if isinstance(value, str) and value and _SECRET.search(name):
            text = text.replace(value, "***")
    return text


def unusable_settings(kafka: Kafka, cause: object) -> Refused:
    return Refused(
        f"settings kafka: the client cannot start ({without_secrets(kafka, cause)}). "
        "Check kafka.options and the settings for TLS and SASL"
    )


def unreachable(kafka: Kafka, cause: object) -> Stopped:
    return Stopped(
        f"cannot reach Kafka at {kafka.bootstrap} ({without_secrets(kafka, cause)}). Check that the broker "
        "is up, and that kafka.bootstrap, kafka.tls, kafka.ca_file and kafka.sasl suit its listener"
    )


def bad_credentials(kafka: Kafka, cause: object) -> Stopped:
    return Stopped(
        f"Kafka at {kafka.bootstrap} refused the login ({without_secrets(kafka, cause)}). "
        "Check kafka.sasl, kafka.username and kafka.password"
    )


def forbidden(kafka: Kafka, cause: object) -> Stopped:
    return Stopped(
        f"Kafka refused a request ({without_secrets(kafka, cause)}). Check this user's permissions and the "
        "topics' settings against docs/kafka.md"
    )
