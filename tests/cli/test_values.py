"""A log gives what its plain copy gives, or is refused with the setting that settles it."""

import json
from datetime import date, timedelta
from pathlib import Path
from random import Random

import pytest

from tests.cli.logs import JOINED, SERVED, lines, same, table

_rng = Random(0)
ROWS = [{"x": (x := round(_rng.gauss(0, 1), 3)), "y": round(_rng.gauss(10 * x, 1), 3)} for _ in range(300)]
TARGET = ("--target", "y")


def plain(replay, rows=ROWS, *options):
    return replay(lines(rows, "plain.jsonl"), *TARGET, *options, out="plain")


@pytest.mark.parametrize("end", ["", " ", "\n"])
@pytest.mark.parametrize("rows_a_line", [3, 300])
def test_objects_without_line_ends(replay, end, rows_a_line):
    Path("log.json").write_text(
        "".join(json.dumps(row) + ("\n" if n % rows_a_line == 1 else end) for n, row in enumerate(ROWS))
    )
    same(replay("log.json", *TARGET), plain(replay))


def test_lines_that_were_serialised_twice(replay):
    same(replay(lines(map(json.dumps, ROWS), "log.txt"), *TARGET), plain(replay))


@pytest.mark.parametrize("name", ["app.log", "app.jsonl"])
def test_a_prefix_before_each_object_is_named(replay, name):
    Path(name).write_text("".join(f"12:00:01 INFO {json.dumps(row)}\n" for row in ROWS))
    run = replay(name, *TARGET)
    assert run.status == 2 and 'a prefix, "12:00:01 INFO"' in run.err


def test_a_prediction_inside_json_text(replay):
    records = []
    for id, row in enumerate(ROWS):
        output = json.dumps({"predictions": [{"score": row["x"]}]})
        records += [{"id": id, "output": {"data": output}}, {"id": id, "y": str(row["y"])}]
    run = replay(lines(records), *TARGET, *JOINED, "--prediction", "output.data.predictions.0.score")
    same(run, plain(replay, ROWS, "--prediction", "x"))


def test_brackets_are_a_minus(replay):
    rows = [[f"({-value})" if value < 0 else value for value in row.values()] for row in ROWS]
    same(replay(table("x,y", rows), *TARGET), plain(replay))


@pytest.mark.parametrize("model", ["linear", "tree", "tests.engine.user_models:numbers_only"])
@pytest.mark.parametrize("late", [(), ("--delay", "3")])
def test_a_stray_first_value_does_not_make_a_category(replay, model, late):
    run = replay(lines([{"x": "unknown", "y": 0}, *ROWS]), *TARGET, "--model", model, *late)
    width = plain(replay, [{"y": 0}, *ROWS], "--model", model, *late).summary["levels"][0]["mean_size"]
    assert run.summary["levels"][0]["mean_size"] < 1.25 * width
    assert (run.summary["fields"][0]["type"], run.summary["labelled"]) == ("number", 301)


def test_text_among_numbers_costs_no_row_and_shows_as_drift(replay):
    rng = Random(0)
    rows = [
        ("TIMEOUT", 0, 100) if n > 500 and rng.random() < 0.4 else (200, 0, rng.random()) for n in range(1000)
    ]
    run = replay(table("status,p,y", rows), *SERVED)
    assert (
        run.summary["labelled"] == 1000
        and {"input_drift", "scores_larger"} <= run.summary["alerts_by_kind"].keys()
    )


@pytest.mark.parametrize("options", [(), ("--delay", 5)])
def test_a_column_that_is_only_called_id_is_refused(replay, options):
    log = lines(row | {"id": n % 100} for n, row in enumerate(ROWS))
    run = replay(log, *TARGET, *options)
    assert run.status == 2 and "200 rows differ" in run.err
    assert replay(log, *TARGET, *options, "--set", "fields.id=[]", out="all").summary["labelled"] == 300


