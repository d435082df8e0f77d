"""The by-id stage: it knows which key holds each id, and sends a label that names no key on to it."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from streamcp.engine.context import Context
from streamcp.engine.controls import BUCKETS, KEYS, Closed, Item, Matches, Notice, Opened, addressed
from streamcp.engine.labels.early import EarlyLabels
from streamcp.engine.labels.join import PATIENCE
from streamcp.engine.labels.pending_store import PendingStore
from streamcp.engine.labels.recent import Recent, duplicate
from streamcp.engine.stage import Census, Stage
from streamcp.errors import Unusable
from streamcp.records.reading import Reading, Unread
from streamcp.records.record import LABEL, LABEL_COPY, Record
from streamcp.settings import Settings
from streamcp.text import shown

REPORT_EVERY = 4
# A bucket has no clock of its own. It goes by the slowest of the keys behind so many of its latest notices, and
# an early label outlasts that many in any case. So one key's clock cannot end the wait of another's label.
LATEST = 4


class Bucket:
    """The ids of one hash. In `_recent`, "k" + id has the key that last held it, and "l" + id its label."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._open = PendingStore[str | None]("open", str | None)
        self._recent = Recent()
        self._times: deque[tuple[str | None, float]] = deque(maxlen=LATEST)
        self._early = EarlyLabels(context, PATIENCE // BUCKETS, LATEST)
        self._matches = Matches(0, 0)

    @property
    def early(self) -> int:
        return self._early.store.size

    def list_as_open(self, id: str, key: str | None) -> None:
        if key not in self._holders(id):
            self._open.add(id, key)
            self._open.seal()

    def opened(self, notice: Opened) -> None:
        self.list_as_open(notice.id, notice.key)
        if early := self._early.claim(notice.id):
            self._send_stored(early.record(), notice)
        elif label := self._recent.get(f"l{notice.id}"):
            self._send_stored(Record(label[0], raw=label[1]), notice)
        if notice.time is not None:
            self._times.append((notice.key, notice.time))
        self._tick()

    def closed(self, notice: Closed) -> None:
        if (number := self._holders(notice.id).get(notice.key)) is not None:
            self._open.remove(notice.id, number)
        self._matches.matched += notice.labelled and f"k{notice.id}" not in self._recent
        self._remember(f"k{notice.id}", [notice.key])
        self._tick()

    def label(self, reading: Reading) -> None:
        id, time = reading.id, None if reading.time is None else reading.time.timestamp()
        if id in self._early.store or f"l{id}" in self._recent:
            raise duplicate(id, "label", differs=False)
        # A key that has finished with the id is the one to say whether this is a repeat, or late.
        keys = list(self._holders(id)) or self._recent.get(f"k{id}")
        if not keys:
            self._early.hold(reading, self._now if time is None else max(time, self._now))
        elif not recipients(keys, self._context.settings)[0]:
            why = "give labels their key, or set labels.settle_all"
            raise Unusable("ambiguous_label", f"{len(keys)} keys hold the id {shown(id)}; {why}")
        else:
            source = self._source_for(id, reading.record)
            self._context.forwarded += [(KEYS, addressed(reading, key, source)) for key in keys]
        self._tick()

    def _holders(self, id: str) -> dict[str | None, int]:
        return {self._open.read(number)[1]: number for number in self._open.find(id)}

    def _source_for(self, id: str, label: Record) -> int:
        """For a label that is about to be sent. One that keys share is kept for those that come later."""
        _, source = recipients((), self._context.settings)
        if source == LABEL_COPY:
            self._remember(f"l{id}", [label.position, label.as_bytes()])
        return source

    def _send_stored(self, label: Record, notice: Opened) -> None:
        self._forward([structs.replace(label, source=self._source_for(notice.id, label), key=notice.key)])

    def _forward(self, records: list[Record]) -> None:
        self._context.forwarded += [(KEYS, item) for item in self._context.reader.read(records).each()]

    def _remember(self, name: str, value: Any) -> None:
        self._recent.add(name, value, 1 + self._context.limits.recent_ids // 8)

    @property
    def _now(self) -> float:
        return min(dict(self._times).values(), default=-math.inf)

    def _tick(self) -> None:
        """Rejections and counts go to the null key by way of the ordered log, so that its replay has them."""
        context = self._context
        self._early.ticks += 1
        unmatched, rejected = self._early.sweep(
            self._now, -math.inf, 1 + context.settings.labels.max_pending // BUCKETS
        )
        if rejected:
            self._forward([structs.replace(record, key=None) for record in rejected])
        self._matches.unmatched += unmatched
        if self._matches.matched + self._matches.unmatched >= REPORT_EVERY:
            context.forwarded.append((KEYS, Notice(None, self._matches)))
            self._matches = Matches(0, 0)

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {"bucket": [list(self._times), self._matches.matched, self._matches.unmatched]}
        return (
            own
            | self._open.parts(changed_only)
            | self._recent.parts(changed_only)
            | self._early.parts(changed_only)
        )

    def mark_saved(self) -> None:
        for part in (self._open, self._recent, self._early.store):
            part.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        times, *matches = parts.pop("bucket")
        self._times.extend(map(tuple, times))
        self._matches = Matches(*matches)
        for part in (self._open, self._recent, self._early):
            part.load(parts)


class IdIndex(Stage[Bucket]):
    def new_member(self, key: str | None) -> Bucket:
        return Bucket(self.context)

    def census(self) -> Census:
        return Census(early=sum(bucket.early for bucket in self.members.values()))

    def bucket(self, name: Any) -> Bucket:
        return self.members.get(name) or self.members.setdefault(name, Bucket(self.context))

    def take(self, item: Item) -> None:
        if isinstance(item, Notice):
            if isinstance(item.control, Opened):
                self.bucket(item.key).opened(item.control)
            elif isinstance(item.control, Closed):
                self.bucket(item.key).closed(item.control)
            return
        try:
            if isinstance(item, Unread):
                raise item.error
            self.bucket(item.key).label(item)
        except Unusable as error:
            record = structs.replace(item.record, key=None, problem=(error.reason, str(error)))
            self.context.forwarded += [(KEYS, each) for each in self.context.reader.read([record]).each()]


def recipients(holders: Sequence[str | None], settings: Settings) -> tuple[Sequence[str | None], int]:
    """The rule: which of the keys that hold an id get its label, and as a record of which source."""
    if settings.labels.settle_all:
        return holders, LABEL_COPY
    return holders if len(holders) == 1 else (), LABEL
