"""Which stage and key a record goes to, for a driver that keeps its stages in different places."""

import math
from collections import OrderedDict
from collections.abc import Sequence

from msgspec import Struct, UnsetType, structs

from streamcp.engine.controls import BY_ID, KEYS, bucket_of
from streamcp.engine.labels.id_index import recipients
from streamcp.records.reader import Reader
from streamcp.records.reading import HELD, LABEL_ONLY, WHOLE, Reading
from streamcp.records.record import LABEL, Record
from streamcp.settings import Settings

REMEMBERED_IDS, MOST_HOLDERS = 200_000, 1000  # some tens of megabytes


class Address(Struct, gc=False):
    record: Record
    key: str | UnsetType | None
    """UNSET if the record is too broken to have one."""
    role: int = WHOLE
    keyless: bool = False
    id: str = ""
    time: float = math.nan


class Router:
    """Remembers the keys of the examples that have lately gone by, so that their labels need no detour.

    In a backlog the way through the by-id stage would put each label behind every example. Forgetting does no
    harm, and the ordered log records which way a label went.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._reader = settings, Reader(settings)
        self._finds_keys = settings.finds_keys_by_id
        self._holders: OrderedDict[str, tuple[str | None, ...]] = OrderedDict()

    def addresses(self, records: Sequence[Record]) -> list[Address]:
        """Reads only what routing needs. Changes nothing."""
        reader, found = self._reader, []
        records = list(map(reader.without_ignored, records))
        for record, read in zip(records, reader.read(records, contents=False).each(), strict=True):
            if isinstance(read, Reading):
                time = read.time.timestamp() if read.time else math.nan
                found.append(Address(record, read.key, read.role, read.keyless, read.id, time))
            else:
                found.append(Address(record, reader.key_of(record)))
        return found

    def route(self, address: Address) -> list[tuple[str, Record]]:
        """In the order in which records are to be taken."""
        if self._finds_keys and address.role != WHOLE:
            return self._by_id(address)
        address.record.key = address.key
        return [(KEYS, address.record)]

    def _by_id(self, address: Address) -> list[tuple[str, Record]]:
        record, id, key = address.record, address.id, address.key or None
        if address.role == HELD and key not in (holders := self._holders.get(id, ())):
            self._holders[id] = (*holders[1 - MOST_HOLDERS :], key)
            if len(self._holders) > REMEMBERED_IDS:
                self._holders.popitem(last=False)
        holders = self._holders.pop(id, ()) if address.role == LABEL_ONLY else ()
        if not address.keyless:
            record.key = address.key
            return [(KEYS, record)]
        keys, source = recipients(holders, self._settings)
        direct = [(KEYS, structs.replace(record, key=key, source=source)) for key in keys]
        if direct and source == LABEL:
            return direct
        record.key = bucket_of(id)  # a label that keys share must also reach those that have yet to come
        return [(BY_ID, record), *direct]
