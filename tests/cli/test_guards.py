"""Nothing private gets out, and a run that ends badly leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from random import Random

import pytest

from streamcp.cli import main
from streamcp.engine.state.snapshot import Snapshot, unseal
from tests.cli.logs import JOINED, SERVED, lines, table

CARD = "4000-1234"
REPLAY = [sys.executable, "-m", "streamcp", "replay"]


def small():
    return table("x,y", [(n % 7, n % 5) for n in range(30)])


def written(run):
    return run.out + run.err + "".join(path.read_text() for path in Path("out").iterdir())


def test_ignored_fields_reach_no_output_and_no_state(replay):
    secret = {"user": {"card": CARD}}
    records = [{"id": n, "p": 0} | secret for n in range(20)]
    records += [{"id": 1, "y": "oops"} | secret, {"id": "early", "y": 1} | secret, {"id": 2, "p": 1} | secret]
    records += [
        {"op": "d", "before": secret, "after": None},
        {"op": "u", "before": secret, "after": {"id": 3, "y": "x"}},
    ]
    log = lines(records)
    Path(log).write_text(Path(log).read_text() + f'{{"user": {{"card": "{CARD}"\n')
    run = replay(log, *SERVED, *JOINED, "--ignore", "user.card", "--save-state", "end.state")
    parts = [
        unseal("", part)
        for _, parts in Snapshot.from_bytes(Path("end.state").read_bytes()).keys
        for part in parts.values()
    ]
    assert run.summary["rejected"] == 5 and "early" in repr(parts)
    assert CARD not in written(run) + repr(parts)


def test_a_broken_row_keeps_its_ignored_cell_to_itself(replay):
    run = replay(table("card,p,y", [(CARD, 0, 1)] * 9 + [(CARD, 0)]), *SERVED, "--ignore", "card")
    assert run.summary["rejected"] == 1 and CARD not in written(run)


@pytest.mark.parametrize(("options", "quoted"), [((), False), (("--features", "mail"), True)])
def test_an_alert_quotes_only_fields_that_are_named(replay, options, quoted):
    rng = Random(0)
    rows = [("pat@example.com" if n > 500 else f"u{rng.randrange(9)}", 0, rng.random()) for n in range(700)]
    run = replay(table("mail,p,y", rows), *SERVED, *options)
    assert "input_drift" in run.summary["alerts_by_kind"] and ("pat@example.com" in written(run)) == quoted


def test_a_state_file_is_for_its_owner(replay):
    replay(small(), "--target", "y", "--save-state", "end.state")
    assert Path("end.state").stat().st_mode & 0o777 == 0o600


def test_with_a_key_set_a_pickle_in_a_file_must_be_signed(replay, monkeypatch):
    options = (small(), "--target", "y", "--model", "tree", "--overwrite")
    monkeypatch.delenv("STREAMCP_STATE_KEY", raising=False)
    replay(*options, "--save-state", "end.state")
    monkeypatch.setenv("STREAMCP_STATE_KEY", "one")
    run = replay(*options, "--load-state", "end.state")
    assert run.status == 2 and "not signed" in run.err and "state sign" in run.err
    assert main(["state", "sign", "end.state"]) == 0
    assert replay(*options, "--load-state", "end.state", "--save-state", "end.state").status == 0
    assert replay(*options, "--load-state", "end.state").status == 0
    monkeypatch.setenv("STREAMCP_STATE_KEY", "another")
    assert replay(*options, "--load-state", "end.state").status == 2


@pytest.mark.parametrize(
    "options", [("--target", "z"), ("--target", "y", "--key", "k", "--set", "limits.keys=1")]
)
def test_escape_codes_do_not_reach_the_terminal(replay, options):
    run = replay(lines({"\x1b[2J": 1, "k": f"\x1b]0;{n}\x07", "y": 1} for n in range(3)), *options)
    assert run.status in (1, 2) and "\x1b" not in run.err


@pytest.mark.parametrize(
    "options",
    [
        ("--prediction", "Y"),
        ("--id", " y"),
        ("--features", "x,Y"),
        ("--set", "conformal.mondrian=Y"),
        ("--set", "fields.model_version=y"),
        ("--prediction", "x", "--set", "labels.target=X"),
        ("--time", "x", "--label-time", "Y"),
        ("--epsilon", "1e-17"),
    ],
    ids=" ".join,
)
def test_settings_that_leak_the_label_or_cannot_work_are_refused(replay, options):
    run = replay(small(), "--target", "y", *options)
    assert (run.status, run.summary) == (2, None)


@pytest.mark.parametrize("path", ["log.csv/end.state", "out", "out/summary.json", "x" * 300])
def test_a_state_path_that_cannot_work_is_refused_before_the_run(replay, path):
    run = replay(small(), "--target", "y", "--save-state", path)
    assert (run.status, Path("out").exists()) == (2, False)


def test_a_second_replay_is_refused_and_sigterm_leaves_nothing(replay):
    with subprocess.Popen([*REPLAY, "-", "--target", "y", "--out", "out"], stdin=subprocess.PIPE) as first:
        first.stdin.write(b"x,y\n" + b"1,2\n" * 50_000)
        first.stdin.flush()
        deadline = time.monotonic() + 120
        while not list(Path().glob("out/*/predictions.jsonl")):
            assert first.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        second = replay(small(), "--target", "y")
        first.send_signal(signal.SIGTERM)
        assert (first.wait(120), Path("out").exists()) == (143, False)
    assert second.status == 2 and "another replay" in second.err


def test_a_closed_standard_output_exits_141():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*REPLAY, small(), "--target", "y", "--out", "out"], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(
    "shape",
    [
        {"data": {"user": {"card": CARD}}},
        {"user": [{"card": CARD}, {"card": CARD}]},
        {"user": f' {{"card": "{CARD}"'},
        {"p": {"score": 1, "card": CARD}},
        {"user": {"card": 1, "Card": CARD}},
    ],
    ids=str,
)
def test_a_record_of_another_shape_is_rejected_without_its_ignored_field(replay, shape):
    good = {"user": {"card": CARD}, "p": 0, "y": 1}
    run = replay(lines([*[good] * 9, {"y": 1} | shape]), *SERVED, "--ignore", "user.card")
    assert run.summary["rejected"] == 1 and CARD not in written(run)
