"""The client that the settings ask for, once they are found safe to use."""

import ssl
from pathlib import Path

from streamcp.errors import Refused
from streamcp.kafka.client.connection import passed_options, security_protocol
from streamcp.kafka.client.plaintext import refuse_exposed_passwords
from streamcp.kafka.client.transport import Transport
from streamcp.settings.sections import Kafka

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
    for name in ("ca_file", "certificate_file", "key_file", "registry_certificate_file", "registry_key_file"):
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
        from streamcp.kafka.client.kafka_python import PythonTransport

        return PythonTransport(kafka)
    try:
        from streamcp.kafka.client.confluent import ConfluentTransport
    except ModuleNotFoundError as error:
        raise Refused(f'kafka.client = "confluent" needs the confluent extra: {error}') from None
    return ConfluentTransport(kafka)
