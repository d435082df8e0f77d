"""`--missing`: blanking values here gives them the same meaning on a worker whose settings lack it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from streamcp.errors import Unusable
from streamcp.records.numbers import spells_number
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.records.values import Values


def blanked(records: Iterable[Record], reader: Reader, spellings: Sequence[str]) -> Iterator[Record]:
    values = Values(spellings, reader.settings.limits.name_length, reader.settings.log)
    no_others, numbers = frozenset[str](), values.missing_numbers

    def is_blank(value: Any) -> bool:
        if values.is_missing(value, no_others):
            return True
        try:
            return bool(numbers) and spells_number(value) and values.number("", value) is None
        except Unusable:
            return False

    for record in records:
        try:
            flat, _ = reader.open(record)
        except Unusable:
            yield record
            continue
        blanks = {name: "" for name, value in flat.items() if is_blank(value)}
        yield Record(record.position, flat | blanks, None, record.source) if blanks else record
