"""A whole pipeline in one process."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.engine.context import Context
from streamcp.engine.controls import KEYS, Activity, bucket_of
from streamcp.engine.events import Output
from streamcp.engine.keys import Keys
from streamcp.engine.labels.id_index import IdIndex
from streamcp.engine.results import Results
from streamcp.engine.state.snapshot import Snapshot, state_key
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.settings.changes import shape_of


def new_stage(name: str, settings: Settings) -> Any:
    """One stage by itself, for a driver that passes on what it forwards."""
    return (Keys if name == KEYS else IdIndex)(Context(settings, state_key()))


class Engine:
    """Takes records in order and returns the events that they cause.

    A key's events depend only on the settings and on that key's records, in order.

    Parameters
    ----------
    settings
        From `Settings.from_dict`.

    Examples
    --------
    >>> engine = Engine(Settings.from_dict({"fields": {"target": "fare"}}))
    >>> for output in engine.handle(Record("0", {"distance": 1.5, "fare": 7})):
    ...     print(output.to_json().decode())
    {"id":"0","key":null,"seq":0,"time":null,"prediction":0.0,"warming_up":true,"regions":[...]}
    {"id":"0","key":null,"seq":0,"y":7.0,"score":7.0,"p_value":null,"missed":[]}
    """

    def __init__(self, settings: Settings) -> None:
        self._context = Context(settings, state_key())
        self.keys = Keys(self._context)
        self.by_id = IdIndex(self._context)
        self.rows = 0  # a log's rows are numbered on from here, so that no number is an id twice

    @property
    def counters(self) -> Counter[str]:
        """What the bounded buffers have dropped, since this object was made."""
        return self._context.counters

    def handle(self, record: Record) -> list[Output]:
        return self.handle_many([record]).outputs()

    def handle_many(self, records: Sequence[Record]) -> Results:
        """The events of each in turn. How records are cut into batches changes none of them."""
        self.keys.take_all(records, self._pass_on)
        return self.keys.results(of_all_keys=True)

    def _pass_on(self) -> None:
        context = self._context
        while context.forwarded:
            forwarded, context.forwarded = context.forwarded, []
            for stage, item in forwarded:
                (self.keys if stage == KEYS else self.by_id).take(item)

    def snapshot(self) -> bytes:
        keys, by_id = self.keys.save_all(), self.by_id.save_all()
        quiet, activity = self.keys.deadlines.quiet.state(), msgspec.to_builtins(self._context.activity)
        return Snapshot(shape_of(self._context.settings), keys, by_id, quiet, activity, self.rows).to_bytes()

    @classmethod
    def restore(cls, settings: Settings, snapshot: bytes) -> "Engine":
        """Go on from a snapshot. It may hold a pickled model, so load only what you trust.

        With STREAMCP_STATE_KEY set, that model must have been saved under the same key.
        """
        stored, engine = Snapshot.opened(snapshot, settings), cls(settings)
        if stored.quiet:
            engine.keys.deadlines.quiet.restore(stored.quiet)
        for key, parts in stored.keys:
            engine.keys.load(key, parts)
        for bucket, parts in stored.by_id:
            engine.by_id.load(bucket, parts)
        engine._context.activity = msgspec.convert(stored.activity, Activity)
        engine.rows = engine._rows_in_use() if stored.rows is None else stored.rows
        # State from Kafka lacks the notices that were still on their way.
        for key, state in engine.keys.members.items():
            for id in state.join.pending.ids() if state.join and settings.finds_keys_by_id else ():
                engine.by_id.bucket(bucket_of(id)).list_as_open(id, key)
        return engine

    def _rows_in_use(self) -> int:
        """For state that does not say: past each row whose label still waits for an example of its number."""
        joins = [state.join for state in self.keys.members.values() if state.join]
        labels = [(id, join.early.get(id)) for join in joins for id in join.early.store.ids()]
        return max(
            (int(id) + 1 for id, label in labels if label and label.position == id and id.isdecimal()),
            default=0,
        )
