"""From Protobuf's bytes, as a Schema Registry's serialisers write them, to JSON's."""

import base64
import importlib
import io
from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.errors import Stopped, Unusable

REASON = "invalid_protobuf"
_STANDARD = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
MOST_INDEXES = 100


class Protobuf:
    """`files` has each compiled file's name and base64, after those that it imports."""

    def __init__(self, files: Sequence[tuple[str, str]]) -> None:
        try:
            from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message, message_factory
        except ModuleNotFoundError:
            raise Stopped(
                'a message is Protobuf, which needs the extra: pip install "streamcp[protobuf]"'
            ) from None
        self._class_of, self._to_dict = message_factory.GetMessageClass, json_format.MessageToDict
        self._faults = (message.Error, json_format.Error, ValueError, TypeError, LookupError, RecursionError)
        self._pool, self._parse = (
            descriptor_pool.DescriptorPool(),
            descriptor_pb2.FileDescriptorProto.FromString,
        )
        try:
            for name, text in files:
                self._file = self._parse(base64.b64decode(text, validate=True))
                self._file.name = name or self._file.name or "value.proto"
                self._add(self._file)
        except self._faults as error:
            raise Unusable(REASON, f"its schema cannot be used: {error!s:.200}") from None

    def _add(self, file: Any) -> None:
        """A registry holds no copy of the standard files."""
        for name in _STANDARD:
            if f"google/protobuf/{name}.proto" in file.dependency:
                self._pool.AddSerializedFile(
                    importlib.import_module(f"google.protobuf.{name}_pb2").DESCRIPTOR.serialized_pb
                )
        self._pool.Add(file)

    def to_json(self, data: bytes) -> bytes:
        """A scalar that was left out is zero, false or empty, unless its field can tell that it is absent."""
        stream, kinds, path = io.BytesIO(data), self._file.message_type, [self._file.package]
        try:
            if (count := _index(stream)) > MOST_INDEXES:
                raise ValueError(f"it claims to be nested {count:,} deep")
            for index in [_index(stream) for _ in range(count)] or [0]:
                kinds, path = kinds[index].nested_type, [*path, kinds[index].name]
            value = self._class_of(self._pool.FindMessageTypeByName(".".join(filter(None, path)))).FromString(
                stream.read()
            )
            fields = self._to_dict(
                value,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except self._faults as error:
            raise Unusable(REASON, f"the bytes do not fit their schema: {error!s:.200}") from None
        return msgspec.json.encode(fields)


def _index(stream: io.BytesIO) -> int:
    """A zigzag varint, which may not be negative."""
    value = 0
    for shift in range(0, 35, 7):
        value |= ((byte := stream.read(1)[0]) & 0x7F) << shift
        if byte < 0x80 and value % 2 == 0:
            return value // 2
        if byte < 0x80:
            break
    raise ValueError("the index of its message is not one")
