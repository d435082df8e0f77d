import csv
import json
import random
import sys
from pathlib import Path
from statistics import fmean

import pytest

from streamcp.engine import Engine, Record, Settings


def write_log(count=600, shift_at=None, keys=("a", "b")):
    rng, rows = random.Random(1), []
    for n in range(count):
        x = round(rng.random(), 3)
        noise = rng.gauss(0, 30 if shift_at and n >= shift_at else 1)
        rows.append({"k": keys[n % len(keys)], "x": str(x), "y": f"{x + noise:.3f}"})
    with open("log.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return rows


def contents(folder="out"):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_files_hold_exactly_the_engines_events(replay):
    rows = write_log()
    engine = Engine(Settings.from_dict({"fields": {"target": "y", "key": "k"}}))
    outputs = [output for n, row in enumerate(rows) for output in engine.handle(Record(str(n), row))]
    assert replay("log.csv", "--target", "y", "--key", "k").status == 0
    for channel, name in enumerate(["predictions", "outcomes", "alerts", "rejected"]):
        lines = [output.to_json() + b"\n" for output in outputs if output.channel == channel]
        assert contents()[f"{name}.jsonl"] == b"".join(lines)


def test_json_lines_a_config_and_no_delay_give_the_same_as_csv_and_flags(replay):
    Path("log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in write_log()))
    Path("a.toml").write_text('[fields]\ntarget = "y"\nlags = [1, 2]\n[conformal]\ncalibration = "window"\n')
    replay("log.csv", "--target", "y", "--lags", "1,2", "--calibration", "window", "--features", "k,x")
    replay("log.jsonl", "--config", "a.toml", "--delay", "0", out="other")
    unnamed = {"report.html": None}  # the report names its log
    assert contents() | unnamed == contents("other") | unnamed


def test_the_summary_agrees_with_the_events(replay):
    write_log()
    run = replay(
        "log.csv", "--target", "y", "--key", "k", "--epsilon", "0.2", "--epsilon", "0.1", "--delay", 7
    )
    labels = {outcome["id"]: outcome["y"] for outcome in run.events("outcomes")}
    assert [run.summary[name] for name in ("records", "predictions", "labelled")] == [600] * 3
    assert [(key["key"], key["labelled"]) for key in run.summary["keys"]] == [("a", 300), ("b", 300)]
    for at, level in enumerate(run.summary["levels"]):
        warm = [event for event in run.events("predictions") if not event["regions"][at]["unbounded"]]
        assert level["scored"] == len(warm)
        spans = [(*event["regions"][at]["intervals"][0], labels[event["id"]]) for event in warm]
        outside = [max(lower - y, y - upper, 0) for lower, upper, y in spans]
        width = fmean(upper - lower for lower, upper, _ in spans)
        assert level["error_rate"] == pytest.approx(fmean(distance > 0 for distance in outside))
        assert level["mean_size"] == pytest.approx(width)
        assert level["interval_score"] == pytest.approx(width + 2 / level["epsilon"] * fmean(outside))
        assert f"{level['error_rate']:.2%}" in run.out


@pytest.mark.parametrize(("shift_at", "status"), [(None, 0), (1200, 3)])
def test_fail_on(replay, shift_at, status):
    write_log(1500, shift_at)
    run = replay("log.csv", "--target", "y", "--prediction", "x", "--fail-on", "warning")
    assert run.status == status
    assert run.summary["alerts"] == sum(alert["status"] == "firing" for alert in run.events("alerts"))


def test_a_users_text_is_neither_markup_nor_control_codes(replay):
    write_log(keys=("[/bold]", ":cat:\x1b[2J"))
    run = replay("log.csv", "--target", "y", "--key", "k")
    assert "[/bold]" in run.out
    assert ":cat:" in run.out
    assert "\x1b" not in run.out


def test_progress_shows_on_a_terminal_only(replay, monkeypatch):
    write_log()
    assert replay("log.csv", "--target", "y").err == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "600 records" in replay("log.csv", "--target", "y", "--overwrite").err


def test_a_few_bad_rows_are_rejected_and_counted(replay):
    Path("log.csv").write_text("x,y\n1,2\n1,abc\n1,\n1,3\n1\n")
    run = replay("log.csv", "--target", "y")
    assert (run.status, run.summary["predictions"], run.summary["labelled"]) == (0, 3, 2)
    assert run.summary["rejected_by_reason"] == {"not_a_number": 1, "wrong_field_count": 1}
    assert [event["position"] for event in run.events("rejected")] == ["1", "4"]


@pytest.mark.parametrize("late", [[], ["--delay", "5"]])
def test_most_rows_rejected_is_a_refusal(replay, late):
    write_log()
    run = replay("log.csv", "--target", "k", *late)
    assert run.status == 2
    assert "set the task to classification" in run.err


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["absent.csv", "--target", "y"], "no such file"),
        (["empty.csv", "--target", "y"], "no records"),
        (["log.csv"], "no target"),
        (["log.csv", "--target", "y", "--sort"], "--time"),
        (["log.csv", "--target", "y", "--time", "x", "--label-time", "z"], 'no field "z"'),
        (["log.csv", "--target", "y", "--epsilon", "10"], "conformal.epsilon"),
        (["log.csv", "--target", "y", "--model", "forest"], "model.kind"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(replay, argv, cause):
    write_log(5)
    Path("empty.csv").write_text("x,y\n")
    run = replay(*argv)
    assert (run.status, cause in run.err, Path("out").exists()) == (2, True, False)


def test_results_are_replaced_only_on_request_and_only_when_whole(replay):
    write_log()
    Path("interrupting.py").write_text(
        "from river import dummy, stats\n"
        "class Model(dummy.StatisticRegressor):\n"
        "    def learn_one(self, x, y):\n"
        "        super().learn_one(x, y)\n"
        "        if self.statistic.n > 500: raise KeyboardInterrupt\n"
        "def make(): return Model(stats.Mean())\n"
    )
    replay("log.csv", "--target", "y")
    Path("out/notes.txt").write_text("mine")
    before = contents()
    assert replay("log.csv", "--target", "x").status == 2
    assert replay("log.csv", "--target", "x", "--overwrite", "--model", "interrupting:make").status == 130
    assert contents() == before
    assert replay("log.csv", "--target", "x", "--overwrite").status == 0
    assert contents()["outcomes.jsonl"] != before["outcomes.jsonl"]
    assert contents()["notes.txt"] == b"mine"


def test_a_row_with_a_late_label_is_rejected_once(replay):
    Path("log.csv").write_text("id,y\n" + "".join(f"{n % 6},1\n" for n in range(10)))
    run = replay("log.csv", "--target", "y", "--delay", "1")
    assert (run.status, run.summary["rejected_by_reason"]) == (0, {"duplicate": 4})


def test_overlap_is_measured_for_the_first_keys_only(replay, monkeypatch):
    monkeypatch.setattr("streamcp.summary.overlap.MOST_MEASURED", 2)
    Path("log").write_text("k,p,y\n" + "".join(f"{row % 3},0,{row}\n" for row in range(900)))
    assert (
        replay("log", "--target", "y", "--prediction", "p", "--key", "k").summary["stride_hint"]["keys"] == 2
    )
