"""A whole pipeline in one process."""

from collections import Counter

import msgspec

from streamcp.engine.clock import EventClock
from streamcp.engine.compatibility import require_fit, shape_of
from streamcp.engine.context import Context
from streamcp.engine.controls import KEYS, Activity, bucket_of
from streamcp.engine.directory import Directory
from streamcp.engine.events import Output
from streamcp.engine.records import Record
from streamcp.engine.settings import Settings
from streamcp.engine.snapshot import Snapshot, state_key
from streamcp.engine.streams import Streams


class Engine:
    """Takes records in order and returns the events that they cause.

    A key's events depend only on the settings and on that key's records, in order.

    >>> engine = Engine(Settings.from_dict({"fields": {"target": "fare"}}))
    >>> for output in engine.handle(Record("0", {"distance": 1.5, "fare": 7})):
    ...     print(output.to_json().decode())
    {"id":"0","key":null,"seq":0,"time":null,"prediction":0.0,"warming_up":true,"regions":[...]}
    {"id":"0","key":null,"seq":0,"y":7.0,"score":7.0,"p_value":null,"missed":[]}
    """

    def __init__(self, settings: Settings) -> None:
        self._context = Context(settings, state_key())
        self._streams = Streams(self._context)
        self._directory = Directory(self._context)
        self.rows = 0  # a log's rows are numbered on from here, so that no number is an id twice

    @property
    def counters(self) -> Counter[str]:
        """What the bounded buffers have dropped, since this object was made."""
        return self._context.counters

    def handle(self, record: Record) -> list[Output]:
        out: list[Output] = []
        self._streams.handle(record, out)
        self._pass_on(out)
        return out

    def _pass_on(self, out: list[Output]) -> None:
        while self._context.forwarded:
            stage, record = self._context.forwarded.popleft()
            (self._streams if stage == KEYS else self._directory).handle(record, out)

    def snapshot(self) -> bytes:
        keys, by_id = self._streams.save_all(), self._directory.save_all()
        clock, activity = self._streams.clock.state(), msgspec.to_builtins(self._context.activity)
        return Snapshot(shape_of(self._context.settings), keys, by_id, clock, activity, self.rows).to_bytes()

    @classmethod
    def restore(cls, settings: Settings, snapshot: bytes) -> "Engine":
        """Go on from a snapshot. It may hold a pickled model, so load only what you trust.

        With STREAMCP_STATE_KEY set, that model must have been saved under the same key.
        """
        stored = Snapshot.from_bytes(snapshot)
        require_fit(stored.settings, settings, "Use the settings that it was saved with")
        engine = cls(settings)
        for key, parts in stored.keys:
            engine._streams.load(key, parts)
        for bucket, parts in stored.by_id:
            engine._directory.load(bucket, parts)
        engine._streams.clock = EventClock(*stored.clock)
        engine._context.activity = msgspec.convert(stored.activity, Activity)
        engine.rows = engine._rows_in_use() if stored.rows is None else stored.rows
        # State from Kafka lacks the notices that were still on their way.
        for key, stream in engine._streams.members.items():
            for id in stream.join.pending.ids() if stream.join and settings.finds_keys_by_id else ():
                engine._directory.bucket(bucket_of(id)).list_as_open(id, key)
        return engine

    def _rows_in_use(self) -> int:
        """For state that does not say: past each row whose label still waits for an example of its number."""
        joins = [stream.join for stream in self._streams.members.values() if stream.join]
        labels = [(id, join.early.get(id)) for join in joins for id in join.early.ledger.ids()]
        return max(
            (int(id) + 1 for id, label in labels if label and label.position == id and id.isdecimal()),
            default=0,
        )
