"""One key's predictions and outcomes. All checks come before the first change of state."""

import bisect
import hashlib
from datetime import datetime
from typing import Any

from msgspec import structs

from streamcp.conformal import Outcome, Prediction
from streamcp.engine.context import Context
from streamcp.engine.errors import Unusable
from streamcp.engine.events import ALERTS, OUTCOMES, PREDICTIONS, OutcomeEvent, Output
from streamcp.engine.exact_forecaster import ExactForecaster
from streamcp.engine.forecaster import Forecaster
from streamcp.engine.join import Join
from streamcp.engine.key_monitor import KeyMonitor
from streamcp.engine.reading import Reading
from streamcp.engine.recent import Recent, duplicate
from streamcp.engine.values import shown
from streamcp.monitors import Alert
from streamcp.monitors.alerts import resolved
from streamcp.monitors.unmatched import UnmatchedLabels

VERSION_MEMORY = 1000


class Stream:
    def __init__(self, context: Context, key: str | None) -> None:
        settings = context.settings
        self.context = context
        self.key = key
        self.seed = int.from_bytes(
            hashlib.blake2b(repr((settings.seed, key)).encode(), digest_size=7).digest()
        )
        self.forecaster = (ExactForecaster if settings.exact else Forecaster)(settings, self.seed)
        self.monitor = KeyMonitor(settings, self.seed)
        self.retune()
        self.recent = Recent()
        self.join: Join | None = None
        self.seq = 0
        self.numeric: dict[str, bool] = {}
        self._categories: dict[str | None, None] = {}
        self._latest_labels: list[tuple[int, Any]] = []
        self._unmatched: UnmatchedLabels | None = None
        self._versions: dict[str, int] = {}  # each recent model version, with its latest seq
        self._watched_from = 0
        self.records = 0
        self.last_times: list[float] = []

    def retune(self) -> None:
        self.monitor.retune(self.context.settings)
        self.forecaster.retune(self.context.settings)

    def take(self, reading: Reading, out: list[Output]) -> None:
        if reading.is_label or reading.held:
            join = self.join or Join(self)
            join.take(reading, out)
            self.join = join
        else:
            self._take_whole(reading, out)
        self.records += 1

    def _take_whole(self, reading: Reading, out: list[Output]) -> None:
        if reading.named and reading.id in self.recent:
            raise duplicate(reading.id)
        prediction, new_types, inputs = self.predict(reading)
        outcome = None if reading.y is None else self.observe(prediction, reading.y)
        self.issue(reading, prediction, new_types, inputs, out)
        if outcome is not None:
            self.report(reading.id, outcome, reading.time, out)
        if reading.named:
            self.remember(reading.id, None)

    def predict(self, reading: Reading) -> tuple[Prediction[Any], dict[str, bool], dict[str, Any]]:
        """Changes nothing. Also returns the types of new features, and the inputs to watch."""
        reader, fields = self.context.reader, self.context.settings.fields
        x, new_types = reader.features(reading, self.numeric)
        inputs, x = x, x.copy() if fields.lags else x
        for lag in fields.lags:
            if lag <= len(self._latest_labels):
                x[f"lag_{lag}"] = self._latest_labels[-lag][1]
        category = None
        if reading.layout.category is not None:
            category, most = reader.category(reading), self.context.limits.categories
            if category is not None and category not in self._categories and len(self._categories) >= most:
                raise Unusable(
                    "too_many_categories", f"{shown(category)} is past limits.categories ({most:,})"
                )
        if reading.layout.version is not None:
            reader.version(reading)
        supplied = None
        if field := fields.prediction:
            supplied = reader.supplied(reading)
            if isinstance(supplied, dict):
                inputs = {f"{field}.{name}": supplied[name] for name in sorted(supplied)[:8]} | inputs
            else:
                inputs = {field: supplied, **inputs}
        return self.forecaster.predict(x, supplied, category, self.seq), new_types, inputs

    def issue(
        self,
        reading: Reading,
        prediction: Prediction[Any],
        new_types: dict[str, bool],
        inputs: dict[str, Any] | None,
        out: list[Output],
    ) -> None:
        if reading.layout.version is not None:
            self._follow_version(reading, out)
        self.seq += 1
        if new_types:
            self.numeric.update(new_types)
        if prediction.category is not None:
            self._categories[prediction.category] = None
        out.append(Output(PREDICTIONS, self.forecaster.event(prediction, reading.id, self.key, reading.time)))
        if inputs and (alerts := self.monitor.watch_inputs(inputs, prediction.seq)):
            self.announce(alerts, reading.time, out)

    def _follow_version(self, reading: Reading, out: list[Output]) -> None:
        """During a gradual rollout two versions take turns, and only the first change counts."""
        if (version := self.context.reader.version(reading)) is None:
            return
        if self._versions and self.seq - self._versions.get(version, -VERSION_MEMORY) >= VERSION_MEMORY:
            self.restart_monitors(reading.time, out)
            self._versions = {
                name: seq for name, seq in self._versions.items() if self.seq - seq < VERSION_MEMORY
            }
        self._versions[version] = self.seq

    def observe(self, prediction: Prediction[Any], y: Any) -> Outcome:
        """Learn from a label, or raise and change nothing."""
        outcome = self.forecaster.observe(prediction, y, self.context.limits)
        if lags := self.context.settings.fields.lags:
            bisect.insort(self._latest_labels, (outcome.seq, outcome.y))
            del self._latest_labels[: -max(lags)]
        return outcome

    def report(
        self, id: str, outcome: Outcome, time: datetime | None, out: list[Output], watched: bool = True
    ) -> None:
        event = OutcomeEvent(
            id, self.key, outcome.seq, outcome.y, outcome.score, outcome.p_value, outcome.missed
        )
        out.append(Output(OUTCOMES, event, outcome))
        if watched and outcome.seq >= self._watched_from and (alerts := self.monitor.update(outcome)):
            self.announce(alerts, time, out)

    def announce(self, alerts: list[Alert], time: datetime | None, out: list[Output]) -> None:
        out += [Output(ALERTS, structs.replace(alert, key=self.key, time=time)) for alert in alerts]

    def restart_monitors(self, time: datetime | None, out: list[Output]) -> None:
        """They will ignore late labels for what has been predicted so far."""
        self.announce(self.monitor.restart(self.seq), time, out)
        self._watched_from = self.seq

    def count_labels(self, matched: int, unmatched: int, time: datetime | None, out: list[Output]) -> None:
        self._unmatched = self._unmatched or UnmatchedLabels(self.seed)
        if alerts := self._unmatched.count(matched, unmatched, self.seq):
            self.announce(alerts, time, out)

    def note_time(self, time: float) -> None:
        """The later of the last two counts, so that one wrong time neither ends a key nor keeps it for ever."""
        self.last_times = [*self.last_times[-1:], time]

    def close(self, out: list[Output], settle: bool = True) -> None:
        if self.join and settle:
            self.join.finish_all(out)
        self.announce([resolved(alert, self.seq, "restarted") for alert in self.open_incidents], None, out)

    def remember(self, id: str, label: Any) -> None:
        if forgotten := self.recent.add(id, label, self.context.limits.recent_ids):
            self.context.counters["ids_forgotten"] += forgotten

    @property
    def pending(self) -> int:
        return self.join.pending.size if self.join else 0

    @property
    def early(self) -> int:
        return self.join.early.ledger.size if self.join else 0

    @property
    def open_incidents(self) -> list[Alert]:
        unmatched = self._unmatched and self._unmatched.open
        return self.monitor.open_incidents + ([unmatched] if unmatched else [])

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {
            "seq": self.seq,
            "numeric": self.numeric,
            "categories": list(self._categories),
            "latest_labels": self._latest_labels,
            "versions": self._versions,
            "watched_from": self._watched_from,
            "records": self.records,
            "last_times": self.last_times,
            "unmatched": self._unmatched and self._unmatched.state(),
        }
        parts = {"stream": own, "monitor": self.monitor.state()}
        # The null key may exist only to count labels that name no key. Its model is then as new.
        if self.records or not self._unmatched:
            parts |= self.forecaster.parts(self.context.secret)
        parts |= self.recent.parts(changed_only)
        return parts | (self.join.parts(changed_only) if self.join else {})

    def mark_saved(self) -> None:
        self.recent.mark_saved()
        if self.join:
            self.join.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        """Take the parts that are this stream's out of `parts`. An absent one starts fresh."""
        if own := parts.pop("stream", None):
            self.seq, self.numeric = own["seq"], own["numeric"]
            self._categories = dict.fromkeys(own["categories"])
            self._latest_labels = [(seq, y) for seq, y in own["latest_labels"]]
            self._versions, self._watched_from = own["versions"], own["watched_from"]
            self.records, self.last_times = own["records"], own["last_times"]
            if own["unmatched"]:
                self._unmatched = UnmatchedLabels(self.seed)
                self._unmatched.restore(own["unmatched"])
        self.monitor.restore(parts.pop("monitor", []))
        self.forecaster.load(parts, self.context.secret)
        self.recent.load(parts)
        if "join" in parts:
            self.join = Join(self)
            self.join.load(parts)
