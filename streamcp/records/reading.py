"""What records have been read as: by column, and one at a time for whoever must look at each."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import count, repeat
from typing import Any

from msgspec import Struct

from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.records.feature_columns import FeatureColumns
from streamcp.records.layout import Layout
from streamcp.records.record import Record
from streamcp.records.table import Table

# What a reading is: an example with its label if it has one, an example whose label comes apart, or such a label.
WHOLE, HELD, LABEL_ONLY = range(3)


class Reading(Struct, gc=False):
    record: Record
    """Without its ignored fields."""
    table: Table
    row: int
    role: int
    key: str | None
    keyless: bool
    """Whether this is a label whose key has yet to be found by its id."""
    id: str
    named: bool
    """Whether the id is the record's own, and not its position."""
    y: Any
    time: datetime | None = None
    time_field: str | None = None
    mark: int | None = None
    """A named example's fingerprint. It tells one that was sent again from another, all but once in 65,536 times."""
    supplied: Any = None
    """The served prediction. None unless it is plain; `Reader.supplied` then reads it, or says what is wrong."""
    features: Features | None = None
    """The served prediction and the features, each taken for what it looks like. None where that is in doubt."""
    chance: float | None = None
    """The label's."""

    @property
    def flat(self) -> dict[str, Any]:
        return self.table.flat(self.row)

    @property
    def layout(self) -> Layout:
        return self.table.layout

    def cell(self, source: str) -> Any:
        places = self.table.layout.places
        return self.table.cells[self.row * len(places) + places[source]]


class Unread(Struct, gc=False):
    record: Record
    error: Unusable


class Readings(Struct):
    """The rows of one table that have one role. Each column is a field of `Reading`."""

    table: Table
    records: Sequence[Record]
    role: int
    keys: Sequence[Any]
    keyless: Iterable[bool]
    ids: Sequence[Any]
    named: Sequence[bool]
    labels: Sequence[Any]
    times: Sequence[datetime | None] = ()
    time_field: str | None = None
    marks: Sequence[int] = ()
    supplied: Sequence[Any] = ()
    features: FeatureColumns | None = None
    chances: Sequence[float | None] = ()

    def each(self) -> list[Reading]:
        nothing, table = repeat(None), self.table
        head = (self.records, repeat(table), count(), repeat(self.role), self.keys, self.keyless)
        found: Any = map(
            Reading,
            *(*head, self.ids, self.named, self.labels, self.times or nothing, repeat(self.time_field)),
            *(
                self.marks or nothing,
                self.supplied or nothing,
                self.features.each() if self.features else nothing,
                self.chances or nothing,
            ),
        )
        return list(found)


class ReadBatch(Struct):
    records: Sequence[Record]
    parts: list[Readings]
    faults: dict[int, Unusable]
    """By place. A record with a fault may be in a part too."""

    def each(self) -> list[Reading | Unread]:
        found: list[Any] = [None] * len(self.records)
        for part in self.parts:
            if len(part.records) == len(found):
                found = part.each()
            else:
                for place, reading in zip(part.table.places, part.each(), strict=True):
                    found[place] = reading
        for place, error in self.faults.items():
            found[place] = Unread(self.records[place], error)
        return found
