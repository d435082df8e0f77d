"""Noticing a log that is not in order of time. Read as it stands, it would turn a change round or smear it out.

Records that merely came a little late keep their places, since production met them so.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

from streamcp.errors import Refused, Unusable
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.replays.dates import LogTimes
from streamcp.settings import Settings

LOOK_AHEAD = 2000  # records
MOST_SAMPLED = 1500
# Of pairs of a key's records: shuffled, half are the wrong way round; a twentieth of the log misplaced makes a tenth.
DISORDER = 0.1
FEWEST_PAIRS = 40


class OrderCheck:
    def __init__(self, settings: Settings, by_key: bool, labels_apart: bool) -> None:
        self._reader, self._by_key, self._labels_apart = Reader(settings), by_key, labels_apart
        self._sample: list[tuple[str | None, float] | None] = []
        self._stride = 1
        self.sorted = False

    def ordered(
        self,
        records: Iterable[Record],
        sort: Callable[[Iterable[Record]], Iterator[Record]] | None,
        times: LogTimes,
    ) -> Iterator[Record]:
        """Sorted if their start shows the need. If it shows too late for that, they are refused at their end."""
        rest = iter(records)
        head = list(islice(rest, LOOK_AHEAD if sort else 0))
        self._sample = list(map(self._stamp, head))
        if sort and not times.has_guessed and self._is_disordered():
            self.sorted = True
            return sort(chain(head, rest))
        return chain(head, chain.from_iterable(self._sampled(rest)))

    def _sampled(self, records: Iterator[Record]) -> Iterator[Iterable[Record]]:
        for record in records:
            self._sample.append(self._stamp(record))
            if len(self._sample) > MOST_SAMPLED:  # in threes, as examples and labels may take turns
                self._sample, self._stride = self._sample[::3], 3 * self._stride
            yield (record,)
            yield islice(records, self._stride - 1)
        if self._is_disordered():
            raise Refused(
                "the log is far from the order of its times. Pass --sort; or if that is the order in which its "
                'records really came, set log.order = "file"; or if its dates start with the year, set log.time_format'
            )

    def _stamp(self, record: Record) -> tuple[str | None, float] | None:
        reader = self._reader
        with suppress(Unusable):
            flat, layout = reader.open(record)
            is_label = self._labels_apart and reader.holds_label(record)
            if layout.time and not is_label and (time := reader.values.time(layout.time, flat[layout.time])):
                return reader.name_in(flat, layout.key) if self._by_key else None, time.timestamp()
        return None

    def _is_disordered(self) -> bool:
        times: dict[str | None, list[float]] = defaultdict(list)
        pairs = reversed_pairs = 0
        for key, time in filter(None, self._sample):
            earlier = times[key]
            place = bisect.bisect_right(earlier, time)
            pairs, reversed_pairs = pairs + len(earlier), reversed_pairs + len(earlier) - place
            earlier.insert(place, time)
        return pairs >= FEWEST_PAIRS and reversed_pairs > DISORDER * pairs
