import io
import tracemalloc
from itertools import count

import pytest

from streamcp.cli import main
from streamcp.engine import Record, Refused, Settings
from streamcp.formats.delimited import csv_rows
from streamcp.formats.delimited.decoding import SAMPLE_BYTES
from streamcp.records.reader import Reader
from streamcp.replays.dates import LogTimes
from streamcp.text import as_text
from tests.support.data import data_file

TIDY = "id,town,y\n007,Málaga,1.5\n008,Köln,-2\n009,Århus €,1234.25\n"
ROWS = [dict(zip(("id", "town", "y"), line.split(","), strict=True)) for line in TIDY.splitlines()[1:]]
GERMAN = TIDY.replace(",", ";").replace(".", ",")


def records(content, fields=(), **sections):
    settings = Settings.from_dict({"fields": {"target": "y", **dict(fields)}, **sections})
    stream = io.BytesIO(content.encode() if isinstance(content, str) else content)
    return list(csv_rows.records(stream, map(str, count()), settings))


def column(content, name="y", **settings):
    return [as_text(record.as_dict()[name]) for record in records(content, **settings)]


def texts(record):
    return {name: as_text(value) for name, value in record.as_dict().items()}


UNTIDY = {
    "semicolons": TIDY.replace(",", ";"),
    "tabs": TIDY.replace(",", "\t"),
    "bars": TIDY.replace(",", "|"),
    "decimal commas": GERMAN,
    "quoted decimal commas": TIDY.replace("1.5", '"1,5"').replace("1234.25", '"1234,25"'),
    "thousands with points": GERMAN.replace("1234", "1.234"),
    "thousands with spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands with commas": TIDY.replace("1234.25", '"1,234.25"'),
    "mark": TIDY.encode("utf-8-sig"),
    "utf-16": TIDY.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": TIDY.encode("utf-16-le"),
    "big-endian": ("\ufeff" + TIDY).encode("utf-16-be"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "title": "Yearly y, by town\n\n" + GERMAN,
    "padded title": "y,,\n,,\n" + TIDY,
    "units": TIDY.replace("y\n", "y\n,,(kg)\n"),
    "dashes for units": TIDY.replace("y\n", "y\n,-,-\n"),
    "hint for Excel": "sep=;\n" + GERMAN,
    "empty rows and columns": GERMAN.replace("\n", ";;\n;;;;\n"),
    "separator after each row": TIDY.replace("\n", ",\n").replace("y,", "y"),
    "R": TIDY.replace("\n007", '\n"1",007').replace("\n008", '\n"2",008').replace("\n009", '\n"3",009'),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_an_untidy_file_reads_as_the_tidy_one(kind):
    assert list(map(texts, records(UNTIDY[kind]))) == ROWS


def test_one_column_of_decimal_commas():
    assert column("y\n1,5\n2,5\n") == ["1.5", "2.5"]


def test_only_a_last_row_of_totals_is_rejected():
    assert records(TIDY + "Total,,1233.75\n")[-1].problem[0] == "invalid_csv"
    assert column("x,y\nTotal,1\na,2\nTotal,3\n") == ["1", "2", "3"]


def test_the_separator_can_be_set():
    assert column("x y\n1 2\n", log={"separator": " "}) == ["2"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_accents_and_decimal_commas_may_first_come_after_the_sample(encoding):
    content = "x;y\n" + "plain;1\n" * (SAMPLE_BYTES // 8) + "café;2,5\n"
    assert texts(records(content.encode(encoding))[-1]) == {"x": "café", "y": "2.5"}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("before", [SAMPLE_BYTES - 8, 5 * SAMPLE_BYTES])
def test_the_first_accent_decides_wherever_it_comes(encoding, before):
    content = "x,y\n" + "plain,1\n" * (before // 8) + "café,2\n" + "plain,1\n" * 20_000 + "Köln €,3\n"
    assert set(column(content.encode(encoding), "x")) == {"plain", "café", "Köln €"}


@pytest.mark.parametrize(
    ("encoding", "bad"), [("utf-8", b"\xe9"), ("utf-8-sig", b"\xff" * 9), ("cp1252", b"\x81")]
)
def test_a_bad_byte_costs_its_row_and_no_other(encoding, bad):
    first, *others = records(TIDY.encode(encoding).replace(b"007", b"006,a" + bad + b",1\n007"))
    assert (first.problem[0], list(map(texts, others))) == ("invalid_text", ROWS)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("header", ["y", "y,上海"])
def test_utf16_is_known_by_any_header(encoding, header):
    assert column(f"{header}\r\n{header.replace('y', '1')}\r\n".encode(encoding)) == ["1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(3))
def test_the_sample_may_end_inside_a_character(encoding, shift):
    content = "x,y\n€€€," + "1" * (shift + 1) + "\n" + ("€😀" * 50 + ",1\n") * 500
    assert set(column(content.encode(encoding), "x")) == {"€€€", "€😀" * 50}


def test_a_comma_before_three_digits_needs_evidence_or_the_setting():
    with pytest.raises(Refused, match=r'y: "1,234".*log\.decimal'):
        records("x;y\n1;1,234\n")
    assert column("x;y\n1;1,234\n", log={"decimal": ","}) == ["1.234"]
    assert column("x;y\n1;1,234\n", log={"decimal": "."}) == ["1234"]
    assert column("x;y\n0,5;1,234\n") == ["1.234"]
    assert column("x;y\n0.5;1,234\n") == ["1234"]


def test_ids_keys_classes_and_text_keep_their_commas():
    content = "id;k;note;x;y\n1.001;1,5;a,b;0,5;1,2\n"
    (record,) = records(content, {"key": "k"}, model={"task": "classification"})
    assert texts(record) == {"id": "1.001", "k": "1,5", "note": "a,b", "x": "0.5", "y": "1,2"}


def test_a_huge_line_is_not_held_whole():
    content = b"x,y\na,1\n" + b"a" * 20_000_000 + b",2\nb,3\n"
    tracemalloc.start()
    try:
        _, huge, last = records(content, limits={"record_bytes": 1000})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (huge.problem[0], last.as_dict()) == ("too_large", {"x": "b", "y": "3"})
    assert peak < 3_000_000


def times(*values, **log):
    settings = Settings.from_dict({"fields": {"target": "y", "time": "t"}, "log": log})
    rows = [Record(str(at), {"t": value}) for at, value in enumerate(values)]
    read = [
        None if row.problem else Reader(settings).read([row]).each()[0].time
        for row in LogTimes(settings).rewritten(rows)
    ]
    return [time and time.isoformat().removesuffix("+00:00").removesuffix("T00:00:00") for time in read]


@pytest.mark.parametrize(
    ("written", "iso"),
    [
        (["01/02/2020", "NA", "13/02/2020"], ["2020-02-01", None, "2020-02-13"]),
        (["1/2/2020 12:05 AM", "1/13/2020 1:00:30 PM"], ["2020-01-02T00:05:00", "2020-01-13T13:00:30"]),
        (["13.02.20 9:30", "02.13.20"], ["2020-02-13T09:30:00", None]),
        (["2020/02/01 10:00:00+01:00"], ["2020-02-01T09:00:00"]),
        (["1-May-2020", "June 2, 2020"], ["2020-05-01", "2020-06-02"]),
        (["2020-02-01", 1580515200] * 30, ["2020-02-01"] * 60),
    ],
)
def test_dates_become_iso(written, iso):
    assert times(*written) == iso


def test_dates_that_fit_both_orders_need_the_setting():
    with pytest.raises(Refused, match=r't: "01/02/2020".*log\.time_format'):
        times("01/02/2020", "02/02/2020")
    assert times("01/02/2020 10:00", time_format="%m/%d/%Y") == ["2020-01-02T10:00:00"]
    assert times("43862.5", time_format="excel") == ["2020-02-01T12:00:00"]
    assert times(20200102, time_format="%Y%m%d") == ["2020-01-02"]


def test_the_label_time_of_json_is_rewritten_too():
    settings = Settings.from_dict({"fields": {"target": "y", "time": "t"}})
    row = Record("0", raw=b'{"t": 1, "end": {"at": "13/02/2020"}}')
    (record,) = LogTimes(settings, ["end.at"]).rewritten([row])
    assert record.as_dict() == {"t": "1970-01-01T00:00:01+00:00", "end.at": "2020-02-13T00:00:00+00:00"}


def clean_air(lines):
    rows = [line.replace(",", ".").split(";")[:-2] for line in lines if line.strip(";")]
    for row in rows[1:]:
        row[0] = "-".join(reversed(row[0].split("/")))
    return [",".join("" if cell in ("-200", "-200.0") else cell for cell in row) for row in rows]


REAL = {
    "AirQualityUCI.csv": (clean_air, ["--target=CO(GT)", "--time=Date"], ["--missing=-200"]),
    "gistemp_global.csv": (
        lambda lines: [line.replace("***", "") for line in lines[1:]],
        ["--target=J-D"],
        [],
    ),
    "occupancy_datatest2.txt": (
        lambda lines: [lines[0].replace('"', ""), *(line.partition(",")[2] for line in lines[1:])],
        ["--target=Occupancy", "--task=classification", "--time=date"],
        [],
    ),
    "beijing_pm25.csv": (lambda lines: [line.replace("NA", "") for line in lines], ["--target=pm2.5"], []),
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.long
def test_real_files_replay_as_their_cleaned_copies_do(name, tmp_path):
    clean, options, more = REAL[name]
    lines = clean(data_file(name).read_text().splitlines())
    # A prediction depends only on earlier rows, so the longest file's copy can stop early to save time.
    kept = min(len(lines) - 1, 10_000)
    (tmp_path / "clean.csv").write_text("\n".join(lines[: kept + 1]))
    assert main(["replay", str(data_file(name)), "--out", str(tmp_path / "a"), *options, *more]) == 0
    assert main(["replay", str(tmp_path / "clean.csv"), "--out", str(tmp_path / "b"), *options]) == 0
    untouched, cleaned = ((tmp_path / out / "predictions.jsonl").read_bytes().splitlines() for out in "ab")
    assert len(untouched) == len(lines) - 1
    assert untouched[:kept] == cleaned
