"""Keeping passwords off connections that others can read."""

import ipaddress
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any

from streamcp.errors import Refused
from streamcp.settings.sections import Alerts, Kafka

# Both clients' names for options, with dots for underscores. A proxy carries the login just as a broker does.
_ADDRESSES = ("bootstrap.servers", "metadata.broker.list", "proxy.url", "socks5.proxy")
_MECHANISMS = ("sasl.mechanism", "sasl.mechanisms")
_SECRET = re.compile(r"sasl\..*(password|secret|assertion)")
_TOKEN_ENDPOINT = "sasl.oauthbearer.token.endpoint.url"


def refuse_exposed_passwords(kafka: Kafka, protocol: str, options: dict[str, Any]) -> None:
    """`protocol` is the one that the settings give, which `options` may override."""
    if kafka.allow_plaintext_password:
        return
    for setting, host, way_out in _unencrypted_logins(kafka, protocol, options):
        if not is_loopback(host):
            raise Refused(
                f"setting {setting}: the password would go to {host} without TLS. {way_out}, "
                "or set kafka.allow_plaintext_password = true if that network is safe"
            )


def refuse_exposed_authorization(alerts: Alerts) -> None:
    for name in () if alerts.allow_plaintext_authorization else ("webhook", "alertmanager"):
        host = _http_host(getattr(alerts, name))
        if getattr(alerts, f"{name}_authorization") and host and not is_loopback(host):
            raise Refused(
                f"setting alerts.{name}_authorization: it would be sent without TLS. Give alerts.{name} an https "
                "address, or set alerts.allow_plaintext_authorization = true if that network is safe"
            )


def is_loopback(host: str) -> bool:
    """By its spelling alone, since what a name resolves to can change before the client connects.

    >>> [is_loopback(host) for host in ("localhost", "127.0.0.2", "::1", "localhost.example")]
    [True, True, True, False]
    """
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _unencrypted_logins(
    kafka: Kafka, protocol: str, options: dict[str, Any]
) -> Iterator[tuple[str, str, str]]:
    """The setting that holds each password, the host that gets it, and how to encrypt it."""
    protocol = str(options.get("security.protocol", protocol)).upper()
    in_options = any(value and _SECRET.match(name) for name, value in options.items())
    logs_in = kafka.sasl or protocol.startswith("SASL") or any(map(options.get, _MECHANISMS))
    if logs_in and (kafka.password or in_options) and not protocol.endswith("SSL"):
        overridden = "security.protocol" in options
        way_out = "Choose SASL_SSL in kafka.options" if overridden else "Set kafka.tls = true"
        for addresses in (kafka.bootstrap, *map(options.get, _ADDRESSES)):
            for host in _hosts(addresses):
                yield "kafka.options" if in_options else "kafka.password", host, way_out
    if in_options and (issuer := _http_host(options.get(_TOKEN_ENDPOINT))):
        yield "kafka.options", issuer, f"Give {_TOKEN_ENDPOINT} an https URL"
    if issuer := _http_host(kafka.token_url):
        yield "kafka.password", issuer, "Give kafka.token_url an https URL"
    if kafka.registry_username and kafka.registry_password and (registry := _http_host(kafka.registry)):
        yield "kafka.registry_password", registry, "Give kafka.registry an https URL"


def _hosts(addresses: Any) -> Iterator[str]:
    text = ",".join(map(str, addresses)) if isinstance(addresses, list | tuple) else str(addresses or "")
    for address in text.replace(",", " ").split():
        address = address.rpartition("://")[2].rpartition("@")[2]
        if address.startswith("["):
            yield address[1:].partition("]")[0]
        else:
            yield address.partition(":")[0] if address.count(":") == 1 else address


def _http_host(url: Any) -> str | None:
    try:
        parts = urllib.parse.urlsplit(str(url))
    except ValueError:
        return None  # nothing can be sent to it
    return parts.hostname if parts.scheme == "http" else None
