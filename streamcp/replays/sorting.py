"""A stable sort by time, for logs larger than memory."""

import heapq
import math
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import IO

from streamcp.errors import Unusable
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.settings import Settings

RUN_ROWS = 50_000
BLOCK_ROWS = 200

Stamped = tuple[float, Record]
_STAMP = itemgetter(0)


def by_time(
    records: Iterable[Record], settings: Settings, run_rows: int = RUN_ROWS, split: bool = False
) -> Iterator[Record]:
    """Rows with the same time keep their order. Those without a readable time come last.

    A label goes by `labels.time`, unless rows are yet to be `split` into examples and labels.
    """
    reader = Reader(settings)
    stamped = ((_stamp(reader, record, split), record) for record in records)
    # All runs share one nameless file, so their number meets no limit on open files.
    with tempfile.TemporaryFile() as spill:
        runs: list[Iterable[Stamped]] = []
        while len(run := sorted(islice(stamped, run_rows), key=_STAMP)) == run_rows:
            runs.append(_read_back(spill, _spilled(spill, run)))
            run.clear()
        for _, record in heapq.merge(*runs, run, key=_STAMP):
            yield record


def merged(examples: Iterable[Record], labels: Iterable[Record], settings: Settings) -> Iterator[Record]:
    """Merge by time. At a tie the example comes first, and a row without a time keeps its place."""
    reader = Reader(settings)

    def stamp(record: Record) -> float:
        time = _stamp(reader, record, split=False)
        return -math.inf if time == math.inf else time

    return iter(heapq.merge(examples, labels, key=stamp))


def _stamp(reader: Reader, record: Record, split: bool) -> float:
    try:
        flat, layout = reader.open(record)
        source, target = layout.time, layout.label_target
        own_time = not split and layout.label_time != source
        if own_time and target is not None and reader.label(target, flat[target]) is not None:
            source = layout.label_time
        time = None if source is None else reader.values.time(source, flat[source])
    except Unusable:
        return math.inf
    return math.inf if time is None else time.timestamp()


def _spilled(spill: IO[bytes], run: list[Stamped]) -> list[int]:
    """Write a run in blocks, and return where each starts."""
    offsets = []
    for start in range(0, len(run), BLOCK_ROWS):
        offsets.append(spill.tell())
        pickle.dump(run[start : start + BLOCK_ROWS], spill, pickle.HIGHEST_PROTOCOL)
    return offsets


def _read_back(spill: IO[bytes], offsets: list[int]) -> Iterator[Stamped]:
    for offset in offsets:
        spill.seek(offset)
        yield from pickle.load(spill)
