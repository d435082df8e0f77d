"""A record on its way into the engine."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import islice, repeat
from typing import Any, cast

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamcp.errors import Unusable

# Where a record comes from, as far as that decides what it is.
ANY = 0  # an example or a label, as labels.mode says
LABEL = 1  # from a labels source
SPLIT_EXAMPLE, SPLIT_LABEL = 2, 3  # the two halves of a row whose label is revealed late
LABEL_COPY = 4  # a label on its way to each key that holds its id; a second copy is ignored
CONTROL = 5  # from one stage of the engine to another
# A batch is long enough to spread the cost of reading by column, and short enough to stay in the processor's cache.
BATCH_RECORDS, BATCH_BYTES, SAMPLED_ONE_IN = 2048, 2**23, 64
JSON_TYPES = frozenset((str, float, int, bool, type(None), dict, list))


def plain(value: Any) -> Any:
    """A value of NumPy, pandas or the standard library as the nearest that JSON has. Its parts stay as they are."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m") and not value.shape:
        return str(value)  # as a Python value, NumPy's time may be a count in any unit
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, Decimal) and value.is_nan():
        return None
    if isinstance(value, Decimal):
        return (
            int(value)
            if value.is_finite() and value == value.to_integral() and value.adjusted() < 100
            else float(value)
        )
    if isinstance(value, Mapping) or hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "tolist"):
        return listed if type(listed := value.tolist()) in JSON_TYPES else str(listed)
    for kind in (float, int):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return list(value) if isinstance(value, tuple | list) else str(value)


_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder(enc_hook=plain).encode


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
    topic: str | None = None
    """The topic that `position` is in."""
    names: tuple[str, ...] | None = None
    cells: Sequence[Any] = ()
    """In place of `value`: a row whose `names` it shares with others, which is far quicker to make than a dict."""

    def as_dict(self) -> dict[str, Any] | None:
        if self.value is None and self.names is not None:
            return dict(zip(self.names, self.cells, strict=True))
        return self.value

    def as_bytes(self) -> bytes:
        if self.raw is not None:
            return self.raw
        try:
            return _encode(self.as_dict())
        except (TypeError, ValueError):  # names that are not text, or text that is not Unicode
            return json.dumps(self.as_dict(), default=plain, skipkeys=True).encode()


def rows(
    positions: Iterable[str], names: Iterable[str], cells: Iterable[Sequence[Any]], source: int = ANY
) -> Iterator[Record]:
    nothing = repeat(None)
    found: Any = map(
        Record,
        positions,
        nothing,
        nothing,
        repeat(source),
        repeat(UNSET),
        nothing,
        nothing,
        repeat(tuple(names)),
        cells,
    )
    return cast(Iterator[Record], found)


def batch_from(records: Iterator[Record], most: int = BATCH_RECORDS) -> list[Record]:
    """The next few. It stops early if they are large, as far as a sample of them shows."""
    batch: list[Record] = []
    size = 0
    while (
        len(batch) < most
        and size < BATCH_BYTES
        and (some := list(islice(records, min(SAMPLED_ONE_IN, most - len(batch)))))
    ):
        batch += some
        size += len(some) * len(some[0].as_bytes())
    return batch


def batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    rest = iter(records)
    return iter(lambda: batch_from(rest), [])


def loads(text: bytes | str) -> Any:
    """Raises `ValueError` or `RecursionError`."""
    try:
        return _decode(text)
    except msgspec.DecodeError:
        # Python producers write NaN for a missing number, which strict JSON lacks.
        return _decode(_encode(json.loads(text, parse_constant=str, parse_float=finite_or_text)))


def finite_or_text(text: str) -> float | str:
    """JSON would write an infinite number as null, which passes for no value."""
    return number if math.isfinite(number := float(text)) else text


def parse_json(raw: bytes, most_bytes: int) -> dict[str, Any]:
    if len(raw) > most_bytes:
        raise Unusable("too_large", f"{len(raw):,} bytes is more than limits.record_bytes ({most_bytes:,})")
    try:
        value = loads(raw)
        if type(value) is str and value.lstrip().startswith("{"):  # it was serialised twice
            value = loads(value)
    except ValueError as error:
        prefixed = raw.find(b'{"') > 0 and raw.lstrip()[:1] not in b'{["'
        raise Unusable(
            "invalid_json", f"not JSON: {error}" + "; it has a prefix before its object" * prefixed
        ) from None
    except RecursionError:
        raise Unusable("too_deep", "nested deeper than limits.nesting") from None
    if type(value) is list and value and type(value[0]) is dict:
        raise Unusable(
            "not_an_object", f"an array of {len(value):,} records; send one record a message or line"
        )
    if type(value) is not dict:
        raise Unusable("not_an_object", "expected a JSON object, with a name for each field")
    return value
