"""From an input message to a record of plain JSON, so that nothing after intake needs the registry."""

import contextlib
import uuid

import msgspec

from streamcp.errors import Unusable
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Headers, Message, Partition
from streamcp.kafka.intake.schemas import Schemas
from streamcp.records.envelopes import KEY_FORMATS, RECORD_KEY, key_value
from streamcp.records.record import Record, parse_json
from streamcp.settings import Settings

VALUE_SCHEMA, KEY_SCHEMA = "__value_schema_id", "__key_schema_id"


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self.schemas = Schemas(settings) if settings.kafka.registry else None
        self._uses_key = settings.uses_record_key
        self._key_format = settings.fields.key_format
        self._most_bytes = settings.limits.record_bytes

    def record_of(self, partition: Partition, message: Message, source: int) -> Record:
        """Raises `NotYet` while a schema is awaited. A record that cannot be decoded keeps its bytes."""
        record = wire.record_of(partition, message, source)
        raw = record.raw or b""
        if record.problem or len(raw) > self._most_bytes:  # the engine rejects both
            return record
        try:
            if message.headers or raw[:1] == b"\0":
                raw = self._unframed(raw, VALUE_SCHEMA, message)
            record.raw = self._with_key(raw, message) if self._uses_key else raw
        except Unusable as error:
            record.problem = (error.reason, str(error))
        return record

    def _with_key(self, raw: bytes, message: Message) -> bytes:
        value, key = parse_json(raw, self._most_bytes), message.key
        if RECORD_KEY in value:  # `feed` publishes it there, and keys its messages in its own way
            return raw
        if key is not None and self._key_format == "text":
            try:
                key = self._unframed(key, KEY_SCHEMA, message)
            except Unusable as error:
                raise Unusable(error.reason, f"the record's key: {error}; {KEY_FORMATS}") from None
            if key == b"null" != message.key:
                key = None
        with contextlib.suppress(RecursionError):
            return msgspec.json.encode(value | {RECORD_KEY: key_value(key, self._key_format)})
        raise Unusable("too_deep", "nested deeper than limits.nesting")

    def _unframed(self, data: bytes, header: str, message: Message) -> bytes:
        id, indexes = _id_in(message.headers or (), header)
        if id is None:
            if len(data) < 5 or data[0]:
                return data
            id, data = int.from_bytes(data[1:5]), data[5:]
        if self.schemas is None:
            raise Unusable(
                "unknown_schema", "this looks framed for a Schema Registry. If it is, set kafka.registry"
            )
        return self.schemas.reader(id)(indexes + data)


def _id_in(headers: Headers, header: str) -> tuple[int | str | None, bytes]:
    """And what follows it, which for Protobuf says which of the schema's messages this is."""
    for name, value in reversed(headers):
        if name == header and value:
            if value[0] == 1 and len(value) >= 17:
                return str(uuid.UUID(bytes=value[1:17])), value[17:]
            if value[0] == 0 and len(value) >= 5:
                return int.from_bytes(value[1:5]), value[5:]
    return None, b""
