"""A record on its way into the engine."""

import json
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamcp.engine.errors import Unusable

# Where a record comes from, as far as that decides what it is.
ANY = 0  # an example or a label, as labels.mode says
LABEL = 1  # from a labels source
SPLIT_EXAMPLE, SPLIT_LABEL = 2, 3  # the two halves of a row whose label is revealed late
LABEL_COPY = 4  # a label on its way to each key that holds its id; a second copy is ignored
CONTROL = 5  # from one stage of the engine to another

_decode = msgspec.json.Decoder().decode


class Record(Struct, array_like=True, gc=False):
    """A row or a JSON object. Give `value`, or `raw` for JSON that is yet to be parsed."""

    position: str
    value: dict[str, Any] | None = None
    raw: bytes | None = None
    source: int = ANY
    key: str | UnsetType | None = UNSET
    """The model's key, where an earlier stage has found it."""
    problem: tuple[str, str] | None = None
    """The reason and message, where an earlier stage could not use the record."""

    def as_bytes(self) -> bytes:
        return msgspec.json.encode(self.value) if self.raw is None else self.raw


def parse_json(raw: bytes, most_bytes: int) -> dict[str, Any]:
    if len(raw) > most_bytes:
        raise Unusable("too_large", f"{len(raw):,} bytes is more than limits.record_bytes ({most_bytes:,})")
    try:
        try:
            value = _decode(raw)
        except msgspec.DecodeError:
            # Python producers write NaN for a missing number, which strict JSON lacks.
            value = _decode(msgspec.json.encode(json.loads(raw, parse_constant=str, parse_float=str)))
    except ValueError as error:
        raise Unusable("invalid_json", f"not JSON: {error}") from None
    except RecursionError:
        raise Unusable("too_deep", "nested deeper than limits.nesting") from None
    if type(value) is not dict:
        raise Unusable("not_an_object", "expected a JSON object, with a name for each field")
    return value
