"""What Avro's logical types, and Connect's and Debezium's, become."""

import hashlib
import math
import struct
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from streamcp.records.values import LARGEST

LONGEST_DECIMAL = 512  # bytes; turning them into digits takes quadratic time
LONGEST_QUOTE = 64  # bytes or characters; well within what the engine takes as a name
MILLIS, MICROS, NANOS = 10**3, 10**6, 10**9
_DAY, _DAYS_IN_MONTH = 86_400, 30
_EPOCH, _LOCAL_EPOCH = datetime(1970, 1, 1, tzinfo=UTC), datetime(1970, 1, 1)


class Logical(NamedTuple):
    name: str
    convert: Callable[[Any], Any]
    only_as_time: bool = False
    """Whether it stays a number in a field that the settings do not name as a time."""

    def read(self, value: Any) -> Any:
        try:
            return self.convert(value)
        except (ValueError, ArithmeticError):
            # Text that spells no number, time or missing value, so it costs the record only where one is needed.
            return f"invalid {self.name}: {_quoted(value)}"


def _quoted(value: Any) -> str:
    """Short, and different for different values, which may be ids."""
    text = value.hex() if type(value) is bytes else str(value)
    if len(text) <= LONGEST_QUOTE:
        return text
    return f"a long value with the hash {hashlib.blake2b(text.encode(), digest_size=16).hexdigest()}"


def _date(days: int) -> date:
    return _EPOCH.date() + timedelta(days)


def _timestamp(per_second: int, epoch: datetime = _EPOCH, only_as_time: bool = False) -> Logical:
    def convert(ticks: int) -> datetime:
        return epoch + timedelta(microseconds=ticks * MICROS // per_second)

    return Logical("timestamp", convert, only_as_time)


def _time_of_day(per_second: int, ticks: int) -> float:
    if not 0 <= ticks <= _DAY * per_second:  # SQL has 24:00:00
        raise ValueError
    return ticks // per_second + ticks % per_second / per_second


def _duration(data: bytes) -> float:
    months, days, milliseconds = struct.unpack("<III", data)
    return float(((months * _DAYS_IN_MONTH + days) * _DAY * MILLIS + milliseconds) / MILLIS)


def _decimal(scale: int, digits: bytes) -> Decimal:
    if not 0 < len(digits) <= LONGEST_DECIMAL:
        raise ValueError
    number = Decimal(f"{int.from_bytes(digits, signed=True)}e{-scale}")
    if abs(float(number)) >= LARGEST:  # and past a float's range, the record's JSON could not be read at all
        raise OverflowError
    return number


def decimal(scale: int) -> Logical:
    return Logical("decimal", partial(_decimal, scale))


# As UTF-8, the byte 0x31 of a decimal whose scale is unknown would pass for the number 1.
_OPAQUE = Logical("decimal", lambda data: "".join(f"\\x{byte:02x}" for byte in data))
_BY_LOGICAL_TYPE = {
    ("int", "date"): Logical("date", _date),
    ("int", "time-millis"): Logical("time", partial(_time_of_day, MILLIS)),
    ("long", "time-micros"): Logical("time", partial(_time_of_day, MICROS)),
    ("long", "timestamp-millis"): _timestamp(MILLIS),
    ("long", "timestamp-micros"): _timestamp(MICROS),
    ("long", "timestamp-nanos"): _timestamp(NANOS, only_as_time=True),
    ("long", "local-timestamp-millis"): _timestamp(MILLIS, _LOCAL_EPOCH),
    ("long", "local-timestamp-micros"): _timestamp(MICROS, _LOCAL_EPOCH),
    ("long", "local-timestamp-nanos"): _timestamp(NANOS, _LOCAL_EPOCH, only_as_time=True),
    ("string", "uuid"): Logical("uuid", uuid.UUID),
    ("fixed(16)", "uuid"): Logical("uuid", lambda data: uuid.UUID(bytes=data)),
    ("fixed(12)", "duration"): Logical("duration", _duration),
}
_BY_CONNECT_NAME = {
    "io.debezium.time.Date": Logical("date", _date, only_as_time=True),
    "io.debezium.time.Timestamp": _timestamp(MILLIS, only_as_time=True),
    "io.debezium.time.MicroTimestamp": _timestamp(MICROS, only_as_time=True),
    "io.debezium.time.NanoTimestamp": _timestamp(NANOS, only_as_time=True),
    "org.apache.kafka.connect.data.Date": Logical("date", _date, only_as_time=True),
    "org.apache.kafka.connect.data.Timestamp": _timestamp(MILLIS, only_as_time=True),
}


def logical_of(schema: dict[str, Any]) -> Logical | None:
    """None where there is no logical type, or an invalid one, which the specification says to ignore."""
    base, name = schema.get("type"), str(schema.get("logicalType"))
    if name == "decimal" and base in ("bytes", "fixed"):
        return decimal(schema.get("scale", 0)) if _is_valid_decimal(schema) else _OPAQUE
    known = _BY_LOGICAL_TYPE.get((f"fixed({schema.get('size')})" if base == "fixed" else str(base), name))
    if known is None and base in ("int", "long"):
        return _BY_CONNECT_NAME.get(str(schema.get("connect.name")))
    return known


def _is_valid_decimal(schema: dict[str, Any]) -> bool:
    precision, scale, size = schema.get("precision"), schema.get("scale", 0), schema.get("size")
    if type(precision) is not int or type(scale) is not int or precision < 1 or not 0 <= scale <= precision:
        return False
    return schema["type"] == "bytes" or (type(size) is int and precision <= math.log10(2) * (8 * size - 1))
