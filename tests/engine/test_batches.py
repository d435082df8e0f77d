"""How records are cut into batches changes nothing."""

from random import Random

import pytest

from streamcp.engine import Engine, Record
from streamcp.errors import Unusable
from streamcp.records.reader import Reader
from streamcp.records.reading import Unread
from streamcp.records.table import FEWEST_ROWS
from tests.engine.driving import lines, settings

# Each is a cell that a whole column must not be taken for plain with, or that only looks so.
ODD_CELLS = [
    *(
        "NA",
        "oops",
        "",
        None,
        " 1",
        "-0",
        ".5",
        "1_0",
        "1e999",
        "nan",
        "7.0",
        "TRUE",
        "a\nb",
        "é",
        "x" * 2000,
    ),
    *(-999, "-999", 2**70, 10**400, True, 0.0, -0.0, 1, {"deep": 1}, [1], '{"a": 1}'),
    *("2026-01-01", "2026-01-01T09:00:00+01:00", "20260101T0900", "0001-01-01T00:00:00+01:00"),
]


def in_batches(engine, records, rng):
    found, at = [], 0
    while at < len(records):
        size = rng.choice([1, 2, 7, 100, 1000])
        found += [output.to_json() for output in engine.handle_many(records[at : at + size]).outputs()]
        at += size
    return found


def plain_row(rng, number):
    a = rng.gauss(number // 400, 1)
    at = f"2026-01-01T{number // 60:02}:{number % 60:02}:00"
    return {
        "id": f"e{number}",
        "shop": "ab"[number % 2],
        "at": at,
        "a": a,
        "b": "web",
        "guess": a,
        "y": rng.gauss(a, 1),
    }


@pytest.mark.parametrize(
    "fields",
    [
        {"key": "shop", "time": "at", "missing": [-999]},
        {"prediction": "guess", "time": "at", "id": [], "types": {"id": "category"}},
        {"id": ["id", "shop"], "lags": [1], "ignore": ["at"]},
    ],
)
def test_an_odd_cell_means_the_same_in_a_column_as_alone(fields):
    rng, chosen = Random(0), settings(fields, monitor={"events_between_false_alarms": 300})
    rows = [plain_row(rng, number) for number in range(1400)]
    for number, (name, cell) in enumerate((name, cell) for name in list(rows[0]) for cell in ODD_CELLS):
        rows[50 + 6 * number][name] = cell
    records = [Record(str(number), row) for number, row in enumerate(rows)]
    assert in_batches(Engine(chosen), records, rng) == lines(Engine(chosen), records)


@pytest.mark.parametrize("cell", ODD_CELLS, ids=lambda cell: repr(cell)[:20])
def test_a_column_is_read_as_its_cells_are(cell):
    reader = Reader(settings({"key": "shop", "time": "at"}))
    for field, part, read in [
        ("y", "y", reader.values.number),
        ("shop", "key", reader.values.name),
        ("at", "time", reader.values.time),
    ]:
        record = Record("0", {"y": 1, "shop": "a", "at": "2026-01-01", field: cell})
        reading = reader.read([record] * FEWEST_ROWS).each()[0]
        try:
            alone = read(field, reader.open(record)[0][field])
        except Unusable as error:
            assert isinstance(reading, Unread) and reading.error.reason == error.reason
        else:
            assert repr(getattr(reading, part)) == repr(alone)
