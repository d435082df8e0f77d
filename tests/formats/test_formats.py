import gzip
import io
import json
import os
import random
import sys
import tracemalloc
from pathlib import Path

import duckdb
import pytest
import zstandard

from streamcp.engine import Refused, Settings
from streamcp.formats import json_array
from streamcp.records.reader import Reader
from streamcp.records.record import LABEL
from streamcp.replays.log import Log
from tests.support import burdens

ROWS = [{"x": 'é "],{\\', "y": 1.5}, {"x": "007", "y": 2}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def settings_of(**fields):
    return Settings.from_dict({"fields": {"target": "y"} | fields})


def opened(records):
    return [Reader(settings_of()).open(record)[0] for record in records]


def kcat(offset, payload, key=None):
    message = {"topic": "t", "partition": 3, "offset": offset, "ts": 1, "key": key, "payload": payload}
    return json.dumps(message) + "\n"


def parquet(query):
    duckdb.sql(query).write_parquet("made.parquet")
    return Path("made.parquet").read_bytes()


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["file", "stdin"])
def read(request, monkeypatch):
    def read(content, **fields):
        content = content.encode() if isinstance(content, str) else content
        Path("log").write_bytes(content)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return list(Log([Path("log" if request.param == "file" else "-")], settings_of(**fields)))

    return read


def in_two_frames(content):
    return zstandard.compress(content[:9]) + zstandard.compress(content[9:])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstandard.compress, in_two_frames])
@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        LINES.replace("\n", "\r").encode(),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(ROWS).encode(),
        json.dumps(ROWS, indent=2).encode("utf-16"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS).encode("utf-8-sig"),
        (kcat(0, json.dumps(ROWS[0])) + kcat(1, None) + kcat(2, ROWS[1])).encode(),
    ],
    ids=["lines", "cr", "utf-16", "array", "indented", "jq", "kcat"],
)
def test_every_form_of_json_gives_the_same_rows(read, content, pack):
    assert opened(read(pack(content))) == ROWS


@pytest.mark.parametrize("size", range(1, 8))
def test_an_array_may_be_cut_into_chunks_anywhere(read, monkeypatch, size):
    monkeypatch.setattr(json_array, "CHUNK", size)
    elements = [ROWS[0], 5, "a, b", [1, {}], ROWS[1]]
    assert [json.loads(record.raw) for record in read(json.dumps(elements, indent=1))] == elements


def test_kcat_gives_positions_and_keys(read):
    first, bad = read(kcat(7, '{"y": 1}', "trip-1") + kcat(8, None) + kcat(9, "oops"), id="$key")
    assert (first.position, first.value) == ("3:7", {"y": 1, "$key": "trip-1"})
    assert (bad.position, bad.raw, bad.problem[0]) == ("3:9", b"oops", "invalid_json")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_parquet_values_are_what_the_engine_reads(read, pack):
    content = parquet("""SELECT 1.25::DECIMAL(9, 2) AS y, TIMESTAMPTZ '2024-01-02 03:04:05+02' AS t,
        {'a': '007'} AS s, NULL::INT AS n, 4 AS __index_level_0__""")
    (reading,) = Reader(settings_of(time="t")).read(read(pack(content), time="t")).each()
    assert (reading.y, reading.time.isoformat()) == (1.25, "2024-01-02T01:04:05+00:00")
    assert reading.flat | {"t": 0} == {"y": 1.25, "t": 0, "s.a": "007", "n": None}


@pytest.mark.parametrize("name", ["a*.parquet", "a[1].parquet", "y=9/it's.parquet"])
def test_a_parquet_path_is_only_a_path(name):
    Path("y=9").mkdir()
    Path("a1.parquet").write_bytes(parquet("SELECT 1 AS y"))
    Path(name).write_bytes(parquet("SELECT 2 AS y"))
    assert opened(Log([Path(name)], settings_of())) == [{"y": 2}]


