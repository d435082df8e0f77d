"""Times that only the rest of their log can explain, rewritten as ISO 8601.

01/02/2020 needs another date to show the order, and 43831 is a count of seconds only if the log began lower.
"""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from streamcp.errors import Refused, Unusable
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.records.times import calendar_doubt, has_short_year, is_small_count, orders_fitting, read_time
from streamcp.settings import Settings
from streamcp.text import shown

TRUSTED_AFTER = 20
"""A field with this many times that need no help is not looked at again."""


class LogTimes:
    def __init__(self, settings: Settings, extra_fields: Iterable[str] = ()) -> None:
        fields = [name for name in (settings.fields.time, settings.labels.time, *extra_fields) if name]
        self.has_guessed = False
        """Whether the times rest on a convention that the log does not confirm."""
        self._reader = Reader(settings, fields)
        # Also with the setting they are rewritten, since `feed` may have been given it and the workers not.
        self._formats = dict.fromkeys(fields, settings.log.time_format)
        self._order: str | None = None
        """Day or month first. One order holds for all fields and files."""
        self._plain = dict.fromkeys(fields, 0)

    def rewritten(self, records: Iterable[Record]) -> Iterator[Record]:
        rest = iter(records)
        # Once the first part returns, records pass with no Python code in between.
        return chain(self._until_trusted(rest), rest) if self._formats else rest

    def _until_trusted(self, records: Iterator[Record]) -> Iterator[Record]:
        for record in records:
            if doubtful := self._look_at(record):
                yield from self._held_until_settled(record, doubtful, records)
                continue
            yield self._changed(record)
            if not self._order and min(self._plain.values()) >= TRUSTED_AFTER:
                return

    def _held_until_settled(
        self, first: Record, doubtful: Unusable, records: Iterator[Record]
    ) -> Iterator[Record]:
        """Twelve days may pass before a date shows the order, so records wait on disk."""
        with tempfile.SpooledTemporaryFile(1 << 20) as spill:
            held = 0
            for record in chain([first], records):
                pickle.dump(record, spill)
                held += 1
                self._look_at(record)
                if self._order:
                    break
            else:
                raise Refused(f"no date of the log settles this: {doubtful}")
            spill.seek(0)
            for _ in range(held):
                yield self._changed(pickle.load(spill))

    def _times(self, record: Record) -> tuple[dict[str, Any], list[tuple[str, str]]]:
        """The record's fields, and for each time in it the setting's name for it and the record's."""
        try:
            flat, layout = self._reader.open(record)
        except Unusable:
            return {}, []
        found = ((name, layout.find(name)) for name in self._formats)
        return flat, [(name, at) for name, at in found if at and not self._reader.values.is_missing(flat[at])]

    def _look_at(self, record: Record) -> Unusable | None:
        """Learn from its times. Returns the doubt, if one of them has to wait for the order."""
        flat, times = self._times(record)
        for name, value in ((name, flat[source]) for name, source in times if not self._formats[name]):
            if (orders := orders_fitting(value)) is None:
                if not self._plain[name] and (doubt := calendar_doubt(value)):
                    raise Refused(f"{name}: {shown(value)} {doubt}")
                if not self._plain[name] and is_small_count(value):
                    self._formats[name] = "seconds"
                self._plain[name] += 1
            elif not self._order and len(orders) == 1:
                self._order, self.has_guessed = orders[0], has_short_year(value)
        for name, source in () if self._order else times:
            try:
                self._reader.values.time(name, flat[source])
            except Unusable as error:
                if orders_fitting(flat[source]) and not self._formats[name]:
                    return error
        return None

    def _changed(self, record: Record) -> Record:
        flat, times = self._times(record)
        changes = {}
        for name, source in times:
            if format := self._formats[name] or (orders_fitting(flat[source]) is not None and self._order):
                try:
                    changes[source] = read_time(flat[source], format).isoformat()
                except (TypeError, ValueError, OverflowError):
                    problem = (
                        f"{name}: {shown(flat[source])} does not fit the log's times, which are {format}"
                    )
                    return replace(record, value=flat, raw=None, problem=("not_a_time", problem))
        return replace(record, value=flat | changes, raw=None) if changes else record
