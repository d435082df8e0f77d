"""A run of plain records through the kernels' batch loops. The events are those of single calls, byte for byte.

It serves the commonest replay: numbers only, keys that are known and not too many, and each label in its own row.
All else goes singly.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from msgspec import ValidationError, convert, structs

from streamcp.conformal.compiled import Array
from streamcp.engine.columns import Columns
from streamcp.engine.context import Context
from streamcp.engine.controls import Activity
from streamcp.engine.events import ALERTS, Output
from streamcp.engine.features import AGREES
from streamcp.engine.gaps.key import KEY_BLOCK
from streamcp.engine.key_state import KeyState
from streamcp.engine.keys import REPORT_RECORDS, Keys
from streamcp.errors import Unusable
from streamcp.records.envelopes import MARKS
from streamcp.records.layout import Layout
from streamcp.records.reader import Reader, fingerprint
from streamcp.records.record import ANY, Record, parse_json
from streamcp.records.values import LARGEST
from streamcp.settings import Settings

FEWEST_ROWS_PER_KEY = 8  # on average; with fewer, single calls are quicker
Parts = dict[KeyState, Array]
"""Each key's state, with its rows."""


def suits(settings: Settings) -> bool:
    fields = settings.fields
    special = fields.lags or fields.model_version or settings.conformal.mondrian or settings.limits.key_idle
    rewritten = fields.absent or settings.log.decimal == ","
    linear = settings.model.kind == "linear" and not settings.classifies
    return linear and not (special or rewritten) and not settings.joined and settings.monitor.stride == 1


def take(stage: Keys, records: Sequence[Record]) -> Columns | None:
    """None, with nothing changed, if any record needs more than the plainest treatment."""
    reader, settings = stage.context.reader, stage.context.settings
    supplied = settings.prediction_name
    try:
        rows, layout = _rows(stage.context, records)
        keys = _keys(reader, layout, rows)
        parts = _parts(stage, keys)
        names = [name for name, _ in layout.features]
        input_names = [supplied, *names] if supplied else names
        if not (_is_calm(stage) and all(_is_steady(state, names, input_names) for state in parts)):
            return None
        sources = [layout.target, *[layout.prediction] * bool(supplied), *(at for _, at in layout.features)]
        table = _numbers(rows, sources, reader.values.missing_numbers)
        ids = _ids(reader, layout, rows, parts) if layout.id else [record.position for record in records]
        times = [reader.values.time(layout.time, row[layout.time]) for row in rows] if layout.time else None
        points = [table[at, 1] for at in parts.values()] if supplied else _predicted(parts, names, table)
    except (Unusable, KeyError, TypeError, ValueError, OverflowError):
        return None

    columns, alerts = Columns.unfilled(ids, keys, times, table[:, 0], settings.conformal.levels), []
    for (state, at), own_points in zip(parts.items(), points, strict=True):
        batch = attrgetter("calibrator")(state.predictor)._run(own_points, table[at, 0], 0, state.seq)
        columns.fill(state.key, at, own_points, batch)
        for alert in state.monitor.run_with_inputs(batch, input_names, table[at, 1:]):
            row = at[alert.seq - state.seq]
            alerts.append((row, structs.replace(alert, key=state.key, time=times[row] if times else None)))
        state.seq += len(at)
        state.records += len(at)
        state.features.leads.update({name: state.features.leads[name] + AGREES * len(at) for name in names})
        for count in _blocks(len(at), state.gaps.activity.records, KEY_BLOCK):
            _note_labelled(state.gaps.activity, count)
            state.gaps.taken(count, state.seq)
        for row in at.tolist() if layout.id else ():
            state.remember(ids[row], None, fingerprint(rows[row], layout))
    for count in _blocks(len(records), stage.context.activity.records, REPORT_RECORDS):
        _note_labelled(stage.context.activity, count)
        stage.count_taken(count)
    columns.alerts = [Output(ALERTS, alert) for _, alert in sorted(alerts, key=itemgetter(0))]
    return columns


def _is_calm(stage: Keys) -> bool:
    counter, activity = stage.members.get(None), stage.context.activity
    is_keyed = stage.context.settings.fields.key
    return not is_keyed or (not activity.lost and (counter is None or counter.gaps.is_calm))


