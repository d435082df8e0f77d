"""Joining one key's labels to their predictions by id, whichever comes first."""

import zlib
from datetime import datetime
from typing import Any, Generic

from msgspec import Struct, structs

from streamcp.conformal import Intervals, LabelSet, Prediction
from streamcp.conformal.prediction import Region
from streamcp.engine.controls import BY_ID, Closed, Notice, Opened, bucket_of
from streamcp.engine.labels.clock import EventClock, overdue
from streamcp.engine.labels.early import EarlyLabels
from streamcp.engine.labels.pending_store import PendingStore
from streamcp.engine.labels.recent import duplicate
from streamcp.engine.scorer import Scorer
from streamcp.engine.tape import NOTES
from streamcp.errors import Unusable
from streamcp.records.reading import LABEL_ONLY, Reading
from streamcp.records.record import LABEL_COPY, SPLIT_EXAMPLE, SPLIT_LABEL, Record
from streamcp.records.values import NA
from streamcp.text import shown

PATIENCE = 500
MOST_ABANDONED = 10_000


class Held(Struct, Generic[Region], array_like=True, omit_defaults=True, gc=False):
    since: float
    prediction: Prediction[Region]
    listed: bool
    """Whether the by-id stage was told of it."""
    mark: int | None = None
    """The example's fingerprint."""
    number: int | None = None
    """The prediction's on the tape, until the batch ends."""


