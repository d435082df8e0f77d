"""The Schema Registry's HTTP interface.

confluent-kafka's client for it would make everyone who reads Avro install confluent-kafka[schemaregistry], even
beside kafka-python.
"""

import base64
import ssl
import urllib.parse

import msgspec
from msgspec import Struct

from streamcp import web
from streamcp.errors import Refused, Stopped, Unusable
from streamcp.kafka.client.connection import without_secrets
from streamcp.kafka.client.plaintext import is_loopback
from streamcp.kafka.client.transport import Unavailable
from streamcp.settings.sections import Kafka, seconds

LONGEST_ANSWER = 16 * 2**20
MOST_REFERENCES = 200
_COMPILED = "format=serialized"
# The registry's own codes. A bare 404 may come from a wrong URL or a proxy, and proves nothing.
_NO_SCHEMA, _NO_VERSION = (40403,), (40401, 40402)


class Reference(Struct, frozen=True):
    subject: str
    version: int
    name: str = ""


class Registered(Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[Reference] | None = None


class _Failure(Struct):
    error_code: int


class Registry:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka, self.url = kafka, _checked(kafka.registry or "")
        self._trust = ssl.create_default_context()
        if kafka.ca_file:
            self._trust.load_verify_locations(kafka.ca_file)
        if kafka.registry_certificate_file:
            try:
                self._trust.load_cert_chain(
                    kafka.registry_certificate_file, kafka.registry_key_file, password=""
                )
            except OSError:
                raise Refused(
                    "setting kafka.registry_certificate_file: expected a PEM certificate, with its unencrypted key "
                    "there or in kafka.registry_key_file"
                ) from None
        # The environment's proxy would take a login that is meant for this machine elsewhere, unencrypted.
        self._direct = is_loopback(urllib.parse.urlsplit(self.url).hostname or "")
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if kafka.registry_username:
            login = f"{kafka.registry_username}:{kafka.registry_password or ''}"
            self._headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()

    def fetch(self, id: int | str) -> tuple[str, list[tuple[str, str]]]:
        """The type of the schema with this id or GUID. And each one's name and text, after those that it refers to."""
        found = self._get(path := f"schemas/{'ids' if isinstance(id, int) else 'guids'}/{id}", _NO_SCHEMA)
        if (kind := found.schema_type or "AVRO") == "PROTOBUF":  # compiled, so that we need no compiler
            return kind, self._texts("", self._get(f"{path}?{_COMPILED}", _NO_SCHEMA), set(), f"&{_COMPILED}")
        return kind, self._texts("", found, set(), "") if kind == "AVRO" else []

    def _texts(self, name: str, found: Registered, seen: set[Reference], form: str) -> list[tuple[str, str]]:
        texts: list[tuple[str, str]] = []
        for reference in found.references or ():
            if reference not in seen:
                seen.add(reference)
                if len(seen) > MOST_REFERENCES:
                    reason = "invalid_protobuf" if form else "invalid_avro"
                    raise Unusable(reason, f"its schema refers to over {MOST_REFERENCES} others")
                subject = urllib.parse.quote(reference.subject, safe="")
                path = f"subjects/{subject}/versions/{reference.version}?deleted=true{form}"
                texts += self._texts(reference.name, self._get(path, _NO_VERSION), seen, form)
        return [*texts, (name, found.schema)]

    def _get(self, path: str, unknown: tuple[int, ...]) -> Registered:
        status, body = self._request(path)
        if status in (401, 403):
            raise Stopped(
                f"the Schema Registry at {self.url} refused access (HTTP {status}). "
                "Check kafka.registry_username, kafka.registry_password and that user's permissions"
            )
        try:
            if status == 200:
                return msgspec.json.decode(body, type=Registered)
            if status == 404 and msgspec.json.decode(body, type=_Failure).error_code in unknown:
                raise Unusable("unknown_schema", f"the Schema Registry has no {path.partition('?')[0]}")
        except (ValueError, RecursionError):
            pass
        raise Unavailable(f"HTTP {status}, and no schema")

    def _request(self, path: str) -> tuple[int, bytes]:
        url, timeout = f"{self.url}/{path}", seconds(self._kafka.connect_timeout)
        try:
            return web.request(
                url, self._headers, timeout, most_bytes=LONGEST_ANSWER, trust=self._trust, direct=self._direct
            )[:2]
        except web.NoAnswer as error:
            raise Unavailable(without_secrets(self._kafka, error)[:200]) from None


def _checked(url: str) -> str:
    if "@" in url:
        raise Refused(
            "setting kafka.registry: put the login in kafka.registry_username and kafka.registry_password"
        )
    try:
        parts = urllib.parse.urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    except ValueError:
        pass
    raise Refused('setting kafka.registry: expected one URL, such as "https://registry.internal:8081"')
