"""Versions and challengers, through `replay`."""

from pathlib import Path
from random import Random

import pytest

from tests.cli.test_fitting import log_of, sets

SERVED = ["--target", "y", "--prediction", "old"]


def rows(count, seed=0):
    rng, errors = Random(seed), {"y": 0, "old": 1, "new": 0.5, "same": 1}
    labels = [rng.gauss(0, 100) for _ in range(count)]
    return [{name: rng.gauss(y, error) for name, error in errors.items()} for y in labels]


def test_a_canary_is_not_hidden_in_the_overall_rate(replay):
    log = [
        {
            "y": row["y"],
            "old": row["old"] + (row["old"] - row["y"]) * (n % 10 == 0),
            "build": "v1" if n % 10 else "v2",
        }
        for n, row in enumerate(rows(3000))
    ]
    run = replay(log_of(log), *SERVED, *sets("fields.model_version=build"), "--delay", "5")
    rates = {part["version"]: part["levels"][0]["error_rate"] for part in run.summary["versions"]}
    assert rates["v1"] < 0.1 < 0.25 < rates["v2"] and run.summary["levels"][0]["error_rate"] < 0.11
    assert (
        'The version "v2" missed more' in run.out
        and "<td>version v2</td>" in Path("out/report.html").read_text()
    )


@pytest.mark.parametrize("delay", [[], ["--delay", "30"]])
def test_challengers_are_judged_and_change_nothing_of_the_champion(replay, delay):
    log = rows(1500)
    log[7]["new"], log[8]["same"] = "broken", None
    alone = replay(log_of(log), *SERVED, *delay, "--ignore", "new,same", out="alone")
    run = replay("log.jsonl", *SERVED, *delay, "--challenger", "new", "--challenger", "same")
    for channel in ("predictions", "outcomes", "rejected"):
        assert run.events(channel) == alone.events(channel)
    (alert,) = [alert for alert in run.events("alerts") if alert not in alone.events("alerts")]
    assert (alert["kind"], alert["challenger"]) == ("challenger_better", "new") and alert["difference"] < -0.3
    new, same = run.summary["challengers"]
    assert (new["verdict"], same["verdict"]) == ("better", "undecided")
    assert new["difference"] == pytest.approx(-0.5, abs=0.05) and run.summary["counters"] == {
        "challenger_values_skipped": 2
    }
    assert new["levels"][0]["mean_size"] == pytest.approx(run.summary["levels"][0]["mean_size"] / 2, rel=0.1)


def test_an_overconfident_challenger_is_worse(replay):
    rng = Random(1)
    log = [{"old": (p := rng.random()), "new": round(p), "y": int(rng.random() < p)} for _ in range(2500)]
    run = replay(log_of(log), *SERVED, "--task", "classification", "--challenger", "new")
    assert run.summary["challengers"][0]["verdict"] == "worse"


def test_a_promoted_challenger_keeps_its_calibration_and_no_other_field_can_take_over(replay):
    replay(log_of(rows(600)), *SERVED, "--challenger", "new", "--ignore", "same", "--save-state", "a.state")
    words = [log_of(rows(200, seed=1)), "--target", "y", "--ignore", "same", "--load-state", "a.state"]
    run = replay(*words, "--prediction", "new", "--challenger", "old", out="promoted")
    lower, upper = run.events("predictions")[0]["regions"][0]["intervals"][0]
    assert upper - lower == pytest.approx(1.64, rel=0.3) and run.summary["challengers"][0]["scored"] == 200
    ended = run.events("alerts")[0]
    assert (ended["kind"], ended["status"]) == ("challenger_better", "resolved")
    assert "fields.prediction was" in replay(*words, "--prediction", "same", out="other").err


@pytest.mark.parametrize("words", [["--challenger", "new"], ["--prediction", "new", "--challenger", "NEW"]])
def test_a_challenger_needs_a_champion_of_its_own(replay, words):
    assert "fields.challengers" in replay(log_of(rows(5)), "--target", "y", *words).err
