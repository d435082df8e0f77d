"""Our settings in librdkafka's terms, and its errors in ours."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException

from streamcp.kafka.client import connection
from streamcp.kafka.client.transport import OutOfRange, Unavailable
from streamcp.settings.sections import Kafka

_FORBIDDEN = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_NOT_ACCEPTED = {
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REQUIRED_ACKS,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT,
    KafkaError.UNSUPPORTED_VERSION,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.POLICY_VIOLATION,
}
# A connection that drops during a login has the same error code as a refusal. Of a token server's answer,
# the error holds only the body, whose codes are those of RFC 6749.
_REFUSED_LOGIN = re.compile(
    r"SASL authentication error|Unsupported SASL mechanism|"
    r"OAUTHBEARER token(?s:.*)(invalid_(client|grant|request|scope)|unauthorized_client|access_denied)"
)

_log = logging.getLogger("librdkafka")  # without a logger, it writes to stderr
_log.addHandler(logging.NullHandler())


class Connector:
    """Serves one client. librdkafka retries a failed connection for ever, and tells only a callback why."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._refusal: str | None = None
        self._trouble: str | None = None

    def connect(self, client: Any, preferred: dict[str, Any], required: dict[str, Any]) -> Any:
        kafka = self._kafka
        config = {
            "bootstrap.servers": kafka.bootstrap,
            "reconnect.backoff.max.ms": 1000,
            "socket.connection.setup.timeout.ms": connection.silence_ms(kafka),
            "allow.auto.create.topics": False,
            "enable.metrics.push": False,
            "socket.nagle.disable": True,
            "security.protocol": connection.security_protocol(kafka),
            "ssl.ca.location": kafka.ca_file,
            "ssl.certificate.location": kafka.certificate_file,
            "ssl.key.location": kafka.key_file or kafka.certificate_file,
            "sasl.mechanism": kafka.sasl,
        }
        if kafka.token_url:
            oauth = {"method": "oidc", "token.endpoint.url": kafka.token_url, "scope": kafka.token_scope}
            oauth |= {"client.id": kafka.username, "client.secret": kafka.password}
            config |= {f"sasl.oauthbearer.{name}": value for name, value in oauth.items()}
        else:
            config |= {"sasl.username": kafka.username, "sasl.password": kafka.password}
        if (
            client is Consumer
        ):  # a producer's follows from its transactions', and an admin's requests have their own
            config["socket.timeout.ms"] = connection.silence_ms(kafka)
        config |= preferred | dict(connection.passed_options(kafka.options)) | required
        config |= {"error_cb": self._on_error, "logger": _log}
        try:
            return client({name: value for name, value in config.items() if value is not None})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else error
            raise connection.unusable_settings(kafka, cause) from None

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTHENTICATION and _REFUSED_LOGIN.search(error.str()):
            self._refusal = error.str()
        elif error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error.str()

    def require_login(self) -> None:
        if self._refusal:
            raise connection.bad_credentials(self._kafka, self._refusal)

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.translate(error.args[0]) from None
        except SystemError as error:
            # The client raises a fatal error, such as being fenced, and then still calls the next callback.
            if not isinstance(error.__cause__, KafkaException):
                raise
            raise self.translate(error.__cause__.args[0]) from None
        self.require_login()

    def translate(self, error: KafkaError) -> Exception:
        self.require_login()
        code, text = error.code(), error.str()
        if code in _NOT_ACCEPTED:
            return connection.not_accepted(self._kafka, f"{error.name()}: {text}")
        if code in _FORBIDDEN:
            return connection.forbidden(self._kafka, text)
        if code in (KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._AUTO_OFFSET_RESET):
            return OutOfRange(text)
        if self._trouble and code in (KafkaError._TIMED_OUT, KafkaError._TRANSPORT):
            text, self._trouble = f"{text}; {self._trouble}", None
        return Unavailable(connection.without_secrets(self._kafka, text))
