"""Taking a message out of the object that `kcat -J` prints for it."""

import msgspec

from streamcp.errors import Unusable
from streamcp.records.envelopes import RECORD_KEY, key_value
from streamcp.records.record import Record, parse_json
from streamcp.settings import Settings


class _Message(msgspec.Struct):
    topic: str
    partition: int
    offset: int
    payload: msgspec.Raw
    key: msgspec.Raw = msgspec.Raw(b"null")


_decode = msgspec.json.Decoder(_Message).decode


def record_of(raw: bytes, position: str, settings: Settings) -> Record | None:
    """The message in `raw`, or `raw` itself if it is not kcat's. None for a tombstone."""
    if b'"payload"' not in raw:
        return Record(position, None, raw)
    try:
        message = _decode(raw)
        payload, key = _content(message.payload), _content(message.key) if settings.uses_record_key else None
    except (ValueError, RecursionError):
        return Record(position, None, raw)
    if payload is None:
        return None
    position = f"{message.partition}:{message.offset}"
    if not settings.uses_record_key:
        return Record(position, None, payload, topic=message.topic)
    try:
        value = parse_json(payload, settings.limits.record_bytes)
        return Record(
            position, value | {RECORD_KEY: key_value(key, settings.fields.key_format)}, topic=message.topic
        )
    except Unusable as error:
        return Record(position, None, payload, problem=(error.reason, str(error)), topic=message.topic)


def _content(part: msgspec.Raw) -> bytes | None:
    """kcat prints a message's bytes as a string, and decoded Avro as an object."""
    raw = bytes(part)
    if not raw.startswith(b'"'):
        return None if raw == b"null" else raw
    return msgspec.json.decode(raw, type=str).encode()
