"""Driving an engine through a whole log."""

from collections.abc import Iterator
from operator import attrgetter
from typing import Protocol

from streamcp.engine import Engine
from streamcp.engine.results import Results
from streamcp.errors import Refused, Stopped
from streamcp.records.record import BATCH_RECORDS, SPLIT_LABEL, batch_from
from streamcp.replays.log import Log
from streamcp.settings import Settings
from streamcp.summary.summary import Summary

FEWEST = 16  # records in a batch
LOOK_EVERY = 256  # records, for what their fields were taken for


class Replay(Protocol):
    engine: Engine

    @property
    def share_done(self) -> float: ...

    def outputs(self, summary: Summary) -> Iterator[Results]:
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

    def outputs(self, summary: Summary) -> Iterator[Results]:
        remaining = iter(self._log)
        # The report reads the monitors between batches, so a short log gets short ones.
        while batch := batch_from(remaining, min(max(FEWEST, summary.records // 32), BATCH_RECORDS)):
            for start in range(0, len(batch), LOOK_EVERY):
                summary.understanding.look_at(batch[start : start + LOOK_EVERY])
            # A row that was split in two is still one record to its owner.
            summary.records += len(batch) - list(map(attrgetter("source"), batch)).count(SPLIT_LABEL)
            yield self.engine.handle_many(batch)
        if not summary.records:
            raise Refused("the log holds no records")
        self.engine.rows, summary.was_sorted = self._log.next_row(), self._log.was_sorted
        summary.take_stock(self.engine)
