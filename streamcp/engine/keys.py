"""The keys that one process, or one partition, serves."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np
from msgspec import structs

from streamcp.conformal.score_row import SKIPPED
from streamcp.engine.context import Context
from streamcp.engine.controls import (
    BY_ID,
    KEYS,
    Activity,
    Expire,
    Idle,
    Item,
    Lost,
    Matches,
    Notice,
    Outcomes,
    Restart,
    addressed,
    bucket_of,
)
from streamcp.engine.deadlines import Deadlines
from streamcp.engine.events import OUTCOMES
from streamcp.engine.fleet import Fleet, outcomes_in
from streamcp.engine.key_state import KeyState
from streamcp.engine.labels.join import Join
from streamcp.engine.results import Results
from streamcp.engine.stage import Census, Stage
from streamcp.engine.state.snapshot import PICKLE, Parts, Reset
from streamcp.engine.stretches import SHORTEST, Stretches
from streamcp.errors import Refused, Stopped, Unusable
from streamcp.monitors import Alert
from streamcp.records.reading import Reading
from streamcp.records.record import SPLIT_EXAMPLE, Record
from streamcp.settings import Settings
from streamcp.text import shown

# The pipeline's counts go to the null key after so many records, or sooner after so many losses.
REPORT_RECORDS, REPORT_LOSSES = 100, 4


class Keys(Stage[KeyState]):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.deadlines = Deadlines(context, self.members)
        self._cold: set[str | None] = set()  # the keys whose latest region, in this process, was warming up
        try:
            self.new_member(None)
        except ValueError as error:
            raise Refused(f"settings: {error}") from None

    def new_member(self, key: str | None) -> KeyState:
        return KeyState(self.context, key)

    @property
    def pickles_models(self) -> bool:
        return PICKLE in self.new_member(None).parts(False)

    def census(self) -> Census:
        found = Census(unbounded=len(self._cold))
        for state in self.members.values():
            found.keys += state.records > 0
            found.pending += state.pending
            found.early += state.early
            found.incidents += state.open_incidents
            found.unwatched.update(state.monitor.unwatched_inputs)
        return found

    def clock_inputs(self) -> set[str]:
        """Keys mostly have the same inputs, so the first few speak for all."""
        return {
            str(name) for state in islice(self.members.values(), 20) for name in state.monitor.clock_inputs
        }

    def results(self, of_all_keys: bool = False) -> Results:
        """A stage that has only some of the keys forwards their outcomes to the fleet monitor."""
        results, context = super().results(), self.context
        for key, event in dict(zip(results.prediction_keys, results.predictions, strict=True)).items():
            self._cold.add(key) if event.warming_up and key in self.members else self._cold.discard(key)
        if context.watches_fleet and (fair := results.sampled()).outcomes:
            if not of_all_keys:
                context.forwarded += [(KEYS, Notice(None, part)) for part in outcomes_in(fair)]
            elif news := self._fleet().take(outcomes_in(fair, len(fair.outcomes))[0], context.settings):
                times, places = fair.outcome_times, np.flatnonzero(results.scores()[:, SKIPPED] == 0).tolist()
                results.place(
                    [
                        (OUTCOMES, places[at] + 1, [structs.replace(alert, time=times[at])])
                        for at, alert in news
                    ]
                )
        return results

    def _fleet(self) -> Fleet:
        counter = self._null_key()
        counter.fleet = counter.fleet or Fleet()
        return counter.fleet

    def evidence(self, key: str | None) -> dict[str, float]:
        state = self.members.get(key)  # an idle key may have been dropped
        return state.monitor.evidence() if state else {}

    def export(self, key: str | None, champion: str) -> bytes | None:
        """Its calibration, for a `Server`. None if it has none."""
        return self.members[key].export(champion) if key in self.members else None

    def ignore_answers(self) -> None:
        """Make regions even for records that were given theirs by a `Server`."""
        self.context.heeds_answers = False

    def feature_types(self) -> set[tuple[str, bool]]:
        """Each feature, with whether some key takes it for a number. It is there twice if the keys differ."""
        return {
            (name, lead > 0) for state in self.members.values() for name, lead in state.types.leads.items()
        }

    def reset(self, key: str | None, what: Reset) -> None:
        """Each kind restarts the monitors, whose past errors say nothing of a new model's."""
        if what == "key":
            self.members[key].close(settle=False)
            self.drop([key])
            return
        state = self.members[key]
        state.restart_monitors(None)
        state.restart_fleet()
        state.announce(state.gaps.restart(state.seq), None)
        if what == "model":
            state.reset_model()

    def announce(self, alerts: Iterable[Alert]) -> None:
        for alert in alerts:
            self.context.tape.alert([alert], alert.key, None)

    def retune(self, settings: Settings) -> None:
        super().retune(settings)
        for state in self.members.values():
            state.retune()
            self.deadlines.watch(state)

    def take_all(self, records: Sequence[Record], pass_on: Callable[[], None]) -> None:
        """`pass_on` is called as soon as something has been forwarded."""
        context, batch, start = self.context, self.context.reader.read(records), 0
        stretches = Stretches.of(batch, self.members) if context.allows_stretches else None
        items: Sequence[Item] = ()
        while start < len(records):
            length = stretches.length(start) if stretches and self._is_calm() else 0
            if stretches and length >= SHORTEST and (length := stretches.write(context.tape, start, length)):
                left = length
                while (left := context.activity.add_whole(left, REPORT_RECORDS)) >= 0:
                    self._report_activity()
                pass_on()
            else:
                items, length = items or batch.each(), SHORTEST if stretches else len(records)
                for item in items[start : start + length]:
                    self.take(item)
                    if context.forwarded:
                        pass_on()
            start += length

    def _is_calm(self) -> bool:
        counter = self.members.get(None)
        return not self.context.activity.lost and (counter is None or counter.gaps.is_calm)

    def take(self, item: Item) -> None:
        context = self.context
        if type(item) is not Reading:
            self._obey(item) if isinstance(item, Notice) else self._reject(item.record, item.error)  # type: ignore[union-attr]
            return
        if item.keyless:
            context.forwarded.append((BY_ID, addressed(item, bucket_of(item.id))))
            return
        known = self.members.get(item.key)
        try:
            state = known or self._admit(item.key)
            state.take(item)
        except Unusable as error:
            self._reject(item.record, error)
            return
        if not known:
            self.members[item.key] = state
        activity = context.activity
        activity.records += 1
        if activity.records >= REPORT_RECORDS or activity.lost >= REPORT_LOSSES:
            self._report_activity()
        if context.patience:
            self.deadlines.note(state, context.patience)

    def _report_activity(self) -> None:
        context = self.context
        activity, context.activity = context.activity, Activity()
        if context.settings.fields.key:  # without keys, the one state's own counts are the pipeline's
            context.forwarded.append((KEYS, Notice(None, activity)))

    def _reject(self, record: Record, error: Unusable) -> None:
        """A rejected record is counted, and changes nothing else. It makes no key."""
        reader, is_keyed = self.context.reader, bool(self.context.settings.fields.key)
        is_label, key = reader.holds_label(record), reader.key_of(record)
        self.context.tape.reject(reader.as_shown(record), error, is_label)
        state = self.members.get(key) if isinstance(key, str) else None if is_keyed else self._null_key()
        if state and record.source == SPLIT_EXAMPLE:
            state.join = state.join or Join(state)
            state.join.abandon(record.position)
        if error.harmless:
            return
        if state:
            state.gaps.activity.lose(f"rejected as {error.reason}", is_label)
            state.announce(state.gaps.taken(state.seq), None)
        self.context.activity.lose(f"rejected as {error.reason}", is_label)
        self.context.activity.records += 1
        if self.context.activity.records >= REPORT_RECORDS or self.context.activity.lost >= REPORT_LOSSES:
            self._report_activity()

    def _null_key(self) -> KeyState:
        return self.members.get(None) or self.members.setdefault(None, self.new_member(None))

    def _admit(self, key: str | None) -> KeyState:
        uncounted = None in self.members and self.members[None].only_counts
        if len(self.members) - uncounted >= (most := self.context.limits.keys):
            raise Stopped(
                f"key {shown(key)} is past limits.keys ({most:,}). Raise the limit, set limits.key_idle, or "
                "check that fields.key does not name an id"
            )
        return self.new_member(key)

    def _obey(self, notice: Notice) -> None:
        key, control = notice.key, notice.control
        if isinstance(control, Matches):
            self._null_key().count_labels(control.matched, control.unmatched, None)
        elif isinstance(control, Lost):
            counter = self._null_key()
            counter.announce(counter.gaps.deleted(control, counter.seq), None)
        elif isinstance(control, Outcomes):
            news = self._fleet().take(control, self.context.settings)
            self._null_key().announce([alert for _, alert in news], control.time)
        elif isinstance(control, Activity):
            counter = self._null_key()
            if not self.context.watches_fleet:  # it may have been turned off while its page was open
                counter.restart_fleet()
            counter.announce(counter.gaps.count_pipeline(control, counter.seq), None)
        elif state := self.members.get(key):
            if state.levels != self.context.levels:
                state.relevel()
            if isinstance(control, Restart):
                self.reset(key, control.what)
            elif isinstance(control, Idle) and state.records == control.records:
                fleet, state.fleet = state.fleet, None  # which is not the null key's own
                state.close()
                self.drop([key])
                if fleet:
                    self._null_key().fleet = fleet
                self.context.counters["keys_expired"] += 1
            elif isinstance(control, Expire) and state.join:
                state.join.expire(control.now, math.inf if control.unread is None else control.unread, None)
                self.deadlines.watch(state)

    def load(self, key: str | None, sealed: Parts) -> None:
        super().load(key, sealed)
        self.deadlines.watch(self.members[key])

    def drop(self, keys: Iterable[str | None]) -> None:
        for key in list(keys):
            del self.members[key]
            self._cold.discard(key)
            self.deadlines.quiet.forget(key)
