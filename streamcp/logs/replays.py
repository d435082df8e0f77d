"""Driving an engine through a whole log."""

from collections.abc import Iterator
from itertools import islice
from typing import Protocol

from streamcp.engine import Engine, Refused, Settings, Stopped, bulk
from streamcp.engine.columns import Columns
from streamcp.engine.events import Output
from streamcp.engine.records import SPLIT_LABEL
from streamcp.logs.log import Log
from streamcp.logs.summary import Summary

Outputs = list[Output] | Columns
FEWEST, SINGLY, BULK, KEYED_BULK = 16, 256, 4096, 8192  # records in a batch


class Replay(Protocol):
    engine: Engine

    @property
    def share_done(self) -> float: ...

    def outputs(self, summary: Summary) -> Iterator[Outputs]:
        """Also keeps the summary's `records` and `counters`."""


class LogReplay:
    def __init__(self, log: Log, settings: Settings, state: bytes | None) -> None:
        self._log = log
        try:
            self.engine = Engine(settings) if state is None else Engine.restore(settings, state)
        except Stopped as error:
            raise Refused(f"--load-state: {error}") from None
        log.first_row = self.engine.rows

    @property
    def share_done(self) -> float:
        return self._log.share_read

    def outputs(self, summary: Summary) -> Iterator[Outputs]:
        remaining, in_bulk = iter(self._log), bulk.suits(summary.settings)
        largest = SINGLY if not in_bulk else KEYED_BULK if summary.settings.fields.key else BULK
        # The report reads the monitors between batches, so a short log gets short ones.
        while batch := list(islice(remaining, min(max(FEWEST, summary.records // 64), largest))):
            pieces = [batch[start : start + SINGLY] for start in range(0, len(batch), SINGLY)]
            for piece in pieces:
                summary.understanding.look_at(piece)
            if in_bulk and (columns := bulk.take(self.engine, batch)):
                summary.records += len(batch)
                yield columns
            else:
                # A row that was split in two is still one record to its owner.
                summary.records += sum([record.source != SPLIT_LABEL for record in batch])
                for piece in pieces:
                    yield [output for record in piece for output in self.engine.handle(record)]
        if not summary.records:
            raise Refused("the log holds no records")
        self.engine.rows, summary.was_sorted = self._log.next_row(), self._log.was_sorted
        summary.take_stock(self.engine)
