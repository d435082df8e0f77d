"""What both clients make of the `[kafka]` settings, and what they say when a connection fails."""

import re
from collections.abc import Iterator
from typing import Any

from streamcp.errors import Refused, Stopped
from streamcp.settings.sections import Duration, Kafka, seconds

_SECRET = re.compile(r"password|secret|token|jaas|pem|key", re.IGNORECASE)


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


def silence_ms(kafka: Kafka) -> int:
    """How long a broker may leave a request unanswered before a client asks another.

    The clients' own 30 to 60 s would keep a worker with a frozen broker long after the cluster has replaced it.
    """
    return max(2_000, min(10_000, milliseconds(kafka.session_timeout)))  # a quiet fetch takes a second


def rejoin_ms(kafka: Kafka) -> int:
    """How long a rebalance waits for a member, which is also how long a member waits for a frozen coordinator."""
    return milliseconds(kafka.session_timeout) + silence_ms(kafka)  # a thread of its own answers at once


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


def not_accepted(kafka: Kafka, cause: object) -> Stopped:
    return Stopped(
        f"Kafka does not accept a request, and trying again cannot help ({without_secrets(kafka, cause)}). Check the "
        "brokers' version and policies, the topics' settings and kafka.options against docs/kafka.md"
    )


def forbidden(kafka: Kafka, cause: object) -> Stopped:
    return Stopped(
        f"Kafka refused a request ({without_secrets(kafka, cause)}). Check this user's permissions and the "
        "topics' settings against docs/kafka.md"
    )
