import errno
import io
import os
import resource
import sys
from pathlib import Path

import pytest

from tests.cli.test_replay import contents, write_log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "this is a folder"),
        (b"", "no records"),
        (bytes(range(256)), "not text"),
        (b"PAR1\x15\0\0\0", "Parquet data is damaged"),
        (b"\x28\xb5\x2f\xfd\0\0", "damaged or cut short"),
    ],
    ids=["folder", "empty", "binary", "parquet", "zstd"],
)
def test_what_is_no_log_is_refused_in_one_line(replay, content, cause):
    Path("log").mkdir() if content is None else Path("log").write_bytes(content)
    run = replay("log", "--target", "y")
    assert (run.status, cause in run.err, run.err.count("\n"), Path("out").exists()) == (2, True, 1, False)


def test_a_full_disk_leaves_earlier_results_whole(replay):
    write_log()
    replay("log.csv", "--target", "y")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        run = replay("log.csv", "--target", "x", "--overwrite")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    message = f"streamcp: no room to write ({os.strerror(errno.EFBIG)}); what was in out is unchanged\n"
    assert (run.status, run.err, contents()) == (1, message, before)


def test_ctrl_c_among_the_last_moves_mixes_no_runs(replay, monkeypatch):
    write_log(50)
    replay("log.csv", "--target", "y")
    replay("log.csv", "--target", "x", out="whole")
    replace = Path.replace

    def interrupted(path, target):
        monkeypatch.setattr(Path, "replace", replace)
        replace(path, target)
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    assert replay("log.csv", "--target", "x", "--overwrite").status == 130
    assert contents() == contents("whole")


def test_labels_in_their_own_file_are_joined_or_refused_by_name(replay):
    Path("a.csv").write_text("id,at,x\na,10,1\nb,20,2\n")
    Path("b.csv").write_text("id,at,y\nb,21,5\na,22,4\n")
    Path("c.csv").write_text("id,y\nb,5\n")
    run = replay("a.csv", "--labels", "b.csv", "--target", "y", "--time", "at")
    assert [(outcome["id"], outcome["y"]) for outcome in run.events("outcomes")] == [("b", 5), ("a", 4)]
    run = replay("a.csv", "--labels", "c.csv", "--target", "y", "--time", "at", out="other")
    assert 'c.csv: no field "at" for the label\'s time' in run.err


def test_a_terminal_without_a_keys_letters_is_no_crash(replay, monkeypatch):
    write_log(keys=("Zürich", "Oslo"))
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert replay("log.csv", "--target", "y", "--key", "k").status == 0
    assert b"Z?rich" in terminal.buffer.getvalue()


@pytest.mark.parametrize("more", [[], ["--overwrite"]])
def test_a_state_file_replaces_nothing_but_a_state_file(replay, more):
    Path("log.csv").write_text("x,y\n1,2\n")
    run = replay("log.csv", "--target", "y", "--save-state", "log.csv", *more)
    assert (run.status, "not a state file" in run.err, Path("log.csv").read_text()) == (2, True, "x,y\n1,2\n")


@pytest.mark.parametrize(
    ("content", "words", "status", "said"),
    [
        ('{"x":{"0":1,"1":2},"y":{"0":3,"1":4}}', [], 2, 'to_json(orient="records")'),
        ("x,y\n1,2\n", ["--set", "fields.types.xx=category"], 2, 'no field "xx"'),
        ("id,x,y\n1,1,2\n", ["--set", "labels.mode=joined"], 0, "Nothing was predicted"),
        ("t,y\n45364.5,2\n", ["--time", "t"], 2, 'set log.time_format to "excel"'),
        ("x,y\n1,2\n", ["--epsilon", "0.9"], 0, "For that coverage, use 0.1"),
        (
            "x,y\n1,2\n",
            ["--epsilon", "0.001", "--key", "x"],
            0,
            "At 0.1% it takes 999 labels in each key.",
        ),
    ],
)
def test_a_likely_slip_is_pointed_out(replay, content, words, status, said):
    Path("log").write_text(content)
    run = replay("log", "--target", "y", *words)
    assert (run.status, said in run.out + run.err) == (status, True)


def test_a_decimal_comma_after_decimal_points_is_refused(replay):
    Path("log").write_text("x;y\n" + "1.234;1\n" * 6000 + "999,5;1\n1.234;1\n")
    run = replay("log", "--target", "y")
    assert (run.status, "set log.decimal" in run.err) == (2, True)