def test_parquet_rows_of_any_weight_come_whole_and_in_order(read, monkeypatch):
    monkeypatch.setattr("streamcp.formats.parquet._BATCH_BYTES", 100_000)
    content = parquet("""SELECT n AS y, 9 - n AS file_row_number, repeat('é', n % 7 * 10) AS "a ""b"" c",
        [{'t': TIMESTAMPTZ '2024-01-02 03:04:05+02', 'm': MAP {'k': ['x'::BLOB, NULL]}}] AS c0 FROM range(5000) r(n)""")
    with duckdb.connect() as database:
        rows = database.execute("SET TimeZone = 'UTC'; SELECT to_json(r) FROM 'made.parquet' r").fetchall()
    assert [record.raw.decode() for record in read(content)] == [text for (text,) in rows]


@pytest.mark.parametrize(
    "cell",
    ["repeat('a', 30000000)", "{'in': repeat('a', 30000000)::BLOB}"],
    ids=["text", "nested"],
)
@pytest.mark.slow
def test_huge_parquet_cells_cost_their_rows_and_no_memory(cell):
    burdens.write_huge_cells("huge.parquet", cell=cell)
    done = burdens.replay_under_a_cap("huge.parquet", "out")
    assert done.returncode == 0, done.stderr[-2000:]
    rejected = [json.loads(line) for line in Path("out/rejected.jsonl").read_text().splitlines()]
    assert [event["reason"] for event in rejected] == ["too_large"] * 100
    assert len(Path("out/outcomes.jsonl").read_text().splitlines()) == 100


def test_huge_cells_within_parquet_lists_refuse_the_file(read):
    burdens.write_huge_cells("huge.parquet", cell="[repeat('a', 5000000)]", rows=400)
    with pytest.raises(Refused, match="cells too large"):
        read(Path("huge.parquet").read_bytes())


def test_a_pipe_is_read_as_lines_come():
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(b'{"y": 1}\n')
        records = iter(Log([Path(f"/dev/fd/{reading}")], settings_of()))
        assert next(records).raw == b'{"y": 1}'
        pipe.write(b'{"y": 2}\n')
        assert next(records).raw == b'{"y": 2}'


def test_csv_outlasts_the_check_of_its_names(read):
    rows = [{"x": "a", "y": str(n)} for n in range(30_000)]
    assert [row.as_dict() for row in read("x,y\n" + "".join(f"a,{row['y']}\n" for row in rows))] == rows


def test_names_are_found_inside_envelopes(read):
    line = json.dumps({"schema": {}, "payload": {"op": "c", "before": None, "after": {"y": 1, "fare": 2}}})
    assert opened(read(line)) == [{"y": 1, "fare": 2}]
    with pytest.raises(Refused, match="did you mean fare"):
        read(line, target="fares")


@pytest.mark.parametrize("form", [b'{"y":1}\n{"x":"%s"}\n{"y":2}', b'[{"y":1},{"x":"%s"},{"y":2}]'])
def test_a_huge_record_is_never_held(form):
    Path("log").write_bytes(form % (b"a" * 60_000_000))
    tracemalloc.start()
    first, huge, last = Log([Path("log")], settings_of())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (opened([first, last]), huge.problem[0]) == ([{"y": 1}, {"y": 2}], "too_large")
    assert peak < 30_000_000


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: random.Random(1).randbytes(5000), "not text"),
        (lambda: parquet("SELECT 1 AS y")[:-9], "Parquet data is damaged"),
        (lambda: zstandard.compress(LINES.encode())[:-3], "cut short"),
        (lambda: zstandard.compress(LINES.encode()) + b"rubbish", "damaged"),
        (lambda: json.dumps(ROWS)[:-1], "cut short"),
    ],
)
def test_damage_is_refused(read, content, cause):
    with pytest.raises(Refused, match=cause):
        read(content())


def test_labels_are_merged_by_time():
    Path("examples").write_text("id,at,x\na,10,1\nb,20,1\nc,30,1\n")
    Path("labels").write_text('{"id": "a", "done": 20, "y": 1}\n{"id": "b", "done": 35, "y": 2}\n')
    settings = {"fields": {"target": "y", "time": "at"}, "labels": {"mode": "joined", "time": "done"}}
    log = Log([Path("examples")], Settings.from_dict(settings), labels=[Path("labels")])
    order = [(record.position, record.source == LABEL) for record in log]
    assert order == [("0", False), ("1", False), ("labels:0", True), ("2", False), ("labels:1", True)]
