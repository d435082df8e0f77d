"""From records to examples and labels, by the settings alone. Nothing here changes a key's state."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import repeat
from operator import is_
from typing import Any

from msgspec import UNSET, UnsetType, structs

from streamcp.conformal.fitting.chances import checked_chance
from streamcp.conformal.fitting.options import Given
from streamcp.errors import Refused, Unusable
from streamcp.records.envelopes import MARKS, row_in
from streamcp.records.feature_columns import FeatureColumns
from streamcp.records.layout import Layout
from streamcp.records.nesting import Flattener, are_flat
from streamcp.records.reading import HELD, LABEL_ONLY, WHOLE, ReadBatch, Reading, Readings
from streamcp.records.record import ANY, SPLIT_EXAMPLE, SPLIT_LABEL, Record, parse_json
from streamcp.records.table import FEWEST_ROWS, Table, compound_name
from streamcp.records.times import calendar_doubt
from streamcp.records.values import NA, NO_CLASS, Values
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded, nearest, shown

MOST_LAYOUTS = 256
MOST_WATCHED_CLASSES = 8  # of a served model's probabilities, as inputs
_WITHHELD = "; its text is left out, as it may hold fields of fields.ignore"
_REASONS = {"time": "not_a_time", "prediction": "not_a_number"}


class Reader:
    def __init__(self, settings: Settings, more_times: Iterable[str] = ()) -> None:
        fields = settings.fields
        self.settings = settings
        self.values = Values(fields.missing, settings.limits.name_length, settings.log)
        self._flattened = Flattener(settings)
        self._times = {folded(name) for name in (fields.time, settings.labels.time, *more_times) if name}
        self._prediction_name = settings.prediction_name
        self._spread_count = len(settings.spread_fields)
        self._joined = settings.joined
        self._classifies = settings.classifies
        self._by_id = settings.finds_keys_by_id
        self._layouts: dict[tuple[str, ...], Layout] = {}
        try:
            self.default_label = self.label("labels.default", settings.labels.default)
        except Unusable as error:
            raise Refused(f"setting {error}") from None

    def open(self, record: Record) -> tuple[dict[str, Any], Layout]:
        """Its fields, under dotted names and out of any envelope, and their roles."""
        return self._opened(self._value(record), record.source)

    def _value(self, record: Record) -> dict[str, Any]:
        if record.problem:
            raise Unusable(*record.problem, repeat=record.problem[0] == "duplicate")
        if (value := record.as_dict()) is None:
            return parse_json(record.raw or b"", self.settings.limits.record_bytes)
        return value if type(value) is dict else dict(value)

    def _opened(self, value: dict[str, Any], source: int) -> tuple[dict[str, Any], Layout]:
        if not MARKS.isdisjoint(value):
            value = row_in(value, self._times)
        flat = self._flattened(value)
        if (layout := self._layouts.get(tuple(flat))) is None:
            if not all(type(name) is str for name in flat):
                flat = {str(name): item for name, item in flat.items()}
            layout = self._layout(flat)
        return self._filled(flat, layout, source) if self.settings.fields.absent else (flat, layout)

    def tables(self, records: Sequence[Record], faults: dict[int, Unusable]) -> Iterator[Table]:
        """The records opened, and grouped by their fields and source. Those that cannot be are put in `faults`."""
        rows = _cells_or_values(records)
        for place in [] if None not in rows else [place for place, row in enumerate(rows) if row is None]:
            try:
                rows[place] = self._value(records[place])
            except Unusable as error:
                faults[place] = error
        for places, own, own_rows in _alike(records, rows):
            with suppress(Unusable):
                first = own_rows[0] if type(own_rows[0]) is dict else self._value(own[0])
                flat, layout = self._opened(first, own[0].source)
                cells = map(dict.values, own_rows) if first is own_rows[0] else own_rows
                table = Table(self.values, layout, places, own, cells)
                # If opening changes nothing in the first, it changes nothing in any that is as flat.
                is_as_it_was = flat is first and len(flat) == len(own_rows[0]) and MARKS.isdisjoint(flat)
                if is_as_it_was and (len(own) == 1 or are_flat(table.cells)):
                    yield table
                    continue
            yield from self._opened_singly(places, records, rows, faults)

    def _opened_singly(
        self, places: Sequence[int], records: Sequence[Record], rows: list[Any], faults: dict[int, Unusable]
    ) -> Iterator[Table]:
        opened: dict[Layout, dict[int, Iterable[Any]]] = defaultdict(dict)
        for place in places:
            try:
                value = rows[place] if type(rows[place]) is dict else self._value(records[place])
                flat, layout = self._opened(value, records[place].source)
                opened[layout][place] = flat.values()
            except Unusable as error:
                faults[place] = error
        for layout, cells in opened.items():
            yield Table(self.values, layout, list(cells), [records[place] for place in cells], cells.values())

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
        marks = [at for at in inputs if layout.roles[at] == "prediction" or not self._prediction_name]
        return not all(self.values.is_missing(flat[source]) for source in marks)

    def without_ignored(self, record: Record) -> Record:
        """The record as it may be stored or shown."""
        if not self.settings.fields.ignore:
            return record
        try:
            return self._kept(record, *self.open(record))
        except Unusable as error:
            message = str(error).removesuffix(_WITHHELD) + _WITHHELD
            return structs.replace(
                record, value=None, raw=b"", names=None, cells=(), problem=(error.reason, message)
            )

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
        return structs.replace(
            record, value={source: flat[source] for source in layout.kept}, raw=None, names=None, cells=()
        )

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

    def read(self, records: Sequence[Record], contents: bool = True) -> ReadBatch:
        """Without `contents`, it stops at what says where each record goes: its role, key, id and time."""
        batch = ReadBatch(records, [], {})
        for whole in self.tables(records, batch.faults):
            for table, role, labels in self._by_role(whole):
                batch.parts.append(self._readings(table, role, labels, contents))
                if table.failed:
                    batch.faults.update((table.places[row], error) for row, error in table.failed.items())
        return batch

    def example(
        self, record: Record
    ) -> tuple[dict[str, Any], Layout, str | None, str | None, datetime | None]:
        """One example's fields, layout, key, id and time, in a third of the time that a table of one would take."""
        (flat, layout), fields = self.open(record), self.settings.fields
        self._require_shape(flat, layout)
        target = layout.label_target
        if target and self.label(target, flat[target]) not in (None, *NA) and self._joined:
            raise Unusable("missing_prediction", f"{target}: a record with a target is a label")
        if (id := self.name_in(flat, layout.id)) is None and fields.id:
            raise _absent("missing_id", ", ".join(names(fields.id)), flat)
        time = self.values.time(layout.time, flat[layout.time]) if layout.time else None
        return flat, layout, self.name_in(flat, layout.key), id, time

    def labels(self, table: Table, target: str | None) -> Sequence[Any]:
        if self.settings.flags_anomalies:  # a target only keeps its field out of the features
            return [None] * len(table)
        if target is None or self._classifies:
            return table.names(target, NO_CLASS)
        return table.plain_numbers(target) or table.each(target, self.label)

    def _by_role(self, table: Table) -> Iterator[tuple[Table, int, Sequence[Any]]]:
        """Its parts, each with the role of its rows, and their labels."""
        layout, source = table.layout, table.records[0].source
        for row in range(len(table)) if layout.misshapen else ():
            try:
                self._require_shape(table.flat(row), layout)
            except Unusable as error:
                table.failed[row] = error
        labels = self.labels(table, layout.target if source == SPLIT_LABEL else layout.label_target)
        if source != ANY or not self._joined:
            yield table, WHOLE if source == ANY else HELD if source == SPLIT_EXAMPLE else LABEL_ONLY, labels
            return
        if self._classifies:
            labels = [
                None if y in NA and self.holds_inputs(table.flat(row), layout) else y
                for row, y in enumerate(labels)
            ]
        if (unlabelled := labels.count(None)) in (0, len(labels)):
            yield table, HELD if unlabelled else LABEL_ONLY, labels
            return
        for role in (HELD, LABEL_ONLY):
            chosen = [row for row, y in enumerate(labels) if (y is None) == (role == HELD)]
            part = table.part(chosen)
            part.failed = {at: table.failed[row] for at, row in enumerate(chosen) if row in table.failed}
            yield part, role, [labels[row] for row in chosen]

    def _readings(self, table: Table, role: int, labels: Sequence[Any], contents: bool) -> Readings:
        layout, records, fields = table.layout, table.records, self.settings.fields
        apart = role == LABEL_ONLY and records[0].source != SPLIT_LABEL
        if role == LABEL_ONLY:
            _require(table, labels, "missing_target", self.settings.labels.target or fields.target)
        keys: Sequence[Any]
        keyless: Iterable[bool] = repeat(False)
        if records[0].key is not UNSET:
            keys = [record.key for record in records]
        else:
            keys = table.compound_names(layout.key)
            if apart and self._by_id:
                keyless = repeat(True) if None in layout.key else map(is_, keys, repeat(None))
        id_fields, time_field = (layout.label_id, layout.label_time) if apart else (layout.id, layout.time)
        own_ids = table.compound_names(id_fields)
        if fields.id or apart:
            id_name = ", ".join(names((apart and self.settings.labels.id) or fields.id)) or "id"
            _require(table, own_ids, "missing_id", id_name)
        ids = (
            own_ids
            if all(own_ids)
            else [id or record.position for id, record in zip(own_ids, records, strict=True)]
        )
        if fields.ignore and role != WHOLE:  # only these may be stored
            records = list(map(self._kept, records, map(table.flat, range(len(table))), repeat(layout)))
        found = Readings(table, records, role, keys, keyless, ids, list(map(bool, own_ids)), labels)
        if time_field:
            found.times, found.time_field = table.times(time_field), time_field
        if self.settings.labels.chance and role != HELD:
            found.chances = self._chances(table, labels)
        if contents and role != LABEL_ONLY:
            found.marks = _fingerprints(table) if id_fields else ()
            if len(table) >= FEWEST_ROWS:
                self._read_inputs(found)
        return found

    def _chances(self, table: Table, labels: Sequence[Any]) -> list[float | None]:
        """A label must have one: taken for sure to come, an audited one would count for far too little."""
        source, chances = table.layout.chance, list[float | None]([None] * len(table))
        for row, cell in enumerate(table.column(source) if source else chances):
            try:
                if labels[row] is not None:
                    chances[row] = self._chance(cell, table, row)
            except Unusable as error:
                table.failed.setdefault(row, error)
        return chances

    def _chance(self, cell: Any, table: Table, row: int) -> float:
        field = self.settings.labels.chance or ""
        if (chance := self.values.number(field, cell)) is None:
            raise _absent("missing_chance", field, table.flat(row))
        try:
            return checked_chance(chance)
        except ValueError as error:
            raise Unusable("not_a_probability", f"{field}: {error}") from None

    def _read_inputs(self, found: Readings) -> None:
        table, served = found.table, {}
        if self._prediction_name:
            if (columns := self._plain_served(table)) is None:
                return
            if table.layout.prediction is not None:
                supplied, served = columns[self._prediction_name], columns
            else:
                by_row: Any = map(zip, repeat(tuple(columns)), zip(*columns.values(), strict=True))
                supplied, served = list(map(dict, by_row)), self.served_inputs(columns)  # type: ignore[arg-type]
            if any(name in served for name, _ in table.layout.features):
                return
            found.supplied = supplied
        found.features = FeatureColumns(table, served)

    def _plain_served(self, table: Table) -> dict[str, list[float]] | None:
        """The column of the served prediction, or that of each class's probability. None unless all are sound."""
        layout = table.layout
        try:
            found = self.supplied(table.flat(0), layout)
        except Unusable:
            return None
        names, sources = [self._prediction_name], [layout.prediction]
        if isinstance(found, dict):
            names, sources = list(found), [source for _, source in layout.probabilities]
        columns = [(source and table.plain_numbers(source)) or [] for source in sources]
        if len(names) != len(columns) or not all(columns):
            return None
        in_range = not self._classifies or all(min(column) >= 0 and max(column) <= 1 for column in columns)
        return dict(zip(names, columns, strict=True)) if in_range else None

    def served_inputs(self, supplied: Any) -> dict[str, Any]:
        """A served prediction as inputs for the monitors."""
        field = self._prediction_name
        if isinstance(supplied, dict):
            return {f"{field}.{name}": supplied[name] for name in sorted(supplied)[:MOST_WATCHED_CLASSES]}
        return {field: supplied}

    def _require_shape(self, flat: dict[str, Any], layout: Layout) -> None:
        for name, role, holder in layout.misshapen:
            if not self.values.is_missing(flat[holder]):
                is_number = role == "target" and not self._classifies
                reason = "not_a_number" if is_number else _REASONS.get(role, "not_a_name")
                raise Unusable(reason, f"{name}: expected {holder} to hold it, got {shown(flat[holder])}")

    def require_plain_time(self, reading: Reading) -> None:
        """For a key's first record. A count of seconds that starts lower may pass through such numbers."""
        if reading.time and (field := reading.time_field) and not self.settings.log.time_format:
            value = reading.cell(field)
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
        return None if source is None else self.values.name(source, reading.cell(source))

    def version(self, reading: Reading) -> str | None:
        source = reading.layout.version
        return None if source is None else self.values.name(source, reading.cell(source))

    def given(self, cell: Callable[[str], Any], layout: Layout, time: datetime | None) -> Given:
        """What an example says beside its prediction."""
        values = self.values
        lower, upper, scale = self._spread(cell, layout)
        groups = [
            f"{name}={(source and values.name(source, cell(source))) or ''}"
            for name, source in layout.groups.items()
        ]
        is_whole = self._is_whole(lower, upper, scale)
        return Given(time, *((lower, upper, scale) if is_whole else (None, None, None)), tuple(groups))

    def _spread(self, cell: Callable[[str], Any], layout: Layout) -> list[float | None]:
        return [
            None if source is None else self.values.number(source, cell(source)) for source in layout.spread
        ]

    def _is_whole(self, *spread: float | None) -> bool:
        return len(spread) - spread.count(None) == self._spread_count

    def supplied(
        self, flat: dict[str, Any], layout: Layout, challenger: str | None = None
    ) -> float | dict[str, float]:
        """The prediction that a model served elsewhere put in the record."""
        field = challenger or self._prediction_name
        single, by_class = (
            layout.challengers[field] if challenger else (layout.prediction, layout.probabilities)
        )
        if single is not None:
            if (number := self._number(field, flat[single])) is not None:
                return number
        elif by_class and self._classifies:
            if len(by_class) > (most := self.settings.limits.classes):
                raise Unusable("too_many_classes", f"{field}: more classes than limits.classes ({most:,})")
            if (named := self.settings.model.classes) and len(named) != len(by_class):
                counts = f"{len(by_class):,} probabilities, where model.classes names {len(named):,}"
                raise Unusable("not_a_probability", f"{field}: {counts}")
            chances = {
                self.values.name(field, name) or "": number
                for name, source in by_class
                if (number := self._number(source, flat[source])) is not None
            }
            if chances:
                return chances
        elif not self.settings.fields.prediction:
            ends = self._spread(flat.__getitem__, layout)
            if self._is_whole(*ends):
                return sum(end or 0.0 for end in ends) / self._spread_count
        raise _absent("missing_prediction", field, flat)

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
        return compound_name(parts)


