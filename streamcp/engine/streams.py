"""The keys that one process, or one partition, serves."""

from msgspec import UNSET, structs

from streamcp.engine.clock import EventClock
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
from streamcp.engine.errors import Refused, Stopped, Unusable
from streamcp.engine.events import Output, rejection
from streamcp.engine.join import Join
from streamcp.engine.keyed import Keyed
from streamcp.engine.records import CONTROL, SPLIT_EXAMPLE, Record
from streamcp.engine.settings import Settings
from streamcp.engine.stream import Stream
from streamcp.engine.values import shown

SWEEPS_PER_IDLE_TIME = 8
# The pipeline's counts go to the null key after so many records, or sooner after so many losses.
REPORT_RECORDS, REPORT_LOSSES = 100, 4


class Streams(Keyed[Stream]):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.clock = EventClock()  # of all these keys; it only proposes an expiry, which the log then records
        try:
            self.new_member(None)
        except ValueError as error:
            raise Refused(f"settings: {error}") from None

    def new_member(self, key: str | None) -> Stream:
        return Stream(self.context, key)

    def retune(self, settings: Settings) -> None:
        super().retune(settings)
        for stream in self.members.values():
            stream.retune()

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
            stream = self.members.get(reading.key) or self._admit(reading.key)
            stream.take(reading, out)
        except Unusable as error:
            self._reject(record, error, out)
            return
        self.members[reading.key] = stream
        self.count_taken(1)
        if self.context.idle and reading.time:
            stream.note_time(reading.time.timestamp())
            self._sweep(reading.time.timestamp(), self.context.idle)

    def count_taken(self, records: int) -> None:
        context, activity = self.context, self.context.activity
        activity.records += records
        if activity.records >= REPORT_RECORDS or activity.lost >= REPORT_LOSSES:
            context.activity = Activity()
            if context.settings.fields.key:  # without keys, the one stream's own counts are the pipeline's
                context.forwarded.append((KEYS, control_record(None, activity)))

    def _reject(self, record: Record, error: Unusable, out: list[Output]) -> None:
        """A rejected record is counted, and changes nothing else. It makes no key."""
        reader, is_keyed = self.context.reader, bool(self.context.settings.fields.key)
        is_label, key = reader.holds_label(record), reader.key_of(record)
        out.append(rejection(reader.as_shown(record), error, is_label))
        stream = self.members.get(key) if isinstance(key, str) else None if is_keyed else self._null_key()
        if stream and record.source == SPLIT_EXAMPLE:
            stream.join = stream.join or Join(stream)
            stream.join.abandon(record.position)
        if error.harmless:
            return
        if stream:
            stream.gaps.activity.lose(f"rejected as {error.reason}", is_label)
            stream.announce(stream.gaps.taken(1, stream.seq), None, out)
        self.context.activity.lose(f"rejected as {error.reason}", is_label)
        self.count_taken(1)

    def _null_key(self) -> Stream:
        return self.members.get(None) or self.members.setdefault(None, self.new_member(None))

    def _admit(self, key: str | None) -> Stream:
        uncounted = None in self.members and self.members[None].only_counts
        if len(self.members) - uncounted >= (most := self.context.limits.keys):
            raise Stopped(
                f"key {shown(key)} is past limits.keys ({most:,}). Raise the limit, set limits.key_idle, or "
                "check that fields.key does not name an id"
            )
        return self.new_member(key)

    def _obey(self, record: Record, out: list[Output]) -> None:
        key, control = None if record.key is UNSET else record.key, control_of(record)
        stream = self.members.get(key)
        if isinstance(control, Matches):
            self._null_key().count_labels(control.matched, control.unmatched, None, out)
        elif isinstance(control, Activity):
            stream = self._null_key()
            stream.announce(stream.gaps.count_pipeline(control, stream.seq), None, out)
        elif isinstance(control, Idle) and stream and stream.records == control.records:
            stream.close(out)
            del self.members[key]
            self.context.counters["keys_expired"] += 1

    def _sweep(self, time: float, idle: float) -> None:
        before, step = self.clock.now, idle / SWEEPS_PER_IDLE_TIME
        self.clock.advance(time, idle)
        if self.clock.now != before and self.clock.now // step != before // step:
            self.context.forwarded += [
                (KEYS, control_record(key, Idle(stream.records)))
                for key, stream in self.members.items()
                if stream.last_times and max(*stream.last_times, self.clock.start) + idle < self.clock.now
            ]
