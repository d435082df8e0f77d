"""Joining one key's labels to their predictions by id, whichever comes first."""

import math
import zlib
from collections.abc import Collection
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from streamcp.conformal import Intervals, LabelSet, Prediction
from streamcp.conformal.levels import Levels
from streamcp.engine.controls import BY_ID, Closed, Notice, Opened, bucket_of
from streamcp.engine.labels.clock import EventClock, Wait
from streamcp.engine.labels.early import EarlyLabels
from streamcp.engine.labels.held import Held
from streamcp.engine.labels.pending_store import PendingStore
from streamcp.engine.labels.recent import duplicate
from streamcp.engine.scorer import Scorer
from streamcp.engine.tape import NOTES
from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.records.reading import LABEL_ONLY, Reading
from streamcp.records.record import LABEL_COPY, SPLIT_EXAMPLE, SPLIT_LABEL, Record
from streamcp.records.values import NA
from streamcp.text import shown

PATIENCE = 500
MOST_ABANDONED = 10_000


class Join:
    """In `scorer.recent`, a finished id's label is None if it ended without one or with the default.

    With `labels.in_order`, a label waits as a note on its prediction: the label, its position,
    whether the monitors are to see it, and its chance if it has one.
    """

    __slots__ = ("_abandoned", "_clock", "_context", "_latest", "_scorer", "early", "pending")

    def __init__(self, scorer: Scorer) -> None:
        self._scorer = scorer
        self._context = scorer.context
        self._clock = EventClock()
        self._latest = (0, 0.0)  # as in `Wait`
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

    def take(self, reading: Reading) -> float | None:
        """Return the record's time, if that says how far the key's events have come."""
        context, clock, time = self._context, self._clock, reading.time
        wait, stamp = context.wait, None if time is None else time.timestamp()
        is_sane = stamp is not None and (wait is None or clock.trusts(stamp, wait, context.arrival))
        since = stamp if stamp is not None and is_sane and stamp > clock.now else clock.now
        if reading.role != LABEL_ONLY:
            self._example(reading, since)
        elif not self._label(reading, since):
            stamp = None
        if wait is not None and stamp is not None:
            before = clock.now
            clock.advance(stamp, wait, context.arrival, may_trail=reading.role == LABEL_ONLY)
            if clock.now < before:
                self._latest = (self.pending.next, clock.now)
            if not is_sane:
                context.counters["times_distrusted"] += 1
            if not context.defers_expiry:
                self.expire(clock.now, math.inf, time)
            elif self._scorer.key not in context.overdue and self.overdue_at() is not None:
                context.overdue.add(self._scorer.key)
        self._release(time)
        self.early.ticks += 1
        if self.early.store.size:
            self._sweep_early(context.settings.labels.max_pending, time)
        return stamp if is_sane else None

    def _wait(self, now: float, unread: float = math.inf) -> Wait:
        clock = self._clock
        reached = max(clock.now, clock.ahead[-1]) if clock.ahead else clock.now
        return Wait(self._context.wait or math.inf, now, clock.start, self._latest, unread, reached)

    def overdue_at(self) -> float | None:
        """The key's own time, if a wait has run out by then."""
        return self._clock.now if self._wait(self._clock.now).overdue(self.pending, most=1) else None

    def deadlines(self) -> tuple[float, float] | None:
        """Of the oldest wait: when it ends, and the latest time that a label can have and be on time."""
        if not self.pending.size or (wait := self._context.wait) is None:
            return None
        since = self.held(number := next(iter(self.pending))).since
        return self._wait(self._clock.now).end(number, since), since + wait

    def expire(self, now: float, unread: float, time: datetime | None) -> None:
        for number in self._wait(now, unread).overdue(self.pending) if self._context.wait else ():
            self._finish(number, time)
        self._release(time)

    def _release(self, time: datetime | None) -> None:
        """Settle the labels that were waiting only for those before them."""
        pending = self.pending
        while pending.has_notes and pending.note(number := next(iter(pending))):
            self._finish(number, time)

    def relevel(self, old: Levels) -> None:
        moved = self._scorer.predictor.releveled
        self.pending.rewrite(
            lambda _, held: (
                held if held.served else structs.replace(held, prediction=moved(held.prediction, old))
            )
        )

    def detach(self, but: Collection[tuple[str, bytes]] = ()) -> None:
        """Its predictions are to outlive their calibration, but for those with these ids and tickets."""
        self._context.tape.run()
        self.seal()

        def detached(id: str, held: Held[Any]) -> Held[Any]:
            if held.served or (id, held.prediction.ticket) in but:
                return held
            return structs.replace(
                held, prediction=self._scorer.predictor.as_served(held.prediction), served=True
            )

        self.pending.rewrite(detached)

    def hold_served(self, id: str, served: Prediction[Any], time: datetime | None) -> None:
        since = self._clock.now if time is None else time.timestamp()
        self.pending.add(id, Held(since, served, self._context.by_id, served=True))
        self.pending.seal()

    def drop_all(self) -> None:
        """Without outcomes."""
        for number in list(self.pending):
            id, held = self.pending.read(number)
            self._forget(id, number, None, held)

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
            since,
            prediction,
            self._context.by_id and not is_split,
            mark,
            len(tape.issues) // NOTES - 1,
            scorer.version,
        )
        if self._context.lags:
            held.time = self._context.time_for_lags(reading)
        if scorer.challengers:
            held.shadows = scorer.challengers.rehearse(reading, prediction)
        if scorer.renewal and scorer.renewal.rival:
            held.rehearsal = scorer.renewal.rehearse(prediction, Features.of(prediction.x), reading.time)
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
                self._deliver([number], early.y, early.chance, early.position, reading.time)
            elif shared is not None:
                self._deliver([number], shared, None, reading.record.position, reading.time, first=False)
        except Unusable as error:
            scorer.reject(early.record() if early else reading.record, error)
        while self.pending.size > labels.max_pending:
            self._give_up(next(iter(self.pending)), reading.time)

    def _known_label(self, id: str) -> Any:
        # A label is noted on all that wait for it, so the latest has it if any does.
        note = (held := self.pending.find(id)) and self.pending.note(held[-1])
        return note[0] if note else (self._scorer.recent.get(id) or [None])[0]

    def _label(self, reading: Reading, since: float) -> bool:
        """Return False if it has come before its example, and so may be from any distance ahead."""
        id, record, scorer = reading.id, reading.record, self._scorer
        if record.source == SPLIT_LABEL and record.position in self._abandoned:
            del self._abandoned[record.position]
            return True
        held = self.pending.find(id)
        if waiting := self.pending.without_notes(held):
            self._deliver(
                waiting, reading.y, reading.chance, record.position, reading.time, len(waiting) == len(held)
            )
            return True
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
            return False
        return True

    def _deliver(
        self,
        numbers: list[int],
        y: Any,
        chance: float | None,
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
            if self._context.in_order:
                self.pending.set_note(number, [y, position, number == watched, *[chance] * bool(chance)])
                seq = self.held(number).prediction.seq
            else:
                seq = self._settle(number, y, chance, number == watched, time, real=True)
            scorer.gaps.labelled(seq, scorer.seq, is_default=False)
        scorer.count_labels(first, 0, time)

    def _settle(
        self, number: int, y: Any, chance: float | None, watched: bool, time: datetime | None, real: bool
    ) -> int:
        """Return the prediction's seq."""
        scorer, (id, held) = self._scorer, self.pending.read(number)
        is_class = scorer.predictor.takes_na(held.prediction) if y in NA and real else True
        if is_class:
            scorer.settle(id, held, y, chance, time, watched)
        elif is_class is None and not held.served:
            scorer.put_off(id, held.prediction, y)
        self._forget(id, number, y if real else None, held)
        return held.prediction.seq

    def _finish(self, number: int, time: datetime | None) -> None:
        """Settle with the label that waits, else with the default, else give up."""
        context, note, scorer = self._context, self.pending.note(number), self._scorer
        id = self.pending.read(number)[0]
        y, position, watched, *chance = note or (context.reader.default_label, id, True)
        try:
            if y is not None:
                seq = self._settle(number, y, chance[0] if chance else None, watched, time, real=bool(note))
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
        unmatched, rejected = self.early.sweep(self._clock.now, self._clock.start, most)
        for record in rejected:
            self._scorer.reject(record, Unusable(*record.problem or ("", "")))
        if unmatched:
            self._scorer.count_labels(0, unmatched, time)

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {"join": {"clock": self._clock, "latest": self._latest, "abandoned": list(self._abandoned)}}
        return own | self.pending.parts(changed_only) | self.early.parts(changed_only)

    def mark_saved(self) -> None:
        self.pending.mark_saved()
        self.early.store.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        own = parts.pop("join")
        self._clock, self._abandoned = (
            msgspec.convert(own["clock"], EventClock),
            dict.fromkeys(own["abandoned"]),
        )
        self._latest = own["latest"][0], own["latest"][1]
        self.pending.load(parts)
        self.early.load(parts)