class Join:
    """In `scorer.recent`, a finished id's label is None if it ended without one or with the default.

    With `labels.in_order`, a label waits as a note on its prediction: the label, its position, and
    whether the monitors are to see it.
    """

    __slots__ = ("_abandoned", "_clock", "_context", "_scorer", "early", "pending")

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._context = scorer.context
        self._clock = EventClock()
        self.pending = PendingStore[Held[Any]](
            "pending", Held[LabelSet] if scorer.context.classifies else Held[Intervals]
        )
        self.early = EarlyLabels(scorer.context, PATIENCE)
        self._abandoned: dict[str, None] = {}

    def held(self, number: int) -> Held[Any]:
        return self.pending.read(number)[1]

    def seal(self) -> None:
        tape = self._context.tape
        for _, held in self.pending.fresh.values():
            if held.number is not None and self._scorer.predictor.groups is not None:
                held.prediction = structs.replace(held.prediction, ticket=tape.ticket(held.number))
            held.number = None
        self.pending.seal()

    def fingerprints(self, id: str) -> list[int | None]:
        return [self.held(number).mark for number in self.pending.find(id)] if id in self.pending else []

    def abandon(self, position: str) -> None:
        """The example of this split row was rejected. Its label must go too, or another row could take it."""
        if (early := self.early.get(position)) and early.position == position:
            self.early.claim(position)
            return
        self._abandoned[position] = None
        if len(self._abandoned) > MOST_ABANDONED:
            del self._abandoned[next(iter(self._abandoned))]

    def take(self, reading: Reading) -> None:
        wait, time, labels = self._context.wait, reading.time, self._context.settings.labels
        now = self._clock.now
        stamp = now if time is None else time.timestamp()
        if reading.role == LABEL_ONLY:
            self._label(reading, stamp if stamp > now else now)
        else:
            self._example(reading, stamp if stamp > now else now)
        if wait is not None and time is not None:
            self._clock.advance(stamp, wait)
            for number in overdue(self.pending, self._clock, wait):
                self._finish(number, time)
        while labels.in_order and self.pending.size and self.pending.note(number := next(iter(self.pending))):
            self._finish(number, time)
        self.early.ticks += 1
        if self.early.store.size:
            self._sweep_early(labels.max_pending, time)

    def finish_all(self) -> None:
        for number in list(self.pending):
            self._finish(number, None)
        self._sweep_early(0, None)

    def _example(self, reading: Reading, since: float) -> None:
        scorer, id, labels = self._scorer, reading.id, self._context.settings.labels
        shares_ids, is_split = labels.settle_all and reading.named, reading.record.source == SPLIT_EXAMPLE
        # Where examples share an id, only the same time makes one a repeat.
        moment = f"{id}\0{reading.time}" if shares_ids and reading.time else ""
        if moment and moment in scorer.recent:
            raise duplicate(id, "record", differs=False)
        mark, again = reading.mark if reading.named and not shares_ids else None, id in self.pending
        if mark is not None and (again or id in scorer.recent):
            scorer.require_new(reading, self.fingerprints(id))
        wait = self._context.wait
        due = not is_split and (wait is None or self._clock.now > self._clock.start + wait)
        # The inputs of an id's second example would be all but a repeat of the first's.
        prediction: Any = scorer.issue(reading, None, due, not (again and reading.named))
        tape = self._context.tape
        held = Held(
            since, prediction, self._context.by_id and not is_split, mark, len(tape.issues) // NOTES - 1
        )
        if (
            again and not reading.named
        ):  # row numbers have started again, and this row's label is not the last's
            self._give_up(self.pending.find(id)[0], reading.time)
            again = False
        if moment:
            scorer.remember(moment, None, None)
        if self._abandoned:
            self._abandoned.pop(reading.record.position, None)
        early = self.early.claim(id) if self.early.store.size else None
        shared = self._known_label(id) if shares_ids else None
        if held.listed and not again:
            self._tell(Opened(id, scorer.key, None if reading.time is None else since))
        tape.unsealed[self] = None
        number = self.pending.add(id, held)
        try:
            if early:
                self._deliver([number], early.y, early.position, reading.time)
            elif shared is not None:
                self._deliver([number], shared, reading.record.position, reading.time, first=False)
        except Unusable as error:
            scorer.reject(early.record() if early else reading.record, error)
        while self.pending.size > labels.max_pending:
            self._give_up(next(iter(self.pending)), reading.time)

    def _known_label(self, id: str) -> Any:
        # A label is noted on all that wait for it, so the latest has it if any does.
        note = (held := self.pending.find(id)) and self.pending.note(held[-1])
        return note[0] if note else (self._scorer.recent.get(id) or [None])[0]

    def _label(self, reading: Reading, since: float) -> None:
        id, record, scorer = reading.id, reading.record, self._scorer
        if record.source == SPLIT_LABEL and record.position in self._abandoned:
            del self._abandoned[record.position]
            return
        held = self.pending.find(id)
        if waiting := self.pending.without_notes(held):
            self._deliver(waiting, reading.y, record.position, reading.time, len(waiting) == len(held))
            return
        early = self.early.get(id)
        if (known := early.y if early else self._known_label(id)) is not None:
            if record.source != LABEL_COPY:
                raise duplicate(id, "label", differs=known != reading.y)
        elif id in scorer.recent:
            why = "its wait ran out, or labels.max_pending was reached"
            scorer.reject(
                record, Unusable("late_label", f"the prediction for {shown(id)} is no longer held: {why}")
            )
            scorer.count_labels(0, 1, reading.time)
        else:
            self.early.hold(reading, since)

    def _deliver(
        self,
        numbers: list[int],
        y: Any,
        position: str,
        time: datetime | None,
        first: bool = True,
    ) -> None:
        """Errors against one label move together, so the monitors see just one of them."""
        scorer = self._scorer
        if y in NA and scorer.predictor.takes_na(self.held(numbers[0]).prediction) is False:
            return
        chosen = zlib.crc32(b"%d" % numbers[0]) % len(numbers) if len(numbers) > 1 else 0
        watched = numbers[chosen] if first else None
        for number in numbers:
            if self._context.settings.labels.in_order:
                self.pending.set_note(number, [y, position, number == watched])
                seq = self.held(number).prediction.seq
            else:
                seq = self._settle(number, y, number == watched, time, real=True)
            scorer.gaps.labelled(seq, scorer.seq, is_default=False)
        scorer.count_labels(first, 0, time)

    def _settle(self, number: int, y: Any, watched: bool, time: datetime | None, real: bool) -> int:
        """Return the prediction's seq."""
        scorer, (id, held) = self._scorer, self.pending.read(number)
        is_class = scorer.predictor.takes_na(held.prediction) if y in NA and real else True
        if is_class:
            scorer.settle(id, held.prediction, held.number, y, time, watched)
        elif is_class is None:
            scorer.put_off(id, held.prediction, y)
        self._forget(id, number, y if real else None, held)
        return held.prediction.seq

    def _finish(self, number: int, time: datetime | None) -> None:
        """Settle with the label that waits, else with the default, else give up."""
        context, note, scorer = self._context, self.pending.note(number), self._scorer
        id = self.pending.read(number)[0]
        y, position, watched = note or (context.reader.default_label, id, True)
        try:
            if y is not None:
                seq = self._settle(number, y, watched, time, real=bool(note))
                if not note:
                    context.counters["defaulted"] += 1
                    scorer.gaps.labelled(seq, scorer.seq, is_default=True)
                return
        except Unusable as error:
            scorer.reject(Record(position, {"id": id, context.settings.fields.target: y}), error)
        self._forget(id, number, None, self.held(number))
        context.counters["expired"] += 1

    def _give_up(self, number: int, time: datetime | None) -> None:
        """Before its wait has run out, so it must not take the default."""
        if self.pending.note(number):
            self._finish(number, time)
            return
        self._forget(self.pending.read(number)[0], number, None, self.held(number))
        self._context.counters["not_held"] += 1
        if self._context.reader.default_label is not None:
            self._scorer.lose("given up at labels.max_pending, before it could take labels.default")

    def _forget(self, id: str, number: int, y: Any, held: Held[Any]) -> None:
        self.pending.remove(id, number)
        if y is not None or id not in self._scorer.recent:
            self._scorer.remember(id, y, held.mark)
        if held.listed and id not in self.pending:
            self._tell(Closed(id, self._scorer.key, y is not None))

    def _tell(self, notice: Opened | Closed) -> None:
        self._context.forwarded.append((BY_ID, Notice(bucket_of(notice.id), notice)))

    def _sweep_early(self, most: int, time: datetime | None) -> None:
        unmatched, rejected = self.early.sweep(self._clock, most)
        for record in rejected:
            self._scorer.reject(record, Unusable(*record.problem or ("", "")))
        if unmatched:
            self._scorer.count_labels(0, unmatched, time)

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {"join": {"clock": self._clock.state(), "abandoned": list(self._abandoned)}}
        return own | self.pending.parts(changed_only) | self.early.parts(changed_only)

    def mark_saved(self) -> None:
        self.pending.mark_saved()
        self.early.store.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        own = parts.pop("join")
        self._clock, self._abandoned = EventClock(*own["clock"]), dict.fromkeys(own["abandoned"])
        self.pending.load(parts)
        self.early.load(parts)
