"""Taking a row out of what Kafka Connect and Debezium wrap it in, and putting its message's key in."""

import re
import uuid
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from streamcp.errors import Unusable
from streamcp.records.nesting import connect_decimal, is_avro_named, unwrapped
from streamcp.records.record import loads
from streamcp.records.times import read_time
from streamcp.text import as_text, folded, shown

RECORD_KEY = "$key"
MARKS = frozenset({"payload", "after", "__deleted", "__op"})
"""A record with none of these fields has no envelope."""
_DECIMAL = "org.apache.kafka.connect.data.Decimal"
# Each type of time, with its unit and how many of the record's own make one.
_TIMES = {
    "org.apache.kafka.connect.data.Date": ("days", 1),
    "org.apache.kafka.connect.data.Timestamp": ("milliseconds", 1),
    "io.debezium.time.Date": ("days", 1),
    "io.debezium.time.Timestamp": ("milliseconds", 1),
    "io.debezium.time.MicroTimestamp": ("milliseconds", 1e3),
    "io.debezium.time.NanoTimestamp": ("milliseconds", 1e6),
}
_KEY_BYTES = {"int": 4, "long": 8, "uuid": 16}
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
KEY_FORMATS = 'if it is binary, set fields.key_format to "int", "long" or "uuid"'


def is_change_event(names: Collection[str]) -> bool:
    """Such a record's row is its `after`, so the settings' names count from there."""
    return "op" in names and "after" in names and ("before" in names or "source" in names)


def row_in(value: dict[str, Any], times: Collection[str]) -> dict[str, Any]:
    """`times` has the folded names of the fields that are read as times.

    >>> row_in({"schema": {}, "payload": {"before": None, "after": {"fare": 7}, "op": "c"}}, ())
    {'fare': 7}
    """
    row: Any = value
    schema = None
    if "payload" in value and "schema" in value and len(value) - (RECORD_KEY in value) == 2:
        row, schema = _object_in(value["payload"]), value["schema"]
        if type(row) is not dict:
            raise Unusable("not_an_object", "the payload of this Kafka Connect envelope is not an object")
    if is_change_event(row):
        after = _object_in(row["after"])
        if after is None:
            # An update without its new row may have held a label, so only a delete is harmless.
            reason = "no_row" if unwrapped(row["op"]) in ("d", "t") else "not_an_object"
            raise Unusable(reason, f"a Debezium event with op {shown(row['op'])} holds no new row")
        if type(after) is dict:
            row, schema = after, _fields_of(schema).get("after")
    if as_text(unwrapped(row.get("__deleted"))) == "true" or as_text(unwrapped(row.get("__op"))) == "d":
        raise Unusable("no_row", "a flattened Debezium delete holds no new row")
    if schema:
        row = _typed(row, schema, "", times)
    if row is not value and RECORD_KEY in value:
        row = row | {RECORD_KEY: value[RECORD_KEY]}
    found: dict[str, Any] = row
    return found


def key_value(key: bytes | None, format: str) -> Any:
    """A message's key as a field's value. In text, a JSON object or string counts as that."""
    if key is None:
        return None
    if format != "text":
        if len(key) == _KEY_BYTES[format]:
            return str(uuid.UUID(bytes=key)) if format == "uuid" else int.from_bytes(key, signed=True)
        with suppress(ValueError):
            if format == "uuid":  # Kafka's own serialiser writes it as text
                return str(uuid.UUID(key.decode()))
        expected = f'fields.key_format = "{format}" takes {_KEY_BYTES[format]}'
        raise Unusable("invalid_key", f"the record's key has {len(key):,} bytes, and {expected}")
    text = key.decode(errors="replace")
    if text.encode() != key or _CONTROL.search(text):
        raise Unusable("invalid_key", f"the record's key is not text; {KEY_FORMATS}")
    with suppress(ValueError, RecursionError):
        if text[:1] in ("{", '"'):
            parsed = loads(text)
            enveloped = type(parsed) is dict and parsed.keys() == {"schema", "payload"}
            return _typed(parsed["payload"], parsed["schema"], "", ()) if enveloped else parsed
    return text


def _object_in(value: Any) -> Any:
    """MongoDB's connector writes a row as JSON text, and Avro's JSON puts it under its type's name."""
    if type(value) is dict and len(value) == 1 and is_avro_named(branch := next(iter(value))):
        return value[branch] if type(value[branch]) is dict else value
    with suppress(ValueError, RecursionError):
        if type(text := unwrapped(value)) is str and text.lstrip().startswith("{"):
            return loads(text)
    return value


def _fields_of(schema: Any) -> dict[str, Any]:
    fields = schema.get("fields") if type(schema) is dict else None
    return {str(f.get("field")): f for f in fields if type(f) is dict} if type(fields) is list else {}


def _typed(value: Any, schema: Any, path: str, times: Collection[str]) -> Any:
    """What Connect's schema says that the value is. One that does not fit it is left for the reader to judge."""
    with suppress(AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError):
        if type(value) is dict:
            fields, prefix = _fields_of(schema), f"{path}." * bool(path)
            return {
                name: _typed(item, fields.get(name) or schema.get("values"), prefix + name, times)
                for name, item in value.items()
            }
        if type(value) is list:
            return [_typed(item, schema["items"], f"{path}.{at}", times) for at, item in enumerate(value)]
        if (kind := schema.get("name")) == _DECIMAL and type(value) is str:
            return connect_decimal(value, int(schema["parameters"]["scale"]))
        if kind in _TIMES and type(value) is int and folded(path) in times:
            unit, parts = _TIMES[kind]
            return read_time(value / parts, unit).isoformat()
    return value
