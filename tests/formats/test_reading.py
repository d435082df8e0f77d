import gzip
import json

import pytest

from streamcp.engine import Refused, Settings
from streamcp.replays.log import Log

CSV = "x,y\n007,1.50\nb,2\n"
ROWS = [{"x": "007", "y": "1.50"}, {"x": "b", "y": "2"}]


@pytest.fixture
def read(tmp_path):
    def read(*contents, name="log.csv", settings=None, **options):
        paths = [tmp_path / f"{number}{name}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(Log(paths, Settings.from_dict(settings or {"fields": {"target": "y"}}), **options))

    return read


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.rstrip(),
        "\ufeff" + CSV,
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "\n" + CSV.replace("\n", "\n\n") + "  \n,\n",
        CSV.replace("\n", ",,\n"),
        'x, y\n"007", "1.50"\nb, 2\n',
        "x,y\n007,1.50\nx,y\nb,2\n",
        gzip.compress(CSV.encode(), mtime=0),
        CSV.replace(",", ";"),
        CSV.encode("utf-16"),
    ],
)
def test_untidy_csv_reads_as_tidy_csv(read, content):
    assert [(record.position, record.as_dict()) for record in read(content)] == [
        ("0", ROWS[0]),
        ("1", ROWS[1]),
    ]


@pytest.mark.parametrize("name", ["log.jsonl", "log"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_json_lines_stay_as_written(read, name, pack):
    records = read(pack(b'\xef\xbb\xbf{"y": 1}\r\n\r\nnot json\r\n{"y": 2.50}'), name=name)
    assert [record.raw for record in records] == [b'{"y": 1}', b"not json", b'{"y": 2.50}']


def test_positions_run_on_across_files(read):
    records = read(CSV, "", "y,x\n3,c\n", '{"y": 4}\n')
    assert [record.position for record in records] == ["0", "1", "2", "3"]
    assert records[2].as_dict() == {"x": "c", "y": "3"}


def test_a_quoted_value_may_span_lines(read):
    assert [record.as_dict()["x"] for record in read('x,y\n"a,\n""b""",1\n')] == ['a,\n"b"']


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"1", "wrong_field_count"),
        (b"1,2,3", "wrong_field_count"),
        (b'"never closed,2', "invalid_csv"),
        (b"a" * 1_000_000 + b",2", "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_row_costs_only_itself(read, row, reason):
    first, bad, *rest = read(b"x,y\na,1\n" + row + b"\nb,2\nc,3\n")
    assert (bad.position, bad.raw, bad.problem[0]) == ("1", row, reason)
    assert [record.as_dict()["x"] for record in (first, *rest)] == ["a", "b", "c"]


def test_missing_blanks_every_spelling_of_a_number(read):
    records = read("x,y\n-9.990,1\nGone,-9.99\n-9.9,2\n", missing=["-9.99", "gone"])
    assert [tuple(record.as_dict().values()) for record in records] == [("", "1"), ("", ""), ("-9.9", "2")]


@pytest.mark.parametrize("role", ["target", "key", "id", "time", "prediction", "features", "ignore"])
@pytest.mark.parametrize("content", ["distance,y\n1,2\n", '{"y": 1}\n{"distance": 1}\n'])
def test_a_misspelt_field_is_refused_with_the_nearest(read, role, content):
    name = ["distnace"] if role in ("features", "ignore") else "distnace"
    with pytest.raises(Refused, match=r'no field "distnace".*did you mean distance'):
        read(content, settings={"fields": {"target": "y", role: name}})


def test_a_json_field_may_be_nested_and_come_late(read):
    lines = '{"x": 1}\n' * 3000 + json.dumps({"trip": {"fare": 2}})
    assert len(read(lines, settings={"fields": {"target": "trip.fare"}})) == 3001


@pytest.mark.parametrize("files", [["id,x\n1,2\n"], ["id,y\n1,2\n"], ["id,x\n1,2\n", "id,y\n1,2\n"]])
def test_joined_examples_and_labels_may_be_in_files_of_their_own(read, files):
    settings = {"fields": {"target": "y", "features": ["x"]}, "labels": {"mode": "joined"}}
    assert len(read(*files, settings=settings)) == len(files)


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("x,x,y\n1,2,3\n", "a.csv", 'names "x" 2 times'),
        ('[{"y": 1},', "a.json", "cut short"),
        (gzip.compress((CSV * 9000).encode(), mtime=0)[:-20], "a.csv.gz", "cut short"),
    ],
    ids=["twice", "array", "gzip"],
)
def test_a_file_that_cannot_be_read_is_refused_by_name(read, content, name, cause):
    with pytest.raises(Refused, match=f"{name}: .*{cause}"):
        read(content, name=name)


OWN_NAMES = {
    "fields": {"target": "y", "id": "id", "key": "city", "time": "at", "prediction": "eta"},
    "labels": {"id": "trip", "target": "took", "time": "done"},
}


@pytest.mark.parametrize(
    "labels", ["trip,took\n1,2\n", "trip,took,done,driver\n1,2,3,d\n", "id,y\n1,2\n", '{"trip":1,"took":2}']
)
def test_a_file_of_labels_may_use_their_own_names_and_lack_the_key(read, labels):
    assert len(read(labels, settings=OWN_NAMES)) == 1


@pytest.mark.parametrize(
    ("content", "have_key", "cause"),
    [
        ("trips,took\n1,2\n", False, '"trip" for the label\'s id'),
        ("trip,took\n1,2\n", True, '"city" for the key'),
        ('{"trip":1,"took":2}\n{"id":1,"city":"a","at":1,"etta":2}', False, '"eta" for the prediction'),
        ("id,city,at,etta,trip,took\n1,a,1,2,,\n", False, '"eta" for the prediction'),
    ],
)
def test_labels_with_their_own_names_hide_no_absent_field(read, content, have_key, cause):
    with pytest.raises(Refused, match=cause):
        read(content, settings=OWN_NAMES | {"labels": OWN_NAMES["labels"] | {"have_key": have_key}})


def test_labels_are_sorted_by_their_own_time(read):
    rows = "id,city,at,eta,trip,took,done\n,,,,a,2,20\nb,x,30,1,,,\na,x,10,1,,,\n"
    assert [record.position for record in read(rows, settings=OWN_NAMES, sort=True)] == ["2", "0", "1"]
