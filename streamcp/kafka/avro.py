"""From Avro's bytes to JSON's."""

import io
import json
import math
from collections.abc import Sequence
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from streamcp.engine.errors import Stopped, Unusable
from streamcp.engine.sections import Limits
from streamcp.kafka.avro_bounds import LONGEST_DECIMAL, Bounds

_encode = msgspec.json.Encoder(decimal_format="number").encode


class Avro:
    """One writer's schema, given after those that it refers to."""

    def __init__(self, texts: Sequence[str], limits: Limits) -> None:
        try:
            import fastavro
        except ImportError:
            raise Stopped('reading Avro needs the avro extra: pip install "streamcp[avro]"') from None
        self._read, self._limits = fastavro.schemaless_reader, limits
        self._named: dict[str, Any] = {}
        try:
            for text in texts:
                # Only a record carries named types along, and a schema may be a union or a bare name.
                fields = [{"name": "value", "type": json.loads(text)}]
                holder = {"type": "record", "name": "_Message", "fields": fields}
                self._schema = fastavro.parse_schema(holder, self._named, _ignore_default_error=True)
        except Exception as error:  # fastavro's errors have no common base
            raise Unusable("invalid_avro", f"its schema cannot be read: {error!s:.200}") from None

    def to_json(self, data: bytes) -> bytes:
        try:
            Bounds(data, self._named, self._limits).check(self._schema)
            record: Any = self._read(io.BytesIO(data), self._schema, None)
            return _encode(_plain(record["value"]))
        except Unusable:
            raise
        except Exception as error:
            raise Unusable("invalid_avro", f"not Avro of the schema it names: {error!s:.200}") from None


def _plain(value: Any) -> Any:
    """Dates, timestamps, UUIDs and decimals are left to the encoder."""
    kind = type(value)
    if kind is dict:
        if value.keys() == {"scale", "value"} and type(value["value"]) is bytes:
            return _variable_scale_decimal(value["value"], value["scale"])
        return {name: _plain(item) for name, item in value.items()}
    if kind is list:
        return [_plain(item) for item in value]
    if kind is float and math.isinf(value):
        return str(value)  # the encoder's null would pass for a missing value
    if kind is bytes:
        return value.decode(errors="backslashreplace")
    if kind is time:
        return 3600 * value.hour + 60 * value.minute + value.second + value.microsecond / 1e6
    return value.total_seconds() if kind is timedelta else value


def _variable_scale_decimal(digits: bytes, scale: int) -> Decimal:
    """Debezium's form for a NUMERIC column with no declared scale."""
    if len(digits) > LONGEST_DECIMAL:
        raise ValueError(f"a decimal of {len(digits):,} bytes")
    return Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}")
