"""Splitting each row into an example and a label that is revealed later."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, repeat
from typing import Any

from msgspec import structs

from streamcp.errors import Unusable
from streamcp.records.reader import Reader
from streamcp.records.record import SPLIT_EXAMPLE, SPLIT_LABEL, Record, batches, rows
from streamcp.records.table import Table
from streamcp.settings import Settings


def delayed(records: Iterable[Record], settings: Settings, delay: int) -> Iterator[Record]:
    """Reveal each row's label after `delay` more examples."""
    reader = Reader(settings)
    waiting: deque[Record | None] = deque()
    for batch in batches(records):
        for example, label in _split(reader, batch):
            yield example
            if example.source == SPLIT_EXAMPLE:
                waiting.append(label)
                if len(waiting) > delay and (due := waiting.popleft()):
                    yield due
    yield from filter(None, waiting)


def _split(reader: Reader, batch: list[Record]) -> list[tuple[Record, Record | None]]:
    """A record that cannot be opened stays as it is."""
    halves: list[tuple[Record, Record | None]] = [(record, None) for record in batch]
    for table in reader.tables(batch, {}):
        for place, pair in zip(table.places, _halves(reader, table), strict=True):
            halves[place] = pair
    return halves


def timed(records: Iterable[Record], settings: Settings, field: str) -> Iterator[Record]:
    """Reveal each row's label before the first later row whose time has reached the one in `field`."""
    reader, numbers = Reader(settings, [field]), count()
    waiting: list[tuple[float, int, Record]] = []
    for batch in batches(records):
        for example, label, now, due in _split_in_time(reader, batch, field):
            while now is not None and waiting and waiting[0][0] <= now:
                yield heapq.heappop(waiting)[2]
            yield example
            if label:
                heapq.heappush(waiting, (due, next(numbers), label))
    yield from (label for _, _, label in sorted(waiting))


def _split_in_time(reader: Reader, batch: list[Record], field: str) -> list[Any]:
    """Each row's example and label, and the time of each. One that cannot be read has only its problem."""
    faults: dict[int, Unusable] = {}
    split: list[Any] = [None] * len(batch)
    for table in reader.tables(batch, faults):
        layout, source = table.layout, table.layout.find(field)
        nows = [time.timestamp() if time else -math.inf for time in table.times(layout.time)]
        dues = [time.timestamp() if time else math.inf for time in table.times(source)]
        faults.update((table.places[row], error) for row, error in table.failed.items())
        hidden = None if source in (layout.time, *layout.key, *layout.id) else source
        time = {layout.time or reader.settings.fields.time or "": source} if source else {}
        for place, pair, now, due in zip(
            table.places, _halves(reader, table, hidden, time), nows, dues, strict=True
        ):
            split[place] = *pair, now, due
    for place, error in faults.items():
        split[place] = structs.replace(batch[place], problem=(error.reason, str(error))), None, None, None
    return split


def _halves(
    reader: Reader, table: Table, hidden: str | None = None, renamed: Mapping[str, str] = {}
) -> Iterator[tuple[Record, Record | None]]:
    """Each row's example, which lacks the target and `hidden`, and its label, which also gets the `renamed`."""
    layout, positions = table.layout, [record.position for record in table.records]
    known = {source: source for source in layout.places if source not in (layout.target, hidden)}
    examples = _part(table, positions, known, SPLIT_EXAMPLE)
    if layout.target is None:
        return zip(examples, repeat(None))
    revealed = {
        source: source for source in (*layout.id, *layout.key, layout.target, layout.chance) if source
    } | dict(renamed)
    labels = list[Record | None](_part(table, positions, revealed, SPLIT_LABEL))
    found = reader.labels(table, layout.target)
    for at, y in enumerate(found) if None in found else ():
        if (
            y is None and at not in table.failed
        ):  # a bad one is rejected when it is revealed, as in production
            labels[at] = None
    return zip(examples, labels, strict=True)


def _part(table: Table, positions: list[str], sources: dict[str, str], source: int) -> Iterator[Record]:
    cells = zip(*map(table.column, sources.values()), strict=True) if sources else repeat(())
    return rows(positions, sources, cells, source)
