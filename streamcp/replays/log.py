"""The one step from files to records: parse, sort, and merge in or split off late labels."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from msgspec import structs

from streamcp.errors import Refused
from streamcp.formats.files import LogFile
from streamcp.records.reader import Reader
from streamcp.records.record import LABEL, Record
from streamcp.replays.blanks import blanked
from streamcp.replays.dates import LogTimes
from streamcp.replays.fields import require_fields, require_label_fields
from streamcp.replays.late import delayed, timed
from streamcp.replays.ordering import OrderCheck
from streamcp.replays.sorting import by_time, merged
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded


class Log:
    """Files as one stream of records. A row's position is its number, counted across the files."""

    def __init__(
        self,
        paths: Sequence[Path],
        settings: Settings,
        *,
        delay: int | None = None,
        label_time: str | None = None,
        sort: bool = False,
        missing: Sequence[str] = (),
        labels: Sequence[Path] = (),
    ) -> None:
        if (sort or label_time or labels) and settings.fields.time is None:
            option = "--sort" if sort else "--labels" if labels else "--label-time"
            raise Refused(f"{option} needs each row's time: name its field with --time or fields.time")
        if label_time and folded(label_time) in map(
            folded, (settings.fields.target, *(settings.fields.features or ()))
        ):
            raise Refused(f"--label-time: {label_time} cannot also be the target or a feature")
        self._split = delay is not None or bool(label_time)
        if labels and self._split:
            raise Refused("--labels gives each label its own time, so it takes no --delay or --label-time")
        if [*map(str, paths), *map(str, labels)].count("-") > 1:
            raise Refused("standard input (-) can be read only once")
        self._files = [LogFile(path, settings) for path in paths]
        self._labels = [LogFile(path, settings) for path in labels]
        require_fields(self._files, settings, label_time, self._split)
        for file in self._labels:
            require_label_fields(file, settings)
        self._settings = settings
        self._delay, self._label_time, self._sort, self._missing = delay, label_time, sort, missing
        self.first_row = 0
        self._numbers = count()
        self._check: OrderCheck | None = None

    @property
    def is_piped(self) -> bool:
        return any(file.source.is_pipe for file in (*self._files, *self._labels))

    @property
    def was_sorted(self) -> bool:
        """Whether it had to be sorted, without `sort` asking for that."""
        return self._check is not None and self._check.sorted

    def next_row(self) -> int:
        """Once all has been read: the number that a further log should start from."""
        return next(self._numbers)

    @property
    def share_read(self) -> float:
        """How much of the files' bytes has been read, from 0 to 1."""
        sources = [file.source for file in (*self._files, *self._labels)]
        return sum(source.done for source in sources) / max(1, sum(source.size for source in sources))

    def __iter__(self) -> Iterator[Record]:
        settings, self._numbers = self._settings, count(self.first_row)
        times = LogTimes(settings, names(self._label_time))
        records = self._rows(self._files, map(str, self._numbers), times)
        by_times = settings.fields.time is not None and settings.log.order == "time"
        if self._sort:
            records = self._sorted(records)
        elif by_times:
            # Keys do not affect each other, unless labels are to be placed among all of them by time.
            by_key = not (self._labels or self._label_time)
            self._check = OrderCheck(settings, by_key, labels_apart=settings.joined and not self._split)
            records = self._check.ordered(records, None if self.is_piped else self._sorted, times)
        if self._labels:
            # Numbered apart, so that an example's position, which may be its id, is its row.
            labels = self._rows(self._labels, map("labels:{}".format, count()), LogTimes(settings))
            labels = self._sorted(labels) if self._sort or by_times else labels
            return merged(records, (structs.replace(row, source=LABEL) for row in labels), settings)
        if self._label_time:
            return timed(records, settings, self._label_time)
        return records if self._delay is None else delayed(records, settings, self._delay)

    def _rows(self, files: Sequence[LogFile], positions: Iterator[str], times: LogTimes) -> Iterator[Record]:
        records: Iterator[Record] = chain.from_iterable(file.records(positions) for file in files)
        if self._missing:
            records = blanked(records, Reader(self._settings, names(self._label_time)), self._missing)
        return times.rewritten(records)

    def _sorted(self, records: Iterable[Record]) -> Iterator[Record]:
        return by_time(records, self._settings, split=self._split)
