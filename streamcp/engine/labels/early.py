"""Labels that came before their examples."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from streamcp.engine.context import Context
from streamcp.engine.labels.clock import Wait
from streamcp.engine.labels.pending_store import PendingStore
from streamcp.records.reading import Reading
from streamcp.records.record import LABEL, Record
from streamcp.text import shown


class EarlyLabel(Struct, array_like=True):
    since: float
    y: Any
    position: str
    raw: bytes
    tick: int
    arrived: float | None
    topic: str | None = None
    chance: float | None = None

    def record(self, problem: tuple[str, str] | None = None) -> Record:
        return Record(self.position, raw=self.raw, source=LABEL, problem=problem, topic=self.topic)


class EarlyLabels:
    """Each counts once as unmatched if it is still here after `patience` more records, and `labels.grace`."""

    __slots__ = ("_context", "_judged", "_least_ticks", "_patience", "store", "ticks")

    def __init__(self, context: Context, patience: int, least_ticks: int = 0) -> None:
        self._context = context
        self._patience, self._least_ticks = patience, least_ticks
        self.ticks = 0  # records, which its owner counts
        self._judged = 0
        self.store = PendingStore[EarlyLabel]("early", EarlyLabel)

    def hold(self, reading: Reading, since: float) -> None:
        record = reading.record
        if not self.store.size:
            self._judged = self.store.next
        label = EarlyLabel(
            since,
            reading.y,
            record.position,
            record.as_bytes(),
            self.ticks,
            self._context.arrival,
            record.topic,
            reading.chance,
        )
        self.store.add(reading.id, label)
        self.store.seal()

    def get(self, id: str) -> EarlyLabel | None:
        return self.store.read(self.store.find(id)[0])[1] if id in self.store else None

    def claim(self, id: str) -> EarlyLabel | None:
        if id not in self.store:
            return None
        return self._remove(self.store.find(id)[0])[1]

    def sweep(self, now: float, start: float, most: int) -> tuple[int, list[Record]]:
        """Return how many labels now count as unmatched, and those to reject."""
        unmatched, rejected = self._judge(), []
        for number, why in self._hopeless(now, start, most):
            id, label = self._remove(number)
            unmatched += number >= self._judged
            rejected.append(
                label.record(("unmatched_label", f"no example with the id {shown(id)} came, and {why}"))
            )
            self._context.counters["labels_unmatched"] += 1
        return unmatched, rejected

    def _judge(self) -> int:
        count, now = 0, self._context.arrival
        while self._judged < self.store.next:
            if self.store.holds(self._judged):
                label = self.store.read(self._judged)[1]
                lately = (
                    now is not None
                    and label.arrived is not None
                    and now - label.arrived < self._context.grace
                )
                if lately or self.ticks - label.tick <= self._patience:
                    break
                count += 1
            self._judged += 1
        return count

    def _hopeless(self, now: float, start: float, most: int) -> Iterator[tuple[int, str]]:
        while self.store.size > most:
            yield (
                next(iter(self.store)),
                "too many labels are waiting for theirs" if most else "its key is idle",
            )
        wait, arrival = self._context.wait, self._context.arrival
        while wait is not None and (due := Wait(wait, now, start).overdue(self.store, most=1)):
            # Its example may be unread, or in a topic that is filled later, so it also waits by the time of day.
            label = self.store.read(due[0])[1]
            if arrival is not None and label.arrived is not None and arrival - label.arrived <= wait:
                return
            if self.ticks - label.tick <= self._least_ticks:
                return
            yield due[0], "labels.wait has run out"

    def _remove(self, number: int) -> tuple[str, EarlyLabel]:
        id, entry = self.store.read(number)
        self.store.remove(id, number)
        return id, entry

    def parts(self, changed_only: bool) -> dict[str, Any]:
        return {"early_counts": [self.ticks, self._judged]} | self.store.parts(changed_only)

    def load(self, parts: dict[str, Any]) -> None:
        self.ticks, self._judged = parts.pop("early_counts")
        self.store.load(parts)