@pytest.mark.parametrize("plain_rows", [0, 9000])
@pytest.mark.parametrize("separator", ";,")
def test_points_that_may_group_thousands_are_refused(replay, separator, plain_rows):
    amounts = [918] * plain_rows + list(range(900, 1200, 7))
    log = table("p,y", [(950, f"{amount:,}".replace(",", ".")) for amount in amounts], delimiter=separator)
    run = replay(log, *SERVED)
    assert run.status == 2 and '"1.005" may be 1.005 or 1005; set log.decimal' in run.err
    run = replay(log, *SERVED, "--set", "log.decimal=,")
    assert [outcome["y"] for outcome in run.events("outcomes")] == amounts


def test_three_decimals_in_every_row_are_decimals(replay):
    run = replay(table("p,y", [(0, f"{1 + n / 100:.3f}") for n in range(50)]), *SERVED)
    assert run.events("outcomes")[17]["y"] == 1.17


@pytest.mark.parametrize("written", [20250301, 202503010000, "20250301000000"])
def test_a_date_in_digits(replay, written):
    run = replay(table("t,p,y", [(written, 0, 1)]), *SERVED, "--time", "t")
    assert run.events("predictions")[0]["time"] == "2025-03-01T00:00:00Z"


@pytest.mark.parametrize(
    ("written", "format"), [(45717, "excel"), (20148, "days"), (202503, "%Y%m"), (2025030100, "%Y%m%d%H")]
)
def test_a_number_that_may_be_a_date_is_refused(replay, written, format):
    options = (table("t,p,y", [(written, 0, 1)]), *SERVED, "--time", "t")
    run = replay(*options)
    assert run.status == 2 and f'set log.time_format to "{format}"' in run.err
    run = replay(*options, "--set", f"log.time_format={format}")
    assert run.events("predictions")[0]["time"] == "2025-03-01T00:00:00Z"


def test_seconds_that_count_from_zero_pass_through_such_numbers(replay):
    run = replay(
        table("t,k,p,y", [(t, t, 0, 1) for t in (0, 45717, 20250301)]), *SERVED, "--time", "t", "--key", "k"
    )
    assert [event["time"][:10] for event in run.events("predictions")] == [
        "1970-01-01",
        "1970-01-01",
        "1970-08-23",
    ]


def test_a_resumed_replay_gives_each_row_its_own_label(replay):
    rows = [("oops" if n % 11 == 5 else 0, "" if n % 7 == 3 else n) for n in range(200)]
    options = (*SERVED, "--delay", 3)
    replay(table("p,y", rows[:100]), *options, "--save-state", "half.state", out="first")
    run = replay(table("p,y", rows[100:]), *options, "--load-state", "half.state")
    expected = [(str(n), y) for n, (p, y) in enumerate(rows) if n >= 100 and p == 0 and y != ""]
    assert [(outcome["id"], outcome["y"]) for outcome in run.events("outcomes")] == expected


def test_grades_with_a_text_among_them_stay_categories(replay):
    rng = Random(0)
    rows = [("5+", 0), *((rng.choice([1, 2, 3, 4, "5+"]), 0) for _ in range(300))]
    assert replay(table("x,y", rows), *TARGET).summary["fields"][0]["type"] == "category"


def test_a_code_among_three_decimals_is_no_sign_of_thousands(replay):
    assert (
        replay(table("p,y", [(0, -999), *((0, f"{1 + n / 100:.3f}") for n in range(50))]), *SERVED).status
        == 0
    )


@pytest.mark.parametrize("format", ["%y/%m/%d", "%d%m%Y", "%Y%j"])
def test_dates_that_would_be_misread_are_not_sorted(replay, format):
    days = [(date(2025, 1, 1) + timedelta(n)).strftime(format) for n in range(200)]
    run = replay(table("t,p,y", [(day, 0, 1) for day in days]), *SERVED, "--time", "t")
    assert run.status == 2 and "log.time_format" in run.err
