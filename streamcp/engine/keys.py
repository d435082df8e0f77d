"""The keys that one process, or one partition, serves."""

from msgspec import UNSET, structs

from streamcp.engine.context import Context
from streamcp.engine.controls import (
    BY_ID,
    KEYS,
    Activity,
    Idle,
    Matches,
    bucket_of,
    control_of,
    control_record,
)
from streamcp.engine.events import Output, rejection
from streamcp.engine.features import FeatureTypes
from streamcp.engine.key_state import KeyState
from streamcp.engine.labels.clock import EventClock
from streamcp.engine.labels.join import Join
from streamcp.engine.stage import Census, Stage
from streamcp.engine.state.snapshot import PICKLE, Reset
from streamcp.errors import Refused, Stopped, Unusable
from streamcp.records.record import CONTROL, SPLIT_EXAMPLE, Record
from streamcp.settings import Settings
from streamcp.text import shown

SWEEPS_PER_IDLE_TIME = 8
# The pipeline's counts go to the null key after so many records, or sooner after so many losses.
REPORT_RECORDS, REPORT_LOSSES = 100, 4


class Keys(Stage[KeyState]):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.clock = EventClock()  # of all these keys; it only proposes an expiry, which the log then records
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
        found = Census()
        for state in self.members.values():
            found.keys += state.records > 0
            found.pending += state.pending
            found.early += state.early
            found.incidents += state.open_incidents
            found.unwatched.update(state.monitor.unwatched_inputs)
        return found

    def evidence(self, key: str | None) -> dict[str, float]:
        state = self.members.get(key)  # an idle key may have been dropped
        return state.monitor.evidence() if state else {}

    def feature_types(self) -> set[tuple[str, bool]]:
        """Each feature, with whether some key takes it for a number. It is there twice if the keys differ."""
        return {
            (name, lead > 0) for state in self.members.values() for name, lead in state.features.leads.items()
        }

    def reset(self, key: str | None, what: Reset, out: list[Output]) -> None:
        """Each kind restarts the monitors, whose past errors say nothing of a new model's."""
        if what == "key":
            self.members.pop(key).close(out, settle=False)
            return
        state = self.members[key]
        state.restart_monitors(None, out)
        state.announce(state.gaps.restart(state.seq), None, out)
        if what == "model":
            state.predictor.reset_model(self.context.settings)
            state.features = FeatureTypes()

    def retune(self, settings: Settings) -> None:
        super().retune(settings)
        for state in self.members.values():
            state.retune()

    def handle(self, record: Record, out: list[Output]) -> None:
        if record.source == CONTROL:
            self._obey(record, out)
            return
        try:
            reading = self.context.reader.read(record)
            if reading.keyless:
                self.context.forwarded.append(
                    (BY_ID, structs.replace(reading.record, key=bucket_of(reading.id)))
                )
                return
            state = self.members.get(reading.key) or self._admit(reading.key)
            state.take(reading, out)
        except Unusable as error:
            self._reject(record, error, out)
            return
        self.members[reading.key] = state
        self.count_taken(1)
        if self.context.idle and reading.time:
            state.note_time(reading.time.timestamp())
            self._sweep(reading.time.timestamp(), self.context.idle)

    def count_taken(self, records: int) -> None:
        context, activity = self.context, self.context.activity
        activity.records += records
        if activity.records >= REPORT_RECORDS or activity.lost >= REPORT_LOSSES:
            context.activity = Activity()
            if context.settings.fields.key:  # without keys, the one state's own counts are the pipeline's
                context.forwarded.append((KEYS, control_record(None, activity)))

    def _reject(self, record: Record, error: Unusable, out: list[Output]) -> None:
        """A rejected record is counted, and changes nothing else. It makes no key."""
        reader, is_keyed = self.context.reader, bool(self.context.settings.fields.key)
        is_label, key = reader.holds_label(record), reader.key_of(record)
        out.append(rejection(reader.as_shown(record), error, is_label))
        state = self.members.get(key) if isinstance(key, str) else None if is_keyed else self._null_key()
        if state and record.source == SPLIT_EXAMPLE:
            state.join = state.join or Join(state)
            state.join.abandon(record.position)
        if error.harmless:
            return
        if state:
            state.gaps.activity.lose(f"rejected as {error.reason}", is_label)
            state.announce(state.gaps.taken(1, state.seq), None, out)
        self.context.activity.lose(f"rejected as {error.reason}", is_label)
        self.count_taken(1)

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

    def _obey(self, record: Record, out: list[Output]) -> None:
        key, control = None if record.key is UNSET else record.key, control_of(record)
        state = self.members.get(key)
        if isinstance(control, Matches):
            self._null_key().count_labels(control.matched, control.unmatched, None, out)
        elif isinstance(control, Activity):
            state = self._null_key()
            state.announce(state.gaps.count_pipeline(control, state.seq), None, out)
        elif isinstance(control, Idle) and state and state.records == control.records:
            state.close(out)
            del self.members[key]
            self.context.counters["keys_expired"] += 1

    def _sweep(self, time: float, idle: float) -> None:
        before, step = self.clock.now, idle / SWEEPS_PER_IDLE_TIME
        self.clock.advance(time, idle)
        if self.clock.now != before and self.clock.now // step != before // step:
            self.context.forwarded += [
                (KEYS, control_record(key, Idle(state.records)))
                for key, state in self.members.items()
                if state.last_times and max(*state.last_times, self.clock.start) + idle < self.clock.now
            ]
