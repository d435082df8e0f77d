"""Avro's binary encoding, read without believing any length that it claims.

A few bytes can claim 2**60 nulls, which fastavro's reader would go on to make.
"""

import struct
from collections.abc import Iterator

from streamcp.settings.sections import Limits

_FLOATS = {"float": struct.Struct("<f"), "double": struct.Struct("<d")}


class AvroBytes:
    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._at = data, 0
        # Nulls and records take no bytes, so the length alone does not bound the work.
        self._values_left = min(limits.features + 8 * len(data), limits.record_bytes)

    def require_end(self) -> None:
        if self._at < len(self._data):
            raise ValueError(f"{len(self._data) - self._at:,} bytes are left over")

    def spend(self, values: int) -> None:
        self._values_left -= values
        if self._values_left < 0:
            raise ValueError("it claims more values than its size allows")

    def items(self) -> Iterator[None]:
        """Yields before each item of an array or a map."""
        while count := self.long():
            if count < 0:
                self.long()  # the block's size in bytes
            self.spend(abs(count))
            for _ in range(abs(count)):
                yield None

    def take(self, size: int) -> bytes:
        start = self._at
        if not 0 <= size <= len(self._data) - start:
            raise ValueError("a value runs past the end")
        self._at += size
        return self._data[start : self._at]

    def text(self) -> str:
        return self.take(self.long()).decode(errors="backslashreplace")

    def real(self, kind: str) -> float:
        form = _FLOATS[kind]
        number: float = form.unpack(self.take(form.size))[0]
        return number

    def index(self, choices: int) -> int:
        if not 0 <= (index := self.long()) < choices:
            raise ValueError(f"choice {index} of {choices}")
        return index

    def long(self) -> int:
        number = 0
        for place, byte in enumerate(self._data[self._at : self._at + 10]):
            number |= (byte & 127) << 7 * place
            if byte < 128:
                self._at += place + 1
                return (number >> 1) ^ -(number & 1)
        raise ValueError("a number has no end")
