"""One key's predictions and outcomes. All checks come before the first change of state."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, cast

import msgspec
from msgspec import structs

from streamcp.conformal import LabelSet, Prediction
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.levels import Levels
from streamcp.conformal.score_row import OUTSIDE
from streamcp.engine import step
from streamcp.engine.challengers import Challengers, Shadows
from streamcp.engine.context import Context
from streamcp.engine.events import OUTCOMES, PREDICTIONS
from streamcp.engine.feature_types import FeatureTypes, Weighed
from streamcp.engine.gaps.key import KeyGaps
from streamcp.engine.key_monitor import KeyMonitor
from streamcp.engine.labels.held import Held
from streamcp.engine.labels.recent import Recent, duplicate
from streamcp.engine.labels.unmatched import KIND as UNMATCHED
from streamcp.engine.labels.unmatched import UnmatchedLabels
from streamcp.engine.lags import Lags
from streamcp.engine.predictors.anomalies import Flagger
from streamcp.engine.predictors.calibrated import loss_of
from streamcp.engine.predictors.predictor import Predictor, Rehearser, Scored, new_predictor
from streamcp.engine.renewal import Renewal
from streamcp.engine.serving import adopted
from streamcp.engine.state.snapshot import RENEWAL
from streamcp.engine.step import FLAG_BITS, INPUTS, ISSUE, OWN_TICKET, SETTLE, pack_step
from streamcp.engine.tape import NOTES
from streamcp.engine.versions import Versions
from streamcp.errors import Unusable
from streamcp.features import NO_FEATURES, Features
from streamcp.monitors import Alert
from streamcp.records.layout import ANSWERED
from streamcp.records.reading import HELD, Reading
from streamcp.records.record import Record
from streamcp.records.values import NA
from streamcp.settings.changes import LEVELS, with_values
from streamcp.text import shown

MOST_UNDECIDED = 100  # a key that has had nothing but NA for longer has no labels


class Scorer:
    """Issues one key's predictions, scores them against labels, and watches the outcomes.

    In `recent`, a finished id has its label, where that came apart, and its example's fingerprint.
    """

    __slots__ = (
        *("context", "key", "seed", "seq", "records", "last_time", "levels", "predictor", "monitor"),
        *("recent", "types", "gaps", "renewal", "challengers", "lineup"),
        *("_undecided", "_categories", "_lags", "_unmatched", "_versions", "_watched_from"),
    )

    def __init__(self, context: Context, key: str | None) -> None:
        settings = context.settings
        self.context = context
        self.key = key
        self.seed = int.from_bytes(
            hashlib.blake2b(repr((settings.seed, key)).encode(), digest_size=7).digest()
        )
        self._start_at(context.levels)
        self.recent = Recent()
        self.renewal = Renewal() if context.has_own_model else None
        self.challengers: Challengers | None = None
        self.lineup: tuple[str, tuple[str, ...]] = (
            context.lineup[0],
            (),
        )  # the champion's field, and the challengers'
        self.seq = 0
        self.types = FeatureTypes()
        self.gaps = KeyGaps(context, self.seed)
        # Labelled NA, before any other class.
        self._undecided: list[tuple[str, Prediction[LabelSet], str]] = []
        self._categories: dict[str | None, None] = {}
        self._lags = Lags(context.lags) if context.lags else None
        self._unmatched: UnmatchedLabels | None = None
        self._versions: Versions | None = None
        self._watched_from = 0
        self.records = 0
        self.last_time: float | None = None

    def _start_at(self, levels: Levels) -> None:
        self.levels = levels
        self.predictor, self.monitor = (
            self._new_predictor(),
            KeyMonitor(self.context.settings, levels, self.seed),
        )

    def _new_predictor(self) -> Predictor:
        settings = self.context.settings
        if self.levels != self.context.levels:
            settings = with_values(settings, {LEVELS: self.levels})
        predictor = new_predictor(settings, self.seed)
        predictor.retune(settings)
        return predictor

    @property
    def monitors(self) -> list[KeyMonitor]:
        """`monitor` is that of the latest example's version of the model."""
        return [live.monitor for live in self._versions.live.values()] if self._versions else [self.monitor]

    @property
    def version(self) -> int:
        return self._versions.current if self._versions else 0

    @property
    def pending(self) -> int:
        return 0

    @property
    def _predictors(self) -> list[Predictor]:
        return [
            self.predictor,
            *(own.predictor for own in (self.challengers.members.values() if self.challengers else ())),
        ]

    def retune(self) -> None:
        for monitor in self.monitors:
            monitor.retune(self.context.settings)
        for predictor in self._predictors:
            predictor.retune(self.context.settings)
        if self.renewal and self.renewal.rival:
            self.renewal.rival.retune(self.context.settings)
            if not self.context.settings.model.renew:
                self.renewal.drop_rival()

    def relevel(self) -> None:
        """Go on at the context's levels."""
        old, self.levels = self.levels, self.context.levels
        for predictor in self._predictors:
            predictor.relevel(self.levels)
        if self.renewal:
            self.renewal.drop_rival()
        self._undecided = [(id, self.predictor.releveled(kept, old), y) for id, kept, y in self._undecided]
        for monitor in self.monitors:
            self.announce(monitor.relevel(self.context.settings, self.seq), None)

    def reset_model(self) -> None:
        """With its calibration, which knows only the old one's errors."""
        self.predictor, self.types, self._undecided = self._new_predictor(), FeatureTypes(), []
        self.renewal = self.renewal and Renewal()
        self.challengers, self.lineup = None, (self.context.lineup[0], ())

    def require_new(self, reading: Reading, pending: Sequence[int | None]) -> None:
        """Refuse an example whose id is taken, given the fingerprints of those `pending` under it."""
        id = reading.id
        if not pending and id not in self.recent:
            return
        differs = (pending[0] if pending else self.recent.get(id)[1]) not in (None, reading.mark)
        if self.context.settings.joined:  # with nothing but an id, it is a label that has no value yet
            differs &= self.context.reader.holds_inputs(reading.flat, reading.layout)
        self.context.counters["ids_reused"] += differs
        raise duplicate(id, "record", differs)

    def issue(
        self, reading: Reading, y: Any, due: bool = True, watches_inputs: bool = True
    ) -> Prediction[Any] | None:
        """Predict an example, and settle it at once if `y` is its label. For one that is held, returns what to keep."""
        context, predictor, seq = self.context, self.predictor, self.seq
        inputs, supplied, weighed, category = reading.features, reading.supplied, None, None
        if inputs is None or inputs.shape is not self.types.steady or context.tells_apart:
            inputs, supplied, weighed, category = self._vet(reading)
        time = context.time_for_lags(reading) if self._lags else None
        features = inputs | self._lags.features(time) if self._lags else inputs
        given = self._given(reading) if context.is_fitted else None
        try:
            prediction = predictor.predict(features, supplied, category, seq, given)
        except Unusable as error:
            features = self._without_strays(features, error)
            prediction = predictor.predict(features, supplied, category, seq, given)
        if (
            reading.table.layout.answered
            and reading.cell(ANSWERED)
            and context.is_served
            and context.heeds_answers
            and not context.flags
        ):
            prediction = adopted(reading, prediction, cast(Rehearser, predictor), context.classifies)
        is_label = y is not None and (y not in NA or predictor.takes_na(prediction))
        scored = self._observe(prediction, features, y, reading.chance, time) if is_label else None
        news = flagger.absorb(prediction, features) if context.flags and (flagger := self._flagger) else None

        # Nothing fails from here on.
        if weighed is None:
            self.types.agreed += 1
        if weighed or context.tells_apart:
            self._note(reading, weighed, category)
        if given:
            self._note_given(given, prediction)
        self.seq = seq + 1
        number = self._write_issue(reading, prediction, inputs if watches_inputs else NO_FEATURES)
        if alerts := self.gaps.issued(prediction, scored is not None or context.flags, due):
            self.announce(alerts, reading.time)
        if news is not None:  # no label is due
            self.gaps.labelled(seq, seq + 1, False)
            self.announce(news, reading.time)
        elif scored:
            self.gaps.labelled(seq, seq + 1, False)
            self._write_settle(
                reading.id, reading.time, prediction, scored, number, self.monitor, self.version
            )
            if self.challengers:
                self._compare(
                    self.challengers.rehearse(reading, prediction),
                    prediction,
                    scored,
                    y,
                    reading.chance,
                    reading.time,
                    True,
                )
            if renewal := self.renewal:
                rehearsal = renewal.rival and renewal.rehearse(prediction, features, reading.time)
                self._review(
                    renewal,
                    loss_of(prediction, y, scored[2]),
                    rehearsal,
                    features,
                    y,
                    reading.chance,
                    reading.time,
                )
        elif is_label is None:
            self.put_off(reading.id, self._to_keep(prediction, features), y)
        return self._to_keep(prediction, features) if reading.role == HELD else None

    def _vet(self, reading: Reading) -> tuple[Features, Any, Weighed | None, str | None]:
        """Its inputs, served prediction, what it says of the features' types, and category. Changes nothing."""
        context, reader, inputs, supplied, weighed = (
            self.context,
            self.context.reader,
            reading.features,
            reading.supplied,
            None,
        )
        if inputs is None or (inputs.shape is not self.types.steady and not self._steadies(inputs, supplied)):
            weighed = self.types.weigh(reading, reader.values, context.limits.features)
        category = self._category(reading)
        reader.version(reading)
        if inputs is not None and weighed is None:
            return inputs, supplied, None, category
        x = weighed.x if weighed else {}
        if context.is_served:
            supplied = reader.supplied(reading.flat, reading.layout)
            x = reader.served_inputs(supplied) | x
        return Features.of(x), supplied, weighed, category

    def _steadies(self, inputs: Features, supplied: Any) -> bool:
        served = 0 if supplied is None else len(self.context.reader.served_inputs(supplied))
        return self.types.steadies(inputs.shape, served)

    def _category(self, reading: Reading) -> str | None:
        category, most = self.context.reader.category(reading), self.context.limits.categories
        if category is not None and category not in self._categories and len(self._categories) >= most:
            raise Unusable("too_many_categories", f"{shown(category)} is past limits.categories ({most:,})")
        return category

    def _given(self, reading: Reading) -> Given:
        given = self.context.reader.given(reading.cell, reading.layout, reading.time)
        most = self.context.limits.categories
        new = [group for group in given.groups if group not in self._categories]
        if new and len(self._categories) + len(new) > most:
            raise Unusable(
                "too_many_categories", f"the group {shown(new[0])} is past limits.categories ({most:,})"
            )
        return given

    def _note_given(self, given: Given, prediction: Prediction[Any]) -> None:
        self._categories.update(dict.fromkeys(given.groups))
        for repair in prediction.repairs:
            self.context.counters[repair] += 1
        if self.context.has_spread and given.lower is given.upper is given.scale is None:
            self.context.counters["spreads_missing"] += 1

    def _without_strays(self, features: Features, error: Unusable) -> Features:
        """For another try, or else it raises. A model that takes only numbers must not lose a row to a stray text."""
        x = features.as_dict()
        trusted = self.types.without_strays(x)
        is_about_text = error.reason == "model_error" and isinstance(error.__cause__, TypeError | ValueError)
        if not is_about_text or len(trusted) == len(x):
            raise error
        return Features.of(trusted)

    def _note(self, reading: Reading, weighed: Weighed | None, category: str | None) -> None:
        self._follow_version(reading)
        if weighed:
            self.types.take(weighed)
            if weighed.dropped:
                self.context.counters["values_dropped"] += weighed.dropped
        if category is not None:
            self._categories[category] = None

    def _write_issue(self, reading: Reading, prediction: Prediction[Any], inputs: Features) -> int:
        """Return its number on the tape."""
        tape, groups, flags, alerts = self.context.tape, self.predictor.groups, ISSUE, None
        seq, category, point = prediction.seq, prediction.category, prediction.point
        if inputs.numbers:
            detector = self.monitor.inputs()
            if inputs.shape is detector.shape or detector.fits(inputs.shape):
                flags = ISSUE | INPUTS
            else:
                tape.run()
                alerts = self.monitor.take_inputs(inputs.as_dict(), seq)
        if groups is None:
            tape.results.predictions.append(
                self.predictor.event(prediction, reading.id, self.key, reading.time)
            )
            tape.steps += pack_step(flags, 0, 0, seq, 0.0, 0.0)
        else:
            time = reading.time.timestamp() if reading.time else 0.0
            tape.steps += pack_step(
                flags | OWN_TICKET if prediction.ticket else flags, groups[category], 0, seq, point, time
            )
            if prediction.ticket:
                tape.steps += prediction.ticket.ljust(8 * tape.ticket_width, b"\0")[: 8 * tape.ticket_width]
        if flags:
            tape.steps += detector.wiring + inputs.numbers
            if inputs.texts:
                tape.steps += detector.coded(inputs.texts)
        tape.issues += (
            self,
            self.monitor,
            self.key,
            reading.id,
            reading.time,
            seq,
            category,
            prediction,
            point,
        )
        tape.results.order.append(PREDICTIONS)
        if alerts:
            self.announce(alerts, reading.time)
        return len(tape.issues) // NOTES - 1

    def _to_keep(self, prediction: Prediction[Any], features: Features) -> Prediction[Any]:
        return prediction if self.context.is_served else structs.replace(prediction, x=features.as_dict())

    def settle(
        self, id: str, held: Held[Any], y: Any, chance: float | None, time: datetime | None, watched: bool
    ) -> None:
        kept, monitor = held.prediction, self.monitor if watched and not held.served else None
        features = Features.of(kept.x) if kept.x else NO_FEATURES
        renewal, is_served = self.renewal, held.served
        # The tape's loop could not judge a region that was fitted under earlier settings.
        is_unfitted = kept.extras is not None and self.predictor.groups is not None
        if not is_served and (is_unfitted or (renewal and kept.seq < renewal.renewed_at)):
            if held.number is not None and self.predictor.groups is not None:
                kept = structs.replace(kept, ticket=self.context.tape.ticket(held.number))
            kept, is_served = self.predictor.as_served(kept), True
        if is_served:
            scored = self.predictor.observe_served(kept, None if kept.x is None else features, y, chance)
            if self._lags:
                self._lags.add(kept.seq, held.time, scored[0])
        else:
            scored = self._observe(kept, features, y, chance, held.time)
        if self._versions:
            own = self._versions.labelled(held.version, kept.seq, self.seq)
            monitor = monitor and own
        self._write_settle(id, time, kept, scored, held.number, monitor, held.version)
        if held.shadows and not is_served:
            self._compare(
                held.shadows, kept, scored, y, chance, time, watched and kept.seq >= self._watched_from
            )
        if renewal and not is_served:
            self._review(renewal, loss_of(kept, y, scored[2]), held.rehearsal, features, y, chance, time)

    def _compare(
        self,
        shadows: Shadows,
        issued: Prediction[Any],
        scored: Scored,
        y: Any,
        chance: float | None,
        time: datetime | None,
        is_watched: bool,
    ) -> None:
        if self.challengers:
            error = loss_of(issued, y, scored[2])
            self.announce(self.challengers.review(shadows, issued, error, y, chance, is_watched), time)

    def _review(
        self,
        renewal: Renewal,
        loss: float,
        rehearsal: Any,
        features: Features,
        y: Any,
        chance: float | None,
        time: datetime | None,
    ) -> None:
        if renewal.review(loss, rehearsal, features, y, chance, self.seq, self._new_rival):
            self.context.tape.run()  # its steps name the old calibration
            self.predictor, news = renewal.promote(self.seed, self.seq)
            self.announce(news, time)

    def _new_rival(self) -> Any:
        if not self.context.settings.model.renew:
            return None
        own: Any = self.predictor
        return fresh if own.hand_down(fresh := self._new_predictor()) else None

    def put_off(self, id: str, kept: Prediction[Any], y: str) -> None:
        """Keep a label of NA until another class shows whether it is one."""
        self._undecided = [*self._undecided[1 - MOST_UNDECIDED :], (id, kept, y)]

    def _decide(self, time: datetime | None) -> None:
        undecided, self._undecided = self._undecided, []
        for id, prediction, y in undecided:
            try:
                if self.predictor.takes_na(prediction):
                    self.settle(
                        id, Held(0.0, prediction, False, version=self.version), y, None, time, watched=True
                    )
            except Unusable as error:
                self.reject(Record(id, {"id": id, self.context.settings.fields.target: y}), error)

    def reject(self, label: Record, error: Unusable) -> None:
        """A label that was taken in, and has turned out to be of no use."""
        self.context.tape.reject(self.context.reader.as_shown(label), error, is_label=True)
        self.lose(f"rejected as {error.reason}")

    def lose(self, how: str) -> None:
        for activity in (self.gaps.activity, self.context.activity):
            activity.lose(how, is_label=True)

    def _follow_version(self, reading: Reading) -> None:
        if (name := self.context.reader.version(reading)) is None and self._versions is None:
            return
        versions = self._versions = self._versions or Versions(self.monitor, self.seed)
        self.monitor = versions.follow(name, self.seq, self.context.settings)
        for number in (
            versions.gone(self.seq, awaits_labels=self.pending > 0) if len(versions.live) > 1 else ()
        ):
            self.context.tape.run()
            self.announce(versions.end(number, self.seq), reading.time)

    def _observe(
        self,
        prediction: Prediction[Any],
        features: Features,
        y: Any,
        chance: float | None,
        time: float | None,
    ) -> Scored:
        """Learn from a label, or raise and change nothing."""
        try:
            scored = self.predictor.observe(prediction, features, y, chance)
        except Unusable as error:  # a model that has learnt nothing may first look at its features here
            scored = self.predictor.observe(prediction, self._without_strays(features, error), y, chance)
        if self._lags:
            self._lags.add(prediction.seq, time, scored[0])
        return scored

    def _write_settle(
        self,
        id: str,
        time: datetime | None,
        prediction: Prediction[Any],
        scored: Scored,
        number: int | None,
        monitor: KeyMonitor | None,
        version: int,
    ) -> None:
        tape, groups, seq, (y, category, row) = (
            self.context.tape,
            self.predictor.groups,
            prediction.seq,
            scored,
        )
        watch = monitor.watch(category).block.handle if monitor and seq >= self._watched_from else 0
        if row or groups is None:
            tape.steps += pack_step(SETTLE, 0, watch, seq, 0.0, 0.0) + row
        elif number is None:
            tape.steps += pack_step(SETTLE | OWN_TICKET, groups[category], watch, seq, prediction.point, y)
            tape.steps += prediction.ticket.ljust(8 * tape.ticket_width, b"\0")  # format 1's have no season
        else:
            tape.steps += pack_step(
                SETTLE | number << FLAG_BITS, groups[category], watch, seq, prediction.point, y
            )
        tape.settles += (self, monitor, self.key, id, time, seq, category, prediction, y)
        tape.results.order.append(OUTCOMES)
        if self.context.tells_apart:
            tape.results.versions.append(self._versions.name_of(version) if self._versions else None)
        if extras := prediction.extras:
            if memoryview(row).cast("d")[OUTSIDE]:
                self.context.counters["labels_out_of_bounds"] += 1
            if extras.groups and monitor and watch:
                self.announce(monitor.take_groups(extras.groups, row, tape.run), time)
        if self.context.classifies:
            self.gaps.classified(y, row)
            if self._undecided:
                self._decide(time)

    def attend(self, stop: int, monitor: KeyMonitor, seq: int, category: Any) -> list[Alert]:
        if stop == step.GROUP_FULL and self.predictor.groups is not None:
            self.predictor.groups.make_room(category)
            return []
        return monitor.attend(stop, seq, category)

    def announce(self, alerts: list[Alert], time: datetime | None) -> None:
        self.context.tape.alert(alerts, self.key, time)

    def restart_monitors(self, time: datetime | None) -> None:
        """They will ignore late labels for what has been predicted so far."""
        self.context.tape.run()
        for monitor in self.monitors:
            self.announce(monitor.restart(self.seq), time)
        if self._flagger:
            self.announce(self._flagger.restart(self.seq), time)
        if self.challengers:
            self.announce(self.challengers.restart(self.seq), time)
        self._watched_from = self.seq

    @property
    def _flagger(self) -> Flagger | None:
        return self.predictor if isinstance(self.predictor, Flagger) else None

    def count_labels(self, matched: int, unmatched: int, time: datetime | None) -> None:
        self._unmatched = self._unmatched or UnmatchedLabels(self.seed)
        if alerts := self._unmatched.count(matched, unmatched, self.seq):
            self.announce(alerts, time)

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
        watched = [alert for monitor in self.monitors for alert in monitor.open_incidents]
        incidents = watched + ([unmatched] if unmatched else []) + self.gaps.open_incidents
        incidents += self.challengers.open_incidents if self.challengers else []
        incidents += self._flagger.open_incidents if self._flagger else []
        return [structs.replace(alert, key=self.key) for alert in incidents]

    def reopen(self, incidents: list[Alert]) -> None:
        """Make these the open ones, without an alert."""
        by_version = {monitor.version: monitor for monitor in self.monitors}
        for monitor in self.monitors:
            monitor.reopen(
                [each for each in incidents if by_version.get(each.model_version, self.monitor) is monitor]
            )
        unmatched = [alert for alert in incidents if alert.kind == UNMATCHED]
        if unmatched or self._unmatched:
            self._unmatched = self._unmatched or UnmatchedLabels(self.seed)
            self._unmatched.open = unmatched[-1] if unmatched else None
        self.gaps.reopen(incidents)
        if self.challengers:
            self.challengers.reopen(incidents)
        if self._flagger:
            self._flagger.reopen(incidents)

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = {
            "seq": self.seq,
            "features": [self.types.leads, self.types.burst],
            "undecided": self._undecided,
            "categories": list(self._categories),
            "latest_labels": self._lags.latest if self._lags else [],
            "versions": self._versions and self._versions.state(),
            "levels": self.levels,
            "watched_from": self._watched_from,
            "records": self.records,
            "last_time": self.last_time,
            "unmatched": self._unmatched and self._unmatched.state(),
        }
        if self.lineup[0]:
            own["champion"] = self.lineup[0]
        if self._lags and self._lags.histories:
            own["labels_by_time"] = self._lags.histories
        parts = {"stream": own, "monitor": self.monitor.state(), "gaps": self.gaps.state()}
        if not self.only_counts:
            parts |= self.predictor.parts(self.context.secret)
            if self.challengers:
                parts["challengers"] = self.challengers.state()
            if self.renewal:
                parts[RENEWAL] = self.renewal.state(self.context.secret)
        return parts | self.recent.parts(changed_only)

    def mark_saved(self) -> None:
        self.recent.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        """Take the parts that are this key's out of `parts`. An absent one starts fresh."""
        if own := parts.pop("stream", None):
            self.seq, self.types = own["seq"], FeatureTypes(*own["features"])
            self._undecided = msgspec.convert(own["undecided"], list[tuple[str, Prediction[LabelSet], str]])
            self._categories = dict.fromkeys(own["categories"])
            if self._lags:
                self._lags.restore(own["latest_labels"], own.get("labels_by_time", {}))
            self._watched_from, self.records, self.last_time = (
                own["watched_from"],
                own["records"],
                own["last_time"],
            )
            if own["levels"] and tuple(own["levels"]) != self.levels:
                self._start_at(tuple(own["levels"]))
            self.lineup = own.get("champion", self.lineup[0]), ()
            if own["versions"]:
                self._versions = Versions(self.monitor, self.seed)
                self.monitor = self._versions.restore(own["versions"], self.context.settings)
            if own["unmatched"]:
                self._unmatched = UnmatchedLabels(self.seed)
                self._unmatched.restore(own["unmatched"])
        self.monitor.restore(parts.pop("monitor", []))
        if "gaps" in parts:
            self.gaps.restore(parts.pop("gaps"))
        self.predictor.load(parts, self.context.secret)
        if self.renewal and RENEWAL in parts:
            self.renewal.restore(parts.pop(RENEWAL), self._new_rival, self.context.secret)
        if "challengers" in parts:
            self.challengers = Challengers(self.context, self.seed)
            self.challengers.restore(parts.pop("challengers"), self._new_predictor)
            self.lineup = self.lineup[0], tuple(self.challengers.members)
        self.recent.load(parts)
