"""One key: its records go to its scorer, by way of the join if their labels come apart."""

from typing import Any

from streamcp.engine.context import Context
from streamcp.engine.events import Output
from streamcp.engine.labels.join import Join
from streamcp.engine.scorer import Scorer
from streamcp.monitors.alerts import resolved
from streamcp.records.reader import Reading
from streamcp.records.values import is_na


class KeyState(Scorer):
    def __init__(self, context: Context, key: str | None) -> None:
        super().__init__(context, key)
        self.join: Join | None = None

    def take(self, reading: Reading, out: list[Output]) -> None:
        if not self.records:
            self.context.reader.require_plain_time(reading)
        if reading.is_label or reading.held:
            join = self.join or Join(self)
            join.take(reading, out)
            self.join = join
        else:
            self._take_whole(reading, out)
        self.records += 1
        if alerts := self.gaps.taken(1, self.seq):
            self.announce(alerts, reading.time, out)

    def _take_whole(self, reading: Reading, out: list[Output]) -> None:
        mark = None
        if reading.named:
            mark = self.require_new(reading, self.join.fingerprints(reading.id) if self.join else ())
        prediction, features, inputs = self.predict(reading)
        y = reading.y
        is_class = self.predictor.takes_na(prediction) if is_na(y) else y is not None
        outcome = self.observe(prediction, y) if is_class else None
        self.issue(reading, prediction, features, inputs, out, has_label=outcome is not None)
        if outcome is not None:
            self.gaps.labelled(prediction.seq, self.seq, is_default=False)
            self.report(reading.id, outcome, reading.time, out)
        elif is_class is None:
            self.put_off(reading.id, prediction, y)
        if reading.named:
            self.remember(reading.id, None, mark)

    def note_time(self, time: float) -> None:
        """The later of the last two counts, so that one wrong time neither ends a key nor keeps it for ever."""
        self.last_times = [*self.last_times[-1:], time]

    def close(self, out: list[Output], settle: bool = True) -> None:
        if self.join and settle:
            self.join.finish_all(out)
        self.announce([resolved(alert, self.seq, "restarted") for alert in self.open_incidents], None, out)

    @property
    def pending(self) -> int:
        return self.join.pending.size if self.join else 0

    @property
    def early(self) -> int:
        return self.join.early.store.size if self.join else 0

    def parts(self, changed_only: bool) -> dict[str, Any]:
        return super().parts(changed_only) | (self.join.parts(changed_only) if self.join else {})

    def mark_saved(self) -> None:
        super().mark_saved()
        if self.join:
            self.join.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        super().load(parts)
        if "join" in parts:
            self.join = Join(self)
            self.join.load(parts)
