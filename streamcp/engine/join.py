"""Joining one key's labels to their predictions by id, whichever comes first."""

import zlib
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic

import msgspec
from msgspec import Struct

from streamcp.conformal import Intervals, LabelSet, Prediction
from streamcp.conformal.prediction import Region
from streamcp.engine.clock import EventClock, overdue
from streamcp.engine.controls import BY_ID, Closed, Opened, bucket_of, control_record
from streamcp.engine.early import EarlyLabels
from streamcp.engine.errors import Unusable
from streamcp.engine.events import Output, rejection
from streamcp.engine.ledger import Ledger
from streamcp.engine.reading import Reading
from streamcp.engine.recent import duplicate
from streamcp.engine.records import LABEL_COPY, SPLIT_EXAMPLE, Record
from streamcp.engine.values import shown

if TYPE_CHECKING:
    from streamcp.engine.stream import Stream

PATIENCE = 500


class Held(Struct, Generic[Region], array_like=True):
    since: float
    prediction: Prediction[Region]
    listed: bool
    """Whether the by-id stage was told of it."""


_DECODERS = {
    False: msgspec.msgpack.Decoder(Held[Intervals]).decode,
    True: msgspec.msgpack.Decoder(Held[LabelSet]).decode,
}


class Join:
    """In `stream.recent`, a finished id has its label, or None if it ended without one or with the default.

    With `labels.in_order`, a label waits as a note on its prediction: the label, its position, and
    whether the monitors are to see it.
    """

    def __init__(self, stream: "Stream") -> None:
        self._stream = stream
        self._context = stream.context
        self._decode: Any = _DECODERS[stream.context.settings.classifies]
        self._clock = EventClock()
        self.pending = Ledger("pending")
        self.early = EarlyLabels(stream.context, PATIENCE)

    def take(self, reading: Reading, out: list[Output]) -> None:
        wait, time, labels = self._context.wait, reading.time, self._context.settings.labels
        stamp = self._clock.now if time is None else time.timestamp()
        (self._label if reading.is_label else self._example)(reading, max(stamp, self._clock.now), out)
        if wait is not None and time is not None:
            self._clock.advance(stamp, wait)
            for number in overdue(self.pending, self._clock, wait):
                self._finish(number, time, out)
        while labels.in_order and self.pending.size and self.pending.note(number := next(iter(self.pending))):
            self._finish(number, time, out)
        self._tick(labels.max_pending, time, out)

    def finish_all(self, out: list[Output]) -> None:
        for number in list(self.pending):
            self._finish(number, None, out)
        self._tick(0, None, out)

    def _example(self, reading: Reading, since: float, out: list[Output]) -> None:
        stream, id, labels = self._stream, reading.id, self._context.settings.labels
        # Where examples share an id, only the same time makes one a repeat.
        moment = f"{id}\0{reading.time}" if labels.settle_all and reading.time else ""
        known = moment in stream.recent if labels.settle_all else id in self.pending or id in stream.recent
        if known and reading.named:
            raise duplicate(id)
        prediction, new_types, inputs = stream.predict(reading)
        again = id in self.pending  # its inputs would be all but a repeat of the first's
        stream.issue(reading, prediction, new_types, None if again else inputs, out)
        if moment:
            stream.remember(moment, None)
        early = self.early.claim(id)
        listed = self._context.by_id and reading.record.source != SPLIT_EXAMPLE
        shared = self._known_label(id) if labels.settle_all else None
        if self.pending.size >= labels.max_pending and not early and shared is None:
            self._context.counters["not_held"] += 1
            self._forget(id, None, listed)
            return
        if listed and id not in self.pending:
            self._tell(Opened(id, stream.key, None if reading.time is None else since))
        number = self.pending.add(id, Held(since, prediction, listed))
        try:
            if early:
                self._deliver([number], early.y, early.position, reading.time, out)
            elif shared is not None:
                self._deliver([number], shared, reading.record.position, reading.time, out, first=False)
        except Unusable as error:
            out.append(rejection(early.record() if early else reading.record, error.reason, str(error)))

    def _known_label(self, id: str) -> Any:
        # A label is noted on all that wait for it, so the latest has it if any does.
        note = (held := self.pending.find(id)) and self.pending.note(held[-1])
        return note[0] if note else self._stream.recent.get(id)

    def _label(self, reading: Reading, since: float, out: list[Output]) -> None:
        id, record, recent = reading.id, reading.record, self._stream.recent
        held = self.pending.find(id)
        if waiting := [number for number in held if not self.pending.note(number)]:
            self._deliver(waiting, reading.y, record.position, reading.time, out, len(waiting) == len(held))
        elif held or id in self.early.ledger or recent.get(id) is not None:
            if record.source != LABEL_COPY:
                raise duplicate(id, "label")
        elif id in recent:
            why = "its wait ran out, or labels.max_pending was reached"
            out.append(
                rejection(record, "late_label", f"the prediction for {shown(id)} is no longer held: {why}")
            )
            self._stream.count_labels(0, 1, reading.time, out)
        else:
            self.early.hold(reading, since)

    def _deliver(
        self,
        numbers: list[int],
        y: Any,
        position: str,
        time: datetime | None,
        out: list[Output],
        first: bool = True,
    ) -> None:
        """Errors against one label move together, so the monitors see just one of them."""
        watched = numbers[zlib.crc32(b"%d" % numbers[0]) % len(numbers)] if first else None
        for number in numbers:
            if self._context.settings.labels.in_order:
                self.pending.set_note(number, [y, position, number == watched])
            else:
                self._settle(number, y, number == watched, time, out, real=True)
        self._stream.count_labels(first, 0, time, out)

    def _settle(
        self, number: int, y: Any, watched: bool, time: datetime | None, out: list[Output], real: bool
    ) -> None:
        id, entry = self.pending.read(number)
        held = self._decode(entry)
        self._stream.report(id, self._stream.observe(held.prediction, y), time, out, watched)
        self.pending.remove(id, number)
        self._forget(id, y if real else None, held.listed)

    def _finish(self, number: int, time: datetime | None, out: list[Output]) -> None:
        """Settle with the label that waits, else with the default, else give up."""
        context, note = self._context, self.pending.note(number)
        id, entry = self.pending.read(number)
        y, position, watched = note or (context.reader.default_label, id, True)
        try:
            if y is not None:
                self._settle(number, y, watched, time, out, real=bool(note))
                context.counters["defaulted"] += not note
                return
        except Unusable as error:
            label = Record(position, {"id": id, context.settings.fields.target: y})
            out.append(rejection(label, error.reason, str(error)))
        self.pending.remove(id, number)
        self._forget(id, None, self._decode(entry).listed)
        context.counters["expired"] += 1

    def _forget(self, id: str, y: Any, listed: bool) -> None:
        if y is not None or id not in self._stream.recent:
            self._stream.remember(id, y)
        if listed and id not in self.pending:
            self._tell(Closed(id, self._stream.key, y is not None))

    def _tell(self, notice: Opened | Closed) -> None:
        self._context.forwarded.append((BY_ID, control_record(bucket_of(notice.id), notice)))

    def _tick(self, most: int, time: datetime | None, out: list[Output]) -> None:
        unmatched, rejected = self.early.tick(self._clock, most)
        if rejected:
            out += [rejection(record, *record.problem or ("", "")) for record in rejected]
        if unmatched:
            self._stream.count_labels(0, unmatched, time, out)

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {"join": {"clock": self._clock.state()}}
        return own | self.pending.parts(changed_only) | self.early.parts(changed_only)

    def mark_saved(self) -> None:
        self.pending.mark_saved()
        self.early.ledger.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        self._clock = EventClock(*parts.pop("join")["clock"])
        self.pending.load(parts)
        self.early.load(parts)
