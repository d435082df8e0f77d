"""Checking an Avro record's lengths before fastavro believes them.

A few bytes can claim 2**60 nulls, and a recursive schema can nest until the C stack overflows.
"""

from typing import Any

from streamcp.engine.errors import Unusable
from streamcp.engine.sections import Limits

LONGEST_DECIMAL = 512
_WIDTHS = {"null": 0, "boolean": 1, "float": 4, "double": 8}


class Bounds:
    def __init__(self, data: bytes, named: dict[str, Any], limits: Limits) -> None:
        self._data, self._named, self._nesting = data, named, limits.nesting
        self._at = 0
        # Nulls and records take no bytes, so the length alone does not bound the work.
        self._values_left = min(limits.features + 8 * len(data), limits.record_bytes)

    def check(self, schema: Any) -> None:
        self._pass(schema, -2)  # the holder and an envelope do not count as nesting
        if self._at < len(self._data):
            raise ValueError(f"{len(self._data) - self._at:,} bytes are left over")

    def _pass(self, schema: Any, depth: int) -> None:
        kind = schema["type"] if type(schema) is dict else schema
        if type(kind) is list:
            self._pass(kind[self._index(len(kind))], depth)
        elif kind in _WIDTHS:
            self._skip(_WIDTHS[kind])
        elif kind in ("int", "long"):
            self._long()
        elif kind in ("string", "bytes", "fixed"):
            size = schema["size"] if kind == "fixed" else self._long()
            if size > LONGEST_DECIMAL and type(schema) is dict and schema.get("logicalType") == "decimal":
                raise ValueError(f"a decimal of {size:,} bytes")
            self._skip(size)
        elif kind == "enum":
            self._index(len(schema["symbols"]))
        elif depth > self._nesting:
            raise Unusable("too_deep", f"nested deeper than limits.nesting ({self._nesting})")
        elif kind in ("record", "error"):
            self._spend(len(schema["fields"]))
            for field in schema["fields"]:
                self._pass(field["type"], depth + 1)
        elif kind in ("array", "map"):
            self._pass_blocks(schema["items" if kind == "array" else "values"], kind == "map", depth + 1)
        else:
            self._pass(self._named[kind], depth)

    def _pass_blocks(self, item: Any, keyed: bool, depth: int) -> None:
        while count := self._long():
            if count < 0:
                self._long()  # the block's size in bytes
            self._spend(abs(count))
            for _ in range(abs(count)):
                if keyed:
                    self._skip(self._long())
                self._pass(item, depth)

    def _spend(self, values: int) -> None:
        self._values_left -= values
        if self._values_left < 0:
            raise ValueError("it claims more values than its size allows")

    def _skip(self, size: int) -> None:
        if not 0 <= size <= len(self._data) - self._at:
            raise ValueError("a value runs past the end")
        self._at += size

    def _index(self, choices: int) -> int:
        if not 0 <= (index := self._long()) < choices:
            raise ValueError(f"choice {index} of {choices}")
        return index

    def _long(self) -> int:
        number = 0
        for place, byte in enumerate(self._data[self._at : self._at + 10]):
            number |= (byte & 127) << 7 * place
            if byte < 128:
                self._at += place + 1
                return (number >> 1) ^ -(number & 1)
        raise ValueError("a number has no end")
