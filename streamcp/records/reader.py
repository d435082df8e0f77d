"""From a record to an example or a label, by the settings alone. Nothing here changes a key's state."""

import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from streamcp.errors import Refused, Unusable
from streamcp.records.envelopes import MARKS, row_in
from streamcp.records.layout import Layout
from streamcp.records.nesting import Flattener
from streamcp.records.record import ANY, SPLIT_EXAMPLE, SPLIT_LABEL, Record, parse_json
from streamcp.records.times import calendar_doubt
from streamcp.records.values import NO_CLASS, Values, is_na
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded, nearest, shown

MOST_LAYOUTS = 256
_WITHHELD = "; its text is left out, as it may hold fields of fields.ignore"
_REASONS = {"time": "not_a_time", "prediction": "not_a_number"}


class Reading(Struct, gc=False):
    record: Record
    """Without its ignored fields."""
    flat: dict[str, Any]
    layout: Layout
    key: str | None
    id: str
    named: bool
    """Whether the id is the record's own, and not its position."""
    time: datetime | None
    time_field: str | None
    y: Any
    is_label: bool
    held: bool
    """Whether this is an example whose label comes in another record."""
    keyless: bool
    """Whether this is a label whose key has yet to be found by its id."""


def fingerprint(flat: dict[str, Any], layout: Layout) -> int:
    """Tells a record that was sent again from another with its id, all but once in 65,536 times."""
    return zlib.crc32(ascii([flat[source] for source in layout.content]).encode()) & 0xFFFF


