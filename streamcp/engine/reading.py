"""From a record to an example or a label, by the settings alone. Nothing here changes a key's state."""

from datetime import datetime
from typing import Any

from msgspec import UNSET, Struct

from streamcp.engine.envelopes import unwrapped
from streamcp.engine.errors import Refused, Unusable
from streamcp.engine.layout import Layout, flattened
from streamcp.engine.records import ANY, SPLIT_EXAMPLE, SPLIT_LABEL, Record, parse_json
from streamcp.engine.sections import names
from streamcp.engine.settings import Settings
from streamcp.engine.values import NO_CLASS, NO_VALUE, Values, nearest, shown, spells_number

MOST_LAYOUTS = 256


class Reading(Struct, gc=False):
    record: Record
    flat: dict[str, Any]
    layout: Layout
    key: str | None
    id: str
    named: bool
    """Whether the id is the record's own, and not its position."""
    time: datetime | None
    y: Any
    is_label: bool
    held: bool
    """Whether this is an example whose label comes in another record."""
    keyless: bool
    """Whether this is a label whose key has yet to be found by its id."""


class Reader:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.values = Values(settings.fields.missing, settings.limits.name_length)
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
            raise Unusable(*record.problem)
        limits, value = self.settings.limits, record.value
        if value is None:
            value = parse_json(record.raw or b"", limits.record_bytes)
        if "payload" in value or "after" in value:
            value = unwrapped(value)
        flat = flattened(value, limits.nesting)
        present = tuple(flat)
        layout = self._layouts.get(present)
        if layout is None:
            if len(self._layouts) >= MOST_LAYOUTS:
                self._layouts.clear()
            layout = Layout(self.settings, present)
            if len(present) <= limits.features:
                self._layouts[present] = layout
        return flat, layout

    def key_of(self, record: Record) -> str | None:
        if not self.settings.fields.key and not record.problem:
            return None
        flat, layout = self.open(record)
        return self.name_in(flat, layout.key)

    def read(self, record: Record) -> Reading:
        flat, layout = self.open(record)
        source, fields, labels = record.source, self.settings.fields, self.settings.labels
        target = layout.target if source == SPLIT_LABEL else layout.label_target
        y = None if target is None else self.label(target, flat[target])
        if source == ANY:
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
        id = own_id or record.position
        return Reading(record, flat, layout, key, id, own_id is not None, time, y, is_label, held, keyless)

    def label(self, field: str, value: Any) -> Any:
        if self._classifies:
            return self.values.name(field, value, NO_CLASS)
        try:
            return self.values.number(field, value)
        except Unusable as error:
            hint = "; if these are classes, set the task to classification" * (error.reason == "not_a_number")
            raise Unusable(error.reason, f"{error}{hint}") from None

    def features(self, reading: Reading, numeric: dict[str, bool]) -> tuple[dict[str, Any], dict[str, bool]]:
        """The features, and whether each one that `numeric` lacks is a number."""
        flat, values = reading.flat, self.values
        x: dict[str, Any] = {}
        new: dict[str, bool] = {}
        for name, source in reading.layout.features:
            value = flat[source]
            is_number = numeric.get(name)
            if is_number is None:
                if values.is_missing(value):
                    continue
                declared = reading.layout.types.get(source)
                is_number = new[name] = spells_number(value) if declared is None else declared == "number"
                if len(numeric) + len(new) > (most := self.settings.limits.features):
                    raise Unusable("too_many_features", f"{shown(name)} is past limits.features ({most:,})")
            try:
                value = values.number(name, value) if is_number else values.name(name, value, NO_VALUE)
            except Unusable as error:
                hint = "; if it is a category, say so in fields.types" * (error.reason == "not_a_number")
                raise Unusable(error.reason, f"{error}{hint}") from None
            if value is not None:
                x[name] = value
        return x, new

    def category(self, reading: Reading) -> str | None:
        source = reading.layout.category
        return None if source is None else self.values.name(source, reading.flat[source])

    def version(self, reading: Reading) -> str | None:
        source = reading.layout.version
        return None if source is None else self.values.name(source, reading.flat[source])

    def supplied(self, reading: Reading) -> float | dict[str, float]:
        """The prediction that a model served elsewhere put in the record."""
        field, layout = self.settings.fields.prediction or "", reading.layout
        if layout.prediction is not None:
            number = self.values.number(field, reading.flat[layout.prediction])
            if number is not None:
                return _probability(field, number) if self._classifies else number
        elif layout.probabilities and self._classifies:
            if len(layout.probabilities) > (most := self.settings.limits.classes):
                raise Unusable("too_many_classes", f"{field}: more classes than limits.classes ({most:,})")
            chances = {
                self.values.name(field, name) or "": _probability(source, number)
                for name, source in layout.probabilities
                if (number := self.values.number(source, reading.flat[source])) is not None
            }
            if chances:
                return chances
        raise _absent("missing_prediction", field, reading.flat)

    def name_in(self, flat: dict[str, Any], sources: list[str | None]) -> str | None:
        if len(sources) == 1:
            return None if sources[0] is None else self.values.name(sources[0], flat[sources[0]])
        parts = [None if source is None else self.values.name(source, flat[source]) for source in sources]
        if not any(parts):
            return None
        return "|".join((part or "").replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _probability(field: str, number: float) -> float:
    if not 0 <= number <= 1:
        raise Unusable("not_a_probability", f"{field}: expected a probability from 0 to 1, got {number}")
    return number


def _absent(reason: str, field: str, flat: dict[str, Any]) -> Unusable:
    hint = "" if field in flat or len(flat) > 200 else nearest(field, (name[:100] for name in flat))
    return Unusable(reason, f"{field}: no value{hint}")
