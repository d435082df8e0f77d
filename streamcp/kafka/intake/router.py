"""Which internal topic, and which key there, an input record goes to."""

from collections import OrderedDict
from contextlib import suppress

from msgspec import structs

from streamcp.engine.controls import BY_ID, KEYS, bucket_of
from streamcp.errors import Unusable
from streamcp.records.reader import Reader
from streamcp.records.record import LABEL_COPY, Record
from streamcp.settings import Settings

REMEMBERED_IDS = 200_000


class Router:
    """Remembers the keys of the examples that it has lately seen, so that their labels need no detour.

    In a backlog the detour would put each label behind every example. Forgetting does no harm, and the
    log records which way a label went.
    """

    def __init__(self, settings: Settings) -> None:
        self._reader = Reader(settings)
        self._by_id = settings.finds_keys_by_id
        self._settle_all = settings.labels.settle_all
        self._keys: OrderedDict[str, tuple[str | None, ...]] = OrderedDict()

    def route(self, record: Record) -> list[tuple[str, Record]]:
        """A record that is too broken to have a key keeps none, and may be rejected in any partition."""
        record = self._reader.without_ignored(record)
        reading = None
        with suppress(Unusable):
            reading = self._reader.read(record) if self._by_id else None
        if reading is None:
            record.key = self._reader.key_of(record)
            return [(KEYS, record)]
        if reading.held:
            self._remember(reading.id, reading.key)
        keys = self._keys.pop(reading.id, ()) if reading.is_label else ()
        if not reading.keyless or (len(keys) == 1 and not self._settle_all):
            record.key = keys[0] if reading.keyless else reading.key
            return [(KEYS, record)]
        record.key = bucket_of(reading.id)
        copies = [structs.replace(record, source=LABEL_COPY, key=key) for key in keys if self._settle_all]
        return [(BY_ID, record), *((KEYS, copy) for copy in copies)]

    def _remember(self, id: str, key: str | None) -> None:
        if key not in (keys := self._keys.get(id, ())):
            self._keys[id] = (*keys[-999:], key)
            if len(self._keys) > REMEMBERED_IDS:
                self._keys.popitem(last=False)
