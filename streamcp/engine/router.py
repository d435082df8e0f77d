"""Which stage and key a record goes to, for a driver that keeps its stages in different places."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

from msgspec import structs

from streamcp.engine.controls import BY_ID, KEYS, bucket_of
from streamcp.engine.labels.id_index import recipients
from streamcp.records.reader import Reader
from streamcp.records.reading import HELD, LABEL_ONLY, Reading
from streamcp.records.record import LABEL, Record
from streamcp.settings import Settings

REMEMBERED_IDS, MOST_HOLDERS = 200_000, 1000  # some tens of megabytes


class Router:
    """Remembers the keys of the examples that have lately gone by, so that their labels need no detour.

    In a backlog the way through the by-id stage would put each label behind every example. Forgetting does no
    harm, and the ordered log records which way a label went.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._reader = settings, Reader(settings)
        self._holders: OrderedDict[str, tuple[str | None, ...]] = OrderedDict()

    def route(self, records: Sequence[Record]) -> Iterator[list[tuple[str, Record]]]:
        """For each record, where it goes. One that is too broken to have a key keeps none."""
        reader, by_id = self._reader, self._settings.finds_keys_by_id
        records = list(map(reader.without_ignored, records))
        for record, reading in zip(records, reader.read(records, contents=False).each(), strict=True):
            if by_id and isinstance(reading, Reading):
                yield self._by_id(record, reading)
            else:
                record.key = reading.key if isinstance(reading, Reading) else reader.key_of(record)
                yield [(KEYS, record)]

    def _by_id(self, record: Record, reading: Reading) -> list[tuple[str, Record]]:
        id = reading.id
        if reading.role == HELD and reading.key not in (holders := self._holders.get(id, ())):
            self._holders[id] = (*holders[1 - MOST_HOLDERS :], reading.key)
            if len(self._holders) > REMEMBERED_IDS:
                self._holders.popitem(last=False)
        holders = self._holders.pop(id, ()) if reading.role == LABEL_ONLY else ()
        if not reading.keyless:
            record.key = reading.key
            return [(KEYS, record)]
        keys, source = recipients(holders, self._settings)
        direct = [(KEYS, structs.replace(record, key=key, source=source)) for key in keys]
        if direct and source == LABEL:
            return direct
        record.key = bucket_of(id)  # a label that keys share must also reach those that have yet to come
        return [(BY_ID, record), *direct]
