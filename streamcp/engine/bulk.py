"""A run of plain records through the kernels' batch loops. The events are those of single calls, byte for byte.

It serves the commonest replay: numbers only, one key, and each label in its own row. All else goes singly.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from msgspec import UNSET, Struct, structs

from streamcp.conformal import Intervals
from streamcp.conformal.compiled import Array
from streamcp.conformal.prediction import Batch, levels_in
from streamcp.engine.errors import Unusable
from streamcp.engine.events import ALERTS, IntervalEvent, OutcomeEvent, Output, encode_lines
from streamcp.engine.layout import Layout
from streamcp.engine.records import ANY, Record, parse_json
from streamcp.engine.settings import Settings
from streamcp.engine.stream import Stream
from streamcp.engine.values import LARGEST

_PLAIN = {(ANY, UNSET, None)}
_how_it_came = attrgetter("source", "key", "problem")


class Bulk(Struct):
    """Predictions of the null key, each with its outcome, as columns."""

    ids: list[str]
    times: list[datetime | None] | None
    points: Array
    labels: Array
    batch: Batch
    alerts: list[Output]

    @property
    def seqs(self) -> range:
        return range(self.batch.first_seq, self.batch.first_seq + len(self.ids))

    def predictions(self) -> bytes:
        batch, levels = self.batch, []
        lowers, uppers = np.asarray(batch.lower).T, np.asarray(batch.upper).T
        for epsilon, lower, upper in zip(batch.epsilon, lowers, uppers, strict=True):
            intervals = zip(zip(lower.tolist(), upper.tolist(), strict=True), strict=True)
            levels.append(map(Intervals, repeat(epsilon), intervals, np.isposinf(upper).tolist()))
        columns = (self.times or repeat(None), self.points.tolist(), batch.warming_up.tolist())
        return encode_lines(
            map(IntervalEvent, self.ids, repeat(None), self.seqs, *columns, zip(*levels, strict=True))
        )

    def outcomes(self) -> bytes:
        batch = self.batch
        masks = (batch.missed @ (1 << np.arange(len(batch.epsilon)))).tolist()
        missed = {mask: levels_in(mask, batch.epsilon) for mask in set(masks)}
        # A p-value of NaN is written as null.
        columns = self.labels.tolist(), batch.scores.tolist(), batch.p_values.tolist()
        return encode_lines(
            map(OutcomeEvent, self.ids, repeat(None), self.seqs, *columns, map(missed.get, masks))
        )


def suits(settings: Settings) -> bool:
    fields = settings.fields
    special = (
        fields.key
        or fields.lags
        or fields.model_version
        or settings.conformal.mondrian
        or settings.limits.key_idle
    )
    linear = settings.model.kind == "linear" and not settings.classifies
    return linear and not special and not settings.joined and settings.monitor.stride == 1


def take(stream: Stream, records: Sequence[Record]) -> Bulk | None:
    """None, with nothing changed, if any record needs more than the plainest treatment."""
    reader, forecaster = stream.context.reader, stream.forecaster
    supplied = stream.context.settings.fields.prediction
    try:
        rows, layout = _rows(stream, records)
        names = [name for name, _ in layout.features]
        sources = [
            layout.target,
            *[layout.prediction] * bool(supplied),
            *(source for _, source in layout.features),
        ]
        table = _numbers(rows, sources, reader.values.missing_numbers)
        ids = _ids(stream, layout, rows) if layout.id else [record.position for record in records]
        times = (
            None
            if layout.time is None
            else [reader.values.time(layout.time, row[layout.time]) for row in rows]
        )
    except (Unusable, KeyError, TypeError, ValueError, OverflowError):
        return None
    labels, inputs = np.ascontiguousarray(table[:, 0]), table[:, 1:]
    input_names = [supplied, *names] if supplied else names
    calibrator, model = attrgetter("calibrator", "model")(forecaster)
    if not (all(map(stream.numeric.get, names)) and stream.monitor.knows(input_names)):
        return None
    points = np.ascontiguousarray(inputs[:, 0]) if supplied else model.run(names, inputs, labels)
    if points is None:
        return None

    first_seq = stream.seq
    batch = calibrator._run(points, labels, 0, first_seq)
    alerts = [
        Output(ALERTS, structs.replace(alert, time=times[alert.seq - first_seq] if times else None))
        for alert in stream.monitor.run_with_inputs(batch, input_names, inputs)
    ]
    stream.seq += len(rows)
    stream.records += len(rows)
    for id in ids if layout.id else ():
        stream.remember(id, None)
    return Bulk(ids, times, points, labels, batch, alerts)


def _rows(stream: Stream, records: Sequence[Record]) -> tuple[list[dict[str, Any]], Layout]:
    most = stream.context.limits.record_bytes
    if set(map(_how_it_came, records)) != _PLAIN:
        raise ValueError("not all are plain records")
    rows = [
        parse_json(record.raw or b"", most) if record.value is None else record.value for record in records
    ]
    flat, layout = stream.context.reader.open(Record("", rows[0]))
    names = rows[0].keys()
    if flat is not rows[0] or not all(map(names.__eq__, map(dict.keys, rows))):
        raise ValueError("they are nested, or their fields differ")
    for source in names:
        unconverted = layout.roles.get(source) not in ("target", "prediction", "feature")
        if unconverted and not {dict, list}.isdisjoint(map(type, map(itemgetter(source), rows))):
            raise ValueError("some are nested")
    return rows, layout


def _numbers(rows: list[dict[str, Any]], sources: list[Any], missing: frozenset[float]) -> Array:
    cells = chain.from_iterable(map(itemgetter(source), rows) for source in sources)
    table = np.fromiter(map(float, cells), np.float64, len(rows) * len(sources)).reshape(len(sources), -1).T
    if not (np.abs(table) < LARGEST).all() or (missing and np.isin(table, list(missing)).any()):
        raise ValueError("some value is missing or out of range")
    return table


def _ids(stream: Stream, layout: Layout, rows: list[dict[str, Any]]) -> list[str]:
    name = stream.context.reader.name_in
    ids: list[Any] = [name(row, layout.id) for row in rows]
    if None in ids or len(set(ids)) < len(ids) or any(map(stream.recent.__contains__, ids)):
        raise ValueError("an id is missing or repeated")
    return ids
