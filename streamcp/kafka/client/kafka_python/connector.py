"""Our settings in kafka-python's terms, and its errors in ours."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors

from streamcp.errors import Refused
from streamcp.kafka.client import connection
from streamcp.kafka.client.connection import milliseconds
from streamcp.kafka.client.transport import OutOfRange, Unavailable
from streamcp.settings.sections import Kafka
from streamcp.text import nearest

_CLIENTS = (KafkaAdminClient, KafkaConsumer, KafkaProducer)
_REFUSED_LOGIN = (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError)
_TIMEOUTS = (errors.KafkaTimeoutError, errors.RequestTimedOutError)
_NOT_ACCEPTED = (
    errors.InvalidConfigurationError,
    errors.InvalidPartitionsError,
    errors.InvalidRecordError,
    errors.InvalidRequiredAcksError,
    errors.InvalidTimestampError,
    errors.RecordListTooLargeError,
    errors.UnsupportedCompressionTypeError,
    errors.UnsupportedForMessageFormatError,
    errors.UnsupportedVersionError,
    errors.InvalidReplicationFactorError,
    errors.InvalidSessionTimeoutError,
    errors.InvalidTransactionTimeoutError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidTopicError,
    errors.MessageSizeTooLargeError,
    errors.PolicyViolationError,
)


class _Causes(logging.Handler):
    """The client reports any failure to connect as a timeout, and only logs the cause."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last: Exception | None = None

    def emit(self, record: logging.LogRecord) -> None:
        if isinstance(self.last, _REFUSED_LOGIN):
            return  # the broker then hangs up, which says less
        for argument in record.args or ():
            if isinstance(argument, Exception) and not isinstance(argument, _TIMEOUTS):
                self.last = argument


def _bootstrapped(client: Any, config: dict[str, Any]) -> Any:
    """Tries for a doubling time, because the client would go on sending a refused password to the end."""
    causes, log = _Causes(), logging.getLogger("kafka.net.manager")
    span, deadline = 1.0, time.monotonic() + config["bootstrap_timeout_ms"] / 1000
    log.addHandler(causes)
    try:
        while (left := deadline - time.monotonic()) > 0 and not isinstance(causes.last, _REFUSED_LOGIN):
            with contextlib.suppress(errors.KafkaTimeoutError):
                return client(**config | {"bootstrap_timeout_ms": 1000 * min(span, left)})
            span *= 2
    finally:
        log.removeHandler(causes)
    raise causes.last or errors.KafkaTimeoutError("no answer")


class Connector:
    def __init__(self, kafka: Kafka) -> None:
        self.kafka = kafka
        self._options = {
            name.replace(".", "_"): value for name, value in connection.passed_options(kafka.options)
        }
        known = {name: value for client in _CLIENTS for name, value in client.DEFAULT_CONFIG.items()}
        for name in sorted(self._options.keys() - known):
            raise Refused(f"setting kafka.options: kafka-python has no option {name}{nearest(name, known)}")
        for name, value in self._options.items():
            # The client would fail only when it came to use the value, perhaps on a thread of its own.
            if isinstance(known[name], int | float) and not isinstance(value, int | float):
                raise Refused(f"setting kafka.options: {name} takes a number, true or false, without quotes")

    def connect(self, client: Any, preferred: dict[str, Any], **required: Any) -> Any:
        kafka = self.kafka
        config = {
            "bootstrap_servers": [address.strip() for address in kafka.bootstrap.split(",")],
            "bootstrap_timeout_ms": milliseconds(kafka.connect_timeout),
            "reconnect_backoff_max_ms": 1000,
            "request_timeout_ms": connection.silence_ms(kafka),
            "socket_connection_setup_timeout_ms": connection.silence_ms(kafka),
            "socket_connection_setup_timeout_max_ms": connection.silence_ms(kafka),
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "security_protocol": connection.security_protocol(kafka),
            "ssl_cafile": kafka.ca_file,
            "ssl_certfile": kafka.certificate_file,
            "ssl_keyfile": kafka.key_file,
            "sasl_mechanism": kafka.sasl,
            "sasl_plain_username": kafka.username,
            "sasl_plain_password": kafka.password,
        }
        config |= preferred | self._options | required
        config = {name: value for name, value in config.items() if name in client.DEFAULT_CONFIG}
        with self.translated():
            try:
                return _bootstrapped(client, config)
            except (AssertionError, TypeError, ValueError) as error:
                raise connection.unusable_settings(kafka, error) from None

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaConfigurationError as error:
            raise connection.unusable_settings(self.kafka, error) from None
        except _REFUSED_LOGIN as error:
            raise connection.bad_credentials(self.kafka, error) from None
        except _NOT_ACCEPTED as error:
            raise connection.not_accepted(self.kafka, error) from None
        except errors.AuthorizationError as error:
            raise connection.forbidden(self.kafka, error) from None
        except errors.OffsetOutOfRangeError as error:
            raise OutOfRange(str(error)) from None
        except (errors.KafkaError, OSError) as error:
            raise Unavailable(connection.without_secrets(self.kafka, error) or "timed out") from None
