"""Counting what becomes of records, for each key and for the pipeline, so that `monitoring_gap` can be raised.

Thin keys and unreadable records show only in the pipeline's counts. In a keyed pipeline those travel to the
null key as control records, so that they are in the ordered log.
"""

from typing import Any

import msgspec

from streamcp.conformal import Prediction
from streamcp.conformal.score_row import ERROR
from streamcp.engine.context import Context
from streamcp.engine.controls import Activity, Lost
from streamcp.engine.gaps.monitor import SELECTIVE, GapMonitor
from streamcp.monitors import Alert
from streamcp.monitors.alerts import resolved
from streamcp.monitors.unjudged import COHORT, SelectionWatch, selection_message

KEY_BLOCK = 20  # records between two looks at a key


class KeyGaps:
    __slots__ = ("_context", "_monitor", "_of_pipeline", "_selection", "activity")

    def __init__(self, context: Context, seed: int) -> None:
        self._context = context
        self._monitor = GapMonitor(seed)
        self._of_pipeline: GapMonitor | None = None
        self._selection: SelectionWatch | None = None
        self.activity = Activity()

    @property
    def watches_pipeline(self) -> bool:
        return self._of_pipeline is not None

    @property
    def is_calm(self) -> bool:
        """Whether records that hold their labels can raise or end no alert."""
        own, whole = self._monitor, self._of_pipeline
        if own.open or own.recent[0] or (whole and (whole.open or whole.recent[0])):
            return False
        return not self.activity.lost and (self._selection is None or self._selection.is_idle)

    @property
    def open_incidents(self) -> list[Alert]:
        return [*self._monitor.open.values(), *(self._of_pipeline.open.values() if self._of_pipeline else ())]

    def issued(self, prediction: Prediction[Any], has_label: bool, due: bool) -> list[Alert]:
        own, whole = self.activity, self._context.activity
        own.predictions += 1
        whole.predictions += 1
        if due:
            own.due = whole.due = True
        if has_label and (self._selection is None or self._selection.is_idle):
            return []
        if self._context.reader.default_label is not None:  # then every prediction gets a label
            return []
        if self._context.settings.labels.chance:  # then they are meant to be picked, and are weighed for it
            return self._monitor.end(SELECTIVE, prediction.seq)
        watch = self._selection = self._selection or SelectionWatch()
        if not watch.issued(prediction):
            return []
        if not watch.is_selective:
            return self._monitor.end(SELECTIVE, prediction.seq)
        since = max(0, prediction.seq - 2 * COHORT)
        return self._monitor.begin(SELECTIVE, prediction.seq, since, selection_message(watch.labelled_share))

    def labelled(self, seq: int, now: int, is_default: bool) -> None:
        own, whole = self.activity, self._context.activity
        if is_default:
            own.defaults += 1
            whole.defaults += 1
        else:
            own.labels += 1
            whole.labels += 1
        if self._selection:
            self._selection.labelled(seq, now)

    def classified(self, y: str, score_row: bytes) -> None:
        context = self._context
        whole = self.activity if context.key_rules.is_whole else context.activity
        if len(whole.classes) < 2:
            whole.classes += (y,) * (y not in whole.classes)
            whole.others += 0.0 if context.settings.exact else memoryview(score_row).cast("d")[ERROR]

    def taken(self, seq: int) -> list[Alert]:
        activity = self.activity
        activity.records += 1
        if activity.records < KEY_BLOCK and not activity.lost:
            return []
        self.activity = Activity()
        return self._monitor.count(activity, seq, self._context.key_rules)

    def taken_whole(self, records: int, seq: int) -> None:
        """So many that each held its label, while it is calm."""
        while (records := self.activity.add_whole(records, KEY_BLOCK)) >= 0:
            activity, self.activity = self.activity, Activity()
            self._monitor.count(activity, seq, self._context.key_rules)

    def count_pipeline(self, activity: Activity, seq: int) -> list[Alert]:
        self._of_pipeline = self._of_pipeline or GapMonitor(self._monitor.seed + 1, "fleet")
        return self._of_pipeline.count(activity, seq, self._context.pipeline_rules)

    def deleted(self, lost: Lost, seq: int) -> list[Alert]:
        if self._context.settings.fields.key:
            self._of_pipeline = self._of_pipeline or GapMonitor(self._monitor.seed + 1, "fleet")
        return (self._of_pipeline or self._monitor).deleted(lost, seq)

    def restart(self, seq: int) -> list[Alert]:
        closed = [resolved(alert, seq, "restarted") for alert in self.open_incidents]
        self._monitor = GapMonitor(self._monitor.seed)
        self._of_pipeline = self._of_pipeline and GapMonitor(self._of_pipeline.seed, "fleet")
        self._selection = None
        return closed

    def reopen(self, incidents: list[Alert]) -> None:
        """Make these the open ones, without an alert."""
        own = {(alert.scope, alert.cause): alert for alert in incidents if alert.cause}
        if self._of_pipeline is None and any(scope == "fleet" for scope, _ in own):
            self._of_pipeline = GapMonitor(self._monitor.seed + 1, "fleet")
        for monitor in filter(None, (self._monitor, self._of_pipeline)):
            monitor.open = {cause: alert for (scope, cause), alert in own.items() if scope == monitor.scope}

    def state(self) -> Any:
        counts = msgspec.to_builtins([self.activity, self._monitor, self._of_pipeline])
        return [counts, self._selection and self._selection.state()]

    def restore(self, state: Any) -> None:
        counts, selection = state
        self.activity, self._monitor, self._of_pipeline = msgspec.convert(
            counts, tuple[Activity, GapMonitor, GapMonitor | None]
        )
        if selection:
            self._selection = SelectionWatch()
            self._selection.restore(selection)