def _cells_or_values(records: Sequence[Record]) -> list[Any]:
    """None for a record that has neither yet."""
    return [
        None
        if r.problem
        else r.value
        if type(r.value) is dict
        else r.cells
        if r.value is None and r.names
        else None
        for r in records
    ]


def _alike(
    records: Sequence[Record], rows: list[Any]
) -> Iterator[tuple[Sequence[int], Sequence[Record], list[Any]]]:
    """Groups with the same names in the same order, from one source, that all have their key or all lack it."""
    kinds = [
        row is not None and (r.names if row is r.cells else (*row, None), r.source, r.key is UNSET)
        for r, row in zip(records, rows, strict=True)
    ]
    if kinds and kinds[0] and kinds.count(kinds[0]) == len(kinds):
        yield range(len(records)), records, rows
        return
    groups: dict[Any, list[int]] = defaultdict(list)
    for place, kind in enumerate(kinds):
        groups[kind].append(place)
    groups.pop(False, None)
    for places in groups.values():
        yield places, [records[place] for place in places], [rows[place] for place in places]


def _require(table: Table, column: Sequence[Any], reason: str, field: str) -> None:
    for row, value in enumerate(column) if None in column else ():
        if value is None and row not in table.failed:
            table.failed[row] = _absent(reason, field, table.flat(row))


def _fingerprints(table: Table) -> list[int]:
    columns = list(map(table.column, table.layout.content))
    rows = map(list, zip(*columns, strict=True)) if columns else [[]] * len(table)
    return [crc & 0xFFFF for crc in map(zlib.crc32, map(str.encode, map(ascii, rows)))]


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
