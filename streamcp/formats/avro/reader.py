"""From Avro's bytes to JSON's."""

import json
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.errors import Stopped, Unusable
from streamcp.formats.avro.binary import AvroBytes
from streamcp.formats.avro.logical_types import decimal, logical_of
from streamcp.formats.avro.names import Paths, inside, names_to_read
from streamcp.records.envelopes import is_change_event
from streamcp.settings import Settings
from streamcp.text import folded

_encode = msgspec.json.Encoder(decimal_format="number").encode
_LOGICAL = "logicalType"
_ROOT = -1  # the depth of a message's own value: an envelope does not count as nesting


def _with_logical(node: dict[str, Any]) -> dict[str, Any]:
    """Puts our reading in place of the type's name, as fastavro refuses a schema with an invalid decimal."""
    return node | {_LOGICAL: logical_of(node)} if "type" in node else node


def _kind(schema: Any) -> Any:
    return schema["type"] if type(schema) is dict else schema


class Avro:
    """One writer's schema, given after those that it refers to."""

    def __init__(self, texts: Sequence[str], settings: Settings) -> None:
        try:
            import fastavro
        except ImportError:
            raise Stopped('reading Avro needs the avro extra: pip install "streamcp[avro]"') from None
        self._limits = settings.limits
        self._times = tuple(folded(name) for name in (settings.fields.time, settings.labels.time) if name)
        self._named: dict[str, Any] = {}
        try:
            for text in texts:
                # Inside a record, since fastavro takes a whole schema on trust if it says that it is parsed.
                field = {"name": "value", "type": json.loads(text, object_hook=_with_logical)}
                holder = {"type": "record", "name": "_Message", "fields": [field]}
                fastavro.parse_schema(holder, self._named, _ignore_default_error=True)
                self._schema = self._named.pop("_Message")["fields"][0]["type"]
        except Exception as error:  # fastavro's errors have no common base
            raise Unusable("invalid_avro", f"its schema cannot be read: {error!s:.200}") from None
        used = {folded(part) for name in settings.field_names for part in name.split(".")}
        records = {name: schema["fields"] for name, schema in self._named.items() if "fields" in schema}
        self._fields = {
            name: dict(zip(names_to_read(fields, used), (field["type"] for field in fields), strict=True))
            for name, fields in records.items()
        }

    def to_json(self, data: bytes) -> bytes:
        try:
            source = AvroBytes(data, self._limits)
            value = self._read(source, self._schema, _ROOT, self._times)
            source.require_end()
            return _encode(value)  # which spells dates, timestamps, UUIDs and decimals
        except Unusable:
            raise
        except Exception as error:
            raise Unusable("invalid_avro", f"not Avro of the schema it names: {error!s:.200}") from None

    def _read(self, source: AvroBytes, schema: Any, depth: int, times: Paths) -> Any:
        kind = _kind(schema)
        if type(kind) is list:
            return self._read(source, kind[source.index(len(kind))], depth, times)
        if kind in ("double", "float"):
            number = source.real(kind)
            return str(number) if math.isinf(number) else number  # null would pass for a missing value
        if kind in ("int", "long", "string", "bytes", "fixed"):
            return _scalar(source, kind, schema, "" in times)
        if kind == "null":
            return None
        if kind == "boolean":
            return source.take(1) != b"\0"
        if kind == "enum":
            return schema["symbols"][source.index(len(schema["symbols"]))]
        if kind in ("record", "error", "array", "map"):
            return self._nested(source, kind, schema, depth, times)
        return self._read(source, self._named[kind], depth, times)

    def _nested(self, source: AvroBytes, kind: str, schema: Any, depth: int, times: Paths) -> Any:
        if depth > self._limits.nesting:
            raise Unusable("too_deep", f"nested deeper than limits.nesting ({self._limits.nesting})")
        if kind == "array":
            return [
                self._read(source, schema["items"], depth + 1, times and inside(times, str(number)))
                for number, _ in enumerate(source.items())
            ]
        if kind == "map":
            return {
                key: self._read(source, schema["values"], depth + 1, times and inside(times, key))
                for key in (source.text() for _ in source.items())
            }
        fields = self._fields[schema["name"]]
        source.spend(len(fields))
        if len(fields) == 2 and (_kind(fields.get("scale")), _kind(fields.get("value"))) == ("int", "bytes"):
            # Debezium's form for a NUMERIC column with no declared scale.
            parts: dict[str, Any] = {
                name: source.long() if name == "scale" else source.take(source.long()) for name in fields
            }
            return decimal(parts["scale"]).read(parts["value"])
        if times and depth == _ROOT and is_change_event(fields):
            times = tuple(f"after.{path}" for path in times)
        return {
            name: self._read(source, field, depth + 1, times and inside(times, name))
            for name, field in fields.items()
        }


def _scalar(source: AvroBytes, kind: str, schema: Any, is_time: bool) -> Any:
    value: int | str | bytes
    if kind == "string":
        value = source.text()
    elif kind in ("int", "long"):
        value = source.long()
    else:
        value = source.take(schema["size"] if kind == "fixed" else source.long())
    logical = schema[_LOGICAL] if type(schema) is dict else None
    if logical and (is_time or not logical.only_as_time):
        return logical.read(value)
    return value.decode(errors="backslashreplace") if type(value) is bytes else value
