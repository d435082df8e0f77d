"""One key's predictions and outcomes. All checks come before the first change of state."""

import bisect
import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import structs

from streamcp.conformal import LabelSet, Outcome, Prediction
from streamcp.engine.context import Context
from streamcp.engine.events import ALERTS, OUTCOMES, PREDICTIONS, OutcomeEvent, Output, rejection
from streamcp.engine.features import Features, FeatureTypes
from streamcp.engine.gaps.key import KeyGaps
from streamcp.engine.key_monitor import KeyMonitor
from streamcp.engine.labels.recent import Recent, duplicate
from streamcp.engine.labels.unmatched import UnmatchedLabels
from streamcp.engine.predictors.predictor import new_predictor
from streamcp.errors import Unusable
from streamcp.monitors import Alert
from streamcp.records.reader import Reading, fingerprint
from streamcp.records.record import Record
from streamcp.text import shown

VERSION_MEMORY = 1000
MOST_UNDECIDED = 100  # a key that has had nothing but NA for longer has no labels


class Scorer:
    """Issues one key's predictions, scores them against labels, and watches the outcomes.

    In `recent`, a finished id has its label, where that came apart, and its example's fingerprint.
    """

    def __init__(self, context: Context, key: str | None) -> None:
        settings = context.settings
        self.context = context
        self.key = key
        self.seed = int.from_bytes(
            hashlib.blake2b(repr((settings.seed, key)).encode(), digest_size=7).digest()
        )
        self.predictor = new_predictor(settings, self.seed)
        self.monitor = KeyMonitor(settings, self.seed)
        self.retune()
        self.recent = Recent()
        self.seq = 0
        self.features = FeatureTypes()
        self.gaps = KeyGaps(context, self.seed)
        # Labelled NA, before any other class.
        self._undecided: list[tuple[str, Prediction[LabelSet], str]] = []
        self._categories: dict[str | None, None] = {}
        self._latest_labels: list[tuple[int, Any]] = []
        self._unmatched: UnmatchedLabels | None = None
        self._versions: dict[str, int] = {}  # each recent model version, with its latest seq
        self._watched_from = 0
        self.records = 0
        self.last_times: list[float] = []

    def retune(self) -> None:
        self.monitor.retune(self.context.settings)
        self.predictor.retune(self.context.settings)

    def require_new(self, reading: Reading, pending: Sequence[int | None] = ()) -> int:
        """Refuse an example whose id is taken, given the fingerprints of those `pending` under it. Returns its own."""
        id, mark = reading.id, fingerprint(reading.flat, reading.layout)
        if not pending and id not in self.recent:
            return mark
        differs = (pending[0] if pending else self.recent.get(id)[1]) not in (None, mark)
        if self.context.settings.joined:  # with nothing but an id, it is a label that has no value yet
            differs &= self.context.reader.holds_inputs(reading.flat, reading.layout)
        self.context.counters["ids_reused"] += differs
        raise duplicate(id, "record", differs)

    def predict(self, reading: Reading) -> tuple[Prediction[Any], Features, dict[str, Any]]:
        """Changes nothing. Also returns the features, and the inputs to watch."""
        reader, fields = self.context.reader, self.context.settings.fields
        features = self.features.read(reading, reader.values, self.context.limits.features)
        inputs, x = features.x, features.x.copy() if fields.lags else features.x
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
        if fields.prediction:
            field, supplied = self.context.prediction_name, reader.supplied(reading)
            if isinstance(supplied, dict):
                inputs = {f"{field}.{name}": supplied[name] for name in sorted(supplied)[:8]} | inputs
            else:
                inputs = {field: supplied, **inputs}
        try:
            return self.predictor.predict(x, supplied, category, self.seq), features, inputs
        except Unusable as error:
            # A model that takes only numbers must not lose a row to a stray text that happens to come first.
            if error.reason != "model_error" or not (untried := self.features.untried_texts(features)):
                raise
        x = {name: value for name, value in x.items() if name not in untried}
        return self.predictor.predict(x, supplied, category, self.seq), features, inputs

    def issue(
        self,
        reading: Reading,
        prediction: Prediction[Any],
        features: Features,
        inputs: dict[str, Any] | None,
        out: list[Output],
        has_label: bool = False,
        due: bool = True,
    ) -> None:
        if reading.layout.version is not None:
            self._follow_version(reading, out)
        self.seq += 1
        self.features.take(features)
        if features.dropped:
            self.context.counters["values_dropped"] += features.dropped
        if prediction.category is not None:
            self._categories[prediction.category] = None
        event = self.predictor.event(prediction, reading.id, self.key, reading.time)
        out.append(Output(PREDICTIONS, event, None, prediction))
        if inputs and (alerts := self.monitor.watch_inputs(inputs, prediction.seq)):
            self.announce(alerts, reading.time, out)
        if alerts := self.gaps.issued(prediction, has_label, due):
            self.announce(alerts, reading.time, out)

    def put_off(self, id: str, prediction: Prediction[Any], y: str) -> None:
        """Keep a label of NA until another class shows whether it is one."""
        self._undecided = [*self._undecided[1 - MOST_UNDECIDED :], (id, prediction, y)]

    def _decide(self, time: datetime | None, out: list[Output]) -> None:
        undecided, self._undecided = self._undecided, []
        for id, prediction, y in undecided:
            try:
                if self.predictor.takes_na(prediction):
                    self.report(id, self.observe(prediction, y), time, out)
            except Unusable as error:
                self.reject(Record(id, {"id": id, self.context.settings.fields.target: y}), error, out)

    def reject(self, label: Record, error: Unusable, out: list[Output]) -> None:
        """A label that was taken in, and has turned out to be of no use."""
        out.append(rejection(self.context.reader.as_shown(label), error, is_label=True))
        self.lose(f"rejected as {error.reason}")

    def lose(self, how: str) -> None:
        for activity in (self.gaps.activity, self.context.activity):
            activity.lose(how, is_label=True)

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
        try:
            outcome = self.predictor.observe(prediction, y, self.context.limits)
        except Unusable as error:
            # As in `predict`. A model that has learnt nothing may first look at its features here.
            x = prediction.x or {}
            trusted = self.features.without_strays(x)
            is_about_text = error.reason == "model_error" and isinstance(
                error.__cause__, TypeError | ValueError
            )
            if not is_about_text or len(trusted) == len(x):
                raise
            outcome = self.predictor.observe(structs.replace(prediction, x=trusted), y, self.context.limits)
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
        if outcome.residual is None:
            self.gaps.classified(outcome)
            if self._undecided:
                self._decide(time, out)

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

    def remember(self, id: str, label: Any, mark: int | None) -> None:
        if forgotten := self.recent.add(id, (label, mark), self.context.limits.recent_ids):
            self.context.counters["ids_forgotten"] += forgotten

    @property
    def only_counts(self) -> bool:
        """The null key may exist only to count for the whole pipeline. Its model is then as new."""
        return not self.records and (self._unmatched is not None or self.gaps.watches_pipeline)

    @property
    def open_incidents(self) -> list[Alert]:
        unmatched = self._unmatched and self._unmatched.open
        return self.monitor.open_incidents + ([unmatched] if unmatched else []) + self.gaps.open_incidents

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {
            "seq": self.seq,
            "features": [self.features.leads, self.features.burst],
            "undecided": self._undecided,
            "categories": list(self._categories),
            "latest_labels": self._latest_labels,
            "versions": self._versions,
            "watched_from": self._watched_from,
            "records": self.records,
            "last_times": self.last_times,
            "unmatched": self._unmatched and self._unmatched.state(),
        }
        parts = {"stream": own, "monitor": self.monitor.state(), "gaps": self.gaps.state()}
        if not self.only_counts:
            parts |= self.predictor.parts(self.context.secret)
        return parts | self.recent.parts(changed_only)

    def mark_saved(self) -> None:
        self.recent.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        """Take the parts that are this key's out of `parts`. An absent one starts fresh."""
        if own := parts.pop("stream", None):
            self.seq, self.features = own["seq"], FeatureTypes(*own["features"])
            self._undecided = msgspec.convert(own["undecided"], list[tuple[str, Prediction[LabelSet], str]])
            self._categories = dict.fromkeys(own["categories"])
            self._latest_labels = [(seq, y) for seq, y in own["latest_labels"]]
            self._versions, self._watched_from = own["versions"], own["watched_from"]
            self.records, self.last_times = own["records"], own["last_times"]
            if own["unmatched"]:
                self._unmatched = UnmatchedLabels(self.seed)
                self._unmatched.restore(own["unmatched"])
        self.monitor.restore(parts.pop("monitor", []))
        if "gaps" in parts:
            self.gaps.restore(parts.pop("gaps"))
        self.predictor.load(parts, self.context.secret)
        self.recent.load(parts)
