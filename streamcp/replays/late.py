"""Splitting each row into an example and a label that is revealed later."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import structs

from streamcp.errors import Unusable
from streamcp.records.layout import Layout
from streamcp.records.reader import Reader
from streamcp.records.record import SPLIT_EXAMPLE, SPLIT_LABEL, Record
from streamcp.settings import Settings


def delayed(records: Iterable[Record], settings: Settings, delay: int) -> Iterator[Record]:
    """Reveal each row's label after `delay` more examples."""
    reader = Reader(settings)
    waiting: deque[Record | None] = deque()
    for record in records:
        try:
            flat, layout = reader.open(record)
        except Unusable:
            yield record
            continue
        yield _example(record, flat, layout.target)
        waiting.append(_label(reader, record, flat, layout, {}))
        if len(waiting) > delay and (label := waiting.popleft()):
            yield label
    yield from filter(None, waiting)


def timed(records: Iterable[Record], settings: Settings, field: str) -> Iterator[Record]:
    """Reveal each row's label before the first later row whose time has reached the one in `field`."""
    reader = Reader(settings, [field])
    waiting: list[tuple[float, int, Record]] = []
    for number, record in enumerate(records):
        try:
            flat, layout = reader.open(record)
            source = layout.find(field)
            now, due = _stamp(reader, flat, layout.time, -math.inf), _stamp(reader, flat, source, math.inf)
        except Unusable as error:
            yield structs.replace(record, problem=(error.reason, str(error)))
            continue
        while waiting and waiting[0][0] <= now:
            yield heapq.heappop(waiting)[2]
        known_at_once = source in (layout.time, *layout.key, *layout.id)
        yield _example(record, flat, layout.target, None if known_at_once else source)
        time = {layout.time or settings.fields.time or "": flat[source]} if source else {}
        if label := _label(reader, record, flat, layout, time):
            heapq.heappush(waiting, (due, number, label))
    yield from (label for _, _, label in sorted(waiting))


def _stamp(reader: Reader, flat: dict[str, Any], source: str | None, otherwise: float) -> float:
    time = None if source is None else reader.values.time(source, flat[source])
    return otherwise if time is None else time.timestamp()


def _example(row: Record, flat: dict[str, Any], *hidden: str | None) -> Record:
    value = flat.copy()
    for source in hidden:
        if source is not None:
            value.pop(source, None)
    return Record(row.position, value, None, SPLIT_EXAMPLE)


def _label(
    reader: Reader, row: Record, flat: dict[str, Any], layout: Layout, time: dict[str, Any]
) -> Record | None:
    try:
        if layout.target is None or reader.label(layout.target, flat[layout.target]) is None:
            return None
    except Unusable:
        pass  # the engine rejects it when it is revealed, as it would in production
    value = {
        source: flat[source] for source in (*layout.id, *layout.key, layout.target) if source is not None
    }
    return Record(row.position, value | time, None, SPLIT_LABEL)