class Reader:
    def __init__(self, settings: Settings, more_times: Iterable[str] = ()) -> None:
        fields = settings.fields
        self.settings = settings
        self.values = Values(fields.missing, settings.limits.name_length, settings.log)
        self._flattened = Flattener(settings)
        self._times = {folded(name) for name in (fields.time, settings.labels.time, *more_times) if name}
        self._prediction_name = settings.prediction_name
        self._joined = settings.joined
        self._classifies = settings.classifies
        self._by_id = settings.finds_keys_by_id
        self._layouts: dict[tuple[str, ...], Layout] = {}
        try:
            self.default_label = self.label("labels.default", settings.labels.default)
        except Unusable as error:
            raise Refused(f"setting {error}") from None

    def open(self, record: Record) -> tuple[dict[str, Any], Layout]:
        if record.problem:
            raise Unusable(*record.problem, repeat=record.problem[0] == "duplicate")
        value = record.value
        if value is None:
            value = parse_json(record.raw or b"", self.settings.limits.record_bytes)
        elif type(value) is not dict:
            value = dict(value)
        if not MARKS.isdisjoint(value):
            value = row_in(value, self._times)
        flat = self._flattened(value)
        if (layout := self._layouts.get(tuple(flat))) is None:
            if not all(type(name) is str for name in flat):
                flat = {str(name): item for name, item in flat.items()}
            layout = self._layout(flat)
        return self._filled(flat, layout, record.source) if self.settings.fields.absent else (flat, layout)

    def _layout(self, flat: dict[str, Any]) -> Layout:
        present, limits = tuple(flat), self.settings.limits
        if layout := self._layouts.get(present):
            return layout
        layout = Layout(self.settings, present)
        if len(layout.features) > limits.features:
            raise Unusable(
                "too_many_features",
                f"{len(layout.features):,} is more than limits.features ({limits.features:,})",
            )
        if (longest := max((len(name) for name, _ in layout.features), default=0)) > limits.name_length:
            raise Unusable(
                "too_long",
                f"a field's name has {longest:,} characters, past limits.name_length ({limits.name_length:,})",
            )
        if len(self._layouts) >= MOST_LAYOUTS:
            self._layouts.clear()
        if sum(map(len, present)) <= limits.record_bytes // 10:  # or odd records could fill the memory
            self._layouts[present] = layout
        return layout

    def _filled(self, flat: dict[str, Any], layout: Layout, source: int) -> tuple[dict[str, Any], Layout]:
        """With the values of `fields.absent`. An example whose label comes apart gets no target."""
        settings = self.settings
        targets = {folded(name) for name in (settings.fields.target, settings.labels.target) if name}
        is_example = source == SPLIT_EXAMPLE or (
            source == ANY and self._joined and self.holds_inputs(flat, layout)
        )
        is_label = self._joined and not is_example
        absent = {
            name: value
            for name, value in settings.fields.absent.items()
            if not layout.has(name) and (not is_example if folded(name) in targets else not is_label)
        }
        return flat | absent, self._layout(flat | absent)

    def holds_inputs(self, flat: dict[str, Any], layout: Layout) -> bool:
        inputs = [at for at in layout.inputs if at not in layout.label_id]
        # Beside a served model, only its prediction marks an example: a label may have fields of its own.
        marks = [
            at for at in inputs if layout.roles[at] == "prediction" or not self.settings.fields.prediction
        ]
        return not all(self.values.is_missing(flat[source]) for source in marks)

    def without_ignored(self, record: Record) -> Record:
        """The record as it may be stored or shown."""
        if not self.settings.fields.ignore:
            return record
        try:
            return self._kept(record, *self.open(record))
        except Unusable as error:
            message = str(error).removesuffix(_WITHHELD) + _WITHHELD
            return structs.replace(record, value=None, raw=b"", problem=(error.reason, message))

    def as_shown(self, record: Record) -> Record:
        """For a rejection. Its shape is in doubt, so all goes that has or mentions an ignored name, at any depth."""
        record = self.without_ignored(record)
        if not (self.settings.fields.ignore and record.value):
            return record
        leaves = [re.escape(folded(name).rpartition(".")[2]) for name in self.settings.fields.ignore]
        mentions = re.compile(rf"(?<!\w)({'|'.join(leaves)})(?!\w)").search
        safe = {name: item for name, item in record.value.items() if not mentions(folded(f"{name} {item}"))}
        return structs.replace(record, value=safe)

    @staticmethod
    def _kept(record: Record, flat: dict[str, Any], layout: Layout) -> Record:
        return structs.replace(record, value={source: flat[source] for source in layout.kept}, raw=None)

    def key_of(self, record: Record) -> str | UnsetType | None:
        """UNSET if the record is too broken to have one."""
        if record.key is not UNSET or not self.settings.fields.key:
            return record.key or None
        with suppress(Unusable):
            flat, layout = self.open(record)
            return self.name_in(flat, layout.key)
        return UNSET

    def holds_label(self, record: Record) -> bool:
        """For a record that cannot be used: whether a label goes with it."""
        if record.source not in (ANY, SPLIT_EXAMPLE):
            return True
        with suppress(Unusable):
            flat, layout = self.open(record)
            return layout.label_target is not None and not self.values.is_missing(flat[layout.label_target])
        return False

    def read(self, record: Record) -> Reading:
        flat, layout = self.open(record)
        source, fields, labels = record.source, self.settings.fields, self.settings.labels
        if layout.misshapen:
            self._require_shape(flat, layout)
        target = layout.target if source == SPLIT_LABEL else layout.label_target
        y = None if target is None else self.label(target, flat[target])
        if source == ANY:
            if self._joined and is_na(y) and self.holds_inputs(flat, layout):
                y = None
            is_label, held = self._joined and y is not None, self._joined and y is None
        else:
            is_label, held = source != SPLIT_EXAMPLE, source == SPLIT_EXAMPLE
            if is_label and y is None:
                raise _absent("missing_target", labels.target or fields.target, flat)
        apart = is_label and source != SPLIT_LABEL
        key, keyless = record.key, False
        if key is UNSET:
            key = self.name_in(flat, layout.key) if layout.key else None
            keyless = apart and self._by_id and (key is None or None in layout.key)
        id_fields, time_field = (layout.label_id, layout.label_time) if apart else (layout.id, layout.time)
        own_id = self.name_in(flat, id_fields) if id_fields else None
        if own_id is None and (fields.id or apart):
            raise _absent("missing_id", ", ".join(names((apart and labels.id) or fields.id)) or "id", flat)
        time = None if time_field is None else self.values.time(time_field, flat[time_field])
        id, named = own_id or record.position, own_id is not None
        if fields.ignore and (is_label or held):  # only these may be stored
            record = self._kept(record, flat, layout)
        return Reading(record, flat, layout, key, id, named, time, time_field, y, is_label, held, keyless)

    def _require_shape(self, flat: dict[str, Any], layout: Layout) -> None:
        for name, role, holder in layout.misshapen:
            if not self.values.is_missing(flat[holder]):
                is_number = role == "target" and not self._classifies
                reason = "not_a_number" if is_number else _REASONS.get(role, "not_a_name")
                raise Unusable(reason, f"{name}: expected {holder} to hold it, got {shown(flat[holder])}")

    def require_plain_time(self, reading: Reading) -> None:
        """For a key's first record. A count of seconds that starts lower may pass through such numbers."""
        if reading.time and (field := reading.time_field) and not self.settings.log.time_format:
            value = reading.flat[field]
            if doubt := calendar_doubt(value):
                raise Unusable("not_a_time", f"{field}: {shown(value)} {doubt}")

    def label(self, field: str, value: Any) -> Any:
        if self._classifies:
            return self.values.name(field, value, NO_CLASS)
        try:
            return self.values.number(field, value)
        except Unusable as error:
            hint = "; if these are classes, set the task to classification" * _is_word(error, value)
            raise Unusable(error.reason, f"{error}{hint}") from None

    def category(self, reading: Reading) -> str | None:
        source = reading.layout.category
        return None if source is None else self.values.name(source, reading.flat[source])

    def version(self, reading: Reading) -> str | None:
        source = reading.layout.version
        return None if source is None else self.values.name(source, reading.flat[source])

    def supplied(self, reading: Reading) -> float | dict[str, float]:
        """The prediction that a model served elsewhere put in the record."""
        field, layout = self._prediction_name, reading.layout
        if layout.prediction is not None:
            if (number := self._number(field, reading.flat[layout.prediction])) is not None:
                return number
        elif layout.probabilities and self._classifies:
            if len(layout.probabilities) > (most := self.settings.limits.classes):
                raise Unusable("too_many_classes", f"{field}: more classes than limits.classes ({most:,})")
            if (named := self.settings.model.classes) and len(named) != len(layout.probabilities):
                counts = (
                    f"{len(layout.probabilities):,} probabilities, where model.classes names {len(named):,}"
                )
                raise Unusable("not_a_probability", f"{field}: {counts}")
            chances = {
                self.values.name(field, name) or "": number
                for name, source in layout.probabilities
                if (number := self._number(source, reading.flat[source])) is not None
            }
            if chances:
                return chances
        raise _absent("missing_prediction", field, reading.flat)

    def _number(self, field: str, value: Any) -> float | None:
        try:
            number = self.values.number(field, value)
        except Unusable as error:
            if not (self._classifies and _is_word(error, value)):
                raise
            needed = "a set of classes needs the model's probabilities, and not the class that it predicted"
            raise Unusable("not_a_probability", f"{field}: got {shown(value)}, but {needed}") from None
        if self._classifies and number is not None and not 0 <= number <= 1:
            raise Unusable("not_a_probability", f"{field}: expected a probability from 0 to 1, got {number}")
        return number

    def name_in(self, flat: dict[str, Any], sources: list[str | None]) -> str | None:
        if len(sources) == 1:
            return None if sources[0] is None else self.values.name(sources[0], flat[sources[0]])
        parts = [None if source is None else self.values.name(source, flat[source]) for source in sources]
        if not any(parts):
            return None
        return "|".join((part or "").replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _is_word(error: Unusable, value: Any) -> bool:
    return (
        error.reason == "not_a_number"
        and type(value) is str
        and value.lstrip()[:1].isalpha()
        and value[-1] != "="
    )


def _absent(reason: str, field: str, flat: dict[str, Any]) -> Unusable:
    hint = "" if field in flat or len(flat) > 200 else nearest(field, (name[:100] for name in flat))
    return Unusable(reason, f"{field}: no value{hint}")