def _is_steady(state: KeyState, names: list[str], input_names: list[str]) -> bool:
    numeric = all(state.features.leads.get(name, 0) > 0 for name in names)
    return bool(state.records) and numeric and state.monitor.knows(input_names) and state.gaps.is_calm


def _blocks(count: int, filled: int, size: int) -> Iterator[int]:
    while count:
        yield (step := min(count, size - filled))
        count, filled = count - step, 0


def _note_labelled(activity: Activity, count: int) -> None:
    activity.predictions += count
    activity.labels += count
    activity.due = True


def _keys(reader: Reader, layout: Layout, rows: list[dict[str, Any]]) -> list[str | None]:
    if not layout.key:
        return [None] * len(rows)
    # Not the values themselves: True equals 1 in Python, and they are different keys.
    spellings = list(map(repr, map(itemgetter(*layout.key), rows)))
    names = {
        spelling: reader.name_in(row, layout.key)
        for spelling, row in dict(zip(spellings, rows, strict=True)).items()
    }
    return list(map(names.__getitem__, spellings))


def _parts(stage: Keys, keys: list[str | None]) -> Parts:
    """Raises KeyError for a new key."""
    places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
    if len(places) * FEWEST_ROWS_PER_KEY > len(keys):
        raise ValueError("too many keys")
    if len(places) == 1:
        return {stage.members[keys[0]]: np.arange(len(keys))}
    of_rows = np.fromiter(map(places.get, keys), np.int64, len(keys))
    rows = np.split(np.argsort(of_rows, kind="stable"), np.cumsum(np.bincount(of_rows))[:-1])
    return {stage.members[key]: at for key, at in zip(places, rows, strict=True)}


def _predicted(parts: Parts, names: list[str], table: Array) -> list[Array]:
    """Every key's model learns its rows, or none does."""
    models = [attrgetter("model")(state.predictor) for state in parts]
    trials = [
        model.try_run(names, table[at, 1:], table[at, 0])
        for model, at in zip(models, parts.values(), strict=True)
    ]
    for model, (_, learnt) in zip(models, trials, strict=True):
        model.keep(learnt)
    return [points for points, _ in trials]


def _rows(context: Context, records: Sequence[Record]) -> tuple[list[dict[str, Any]], Layout]:
    most = context.limits.record_bytes
    if any(map(attrgetter("problem"), records)) or set(map(attrgetter("source"), records)) != {ANY}:
        raise ValueError("not all are plain records")
    rows = [
        parse_json(record.raw or b"", most) if record.value is None else record.value for record in records
    ]
    flat, layout = context.reader.open(Record("", rows[0]))
    names = rows[0].keys()
    # Every name is looked up in every row, here or as a number, so rows of one length have the same fields.
    if flat is not rows[0] or layout.misshapen or not MARKS.isdisjoint(flat) or len(set(map(len, rows))) > 1:
        raise ValueError("they are nested, or their fields differ")
    for source in names:
        unconverted = layout.roles.get(source) not in ("target", "prediction", "feature")
        if unconverted and not {dict, list}.isdisjoint(map(type, map(itemgetter(source), rows))):
            raise ValueError("some are nested")
    return rows, layout


def _numbers(rows: list[dict[str, Any]], sources: list[Any], missing: frozenset[float]) -> Array:
    table = np.array([_floats(list(map(itemgetter(source), rows))) for source in sources]).T
    if not (np.abs(table) < LARGEST).all() or (missing and np.isin(table, list(missing)).any()):
        raise ValueError("some value is missing or out of range")
    return table


def _floats(cells: list[Any]) -> Array:
    """msgspec is five times as quick as `float`, but knows fewer spellings, and drops the sign of "-0"."""
    with suppress(ValidationError):
        numbers = np.fromiter(convert(cells, list[float], strict=False), np.float64, len(cells))
        if "-0" not in [cells[at] for at in np.flatnonzero(numbers == 0).tolist()]:
            return numbers
    return np.fromiter(map(float, cells), np.float64, len(cells))


def _ids(reader: Reader, layout: Layout, rows: list[dict[str, Any]], parts: Parts) -> list[str]:
    ids: list[Any] = [reader.name_in(row, layout.id) for row in rows]
    for state, at in parts.items():
        own = {ids[row] for row in at.tolist()}
        if None in own or len(own) < len(at) or any(map(state.recent.__contains__, own)):
            raise ValueError("an id is missing or repeated")
    return ids
