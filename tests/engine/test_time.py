"""Waits, wrong clocks and quiet keys."""

from random import Random

import pytest

from streamcp.engine import Engine
from streamcp.engine.labels.quiet import QuietKeys, Seen
from tests.engine.driving import joined

START, DAY, YEARS = 1_700_000_000, 86_400, 30 * 365 * 86_400
TIMED, SILENCE = {"key": "k", "time": "at", "prediction": "p"}, {"wait": 600, "default": 0}


def examples(key, numbers, shift=0):
    return [{"id": f"{key}{n}", "k": key, "at": START + 60 * n + shift, "p": 0.0} for n in numbers]


def settled(pipeline, key="a"):
    return [outcome["id"] for outcome in pipeline.outcomes if outcome["key"] == key]


@pytest.mark.parametrize("shift", [YEARS, -YEARS, 365 * DAY])
@pytest.mark.parametrize(("at", "count"), [(200, 3), (200, 50), (200, 150), (0, 3), (0, 20)])
def test_wild_times_end_no_wait_and_stop_no_clock(shift, at, count):
    pipeline = joined(TIMED, SILENCE).send(*examples("a", range(at)))
    before = len(pipeline.outcomes)
    pipeline.send(*examples("a", range(at, at + 3), shift))
    assert len(pipeline.outcomes) == before
    pipeline.send(*examples("a", range(at + 3, at + count), shift), *examples("a", range(at + count, 600)))
    assert settled(pipeline) == [f"a{n}" for n in range(589)]
    assert pipeline.engine.counters["times_distrusted"] >= 3


def test_a_gap_of_days_moves_the_clock():
    pipeline = joined(TIMED, SILENCE).send(*examples("a", range(50)), *examples("a", range(50, 53), 9 * DAY))
    assert len(pipeline.outcomes) == 50 and not pipeline.engine.counters["times_distrusted"]


def test_sane_times_move_a_clock_back():
    pipeline = joined(TIMED, SILENCE).send(*examples("a", range(50)), *examples("a", range(50, 55), 40 * DAY))
    assert len(pipeline.send(*examples("a", range(55, 200))).outcomes) == 189


CLOCKS = {
    "right": lambda n: 0,
    "a burst far ahead": lambda n: YEARS * (150 <= n < 153),
    "far ahead": lambda n: YEARS,
    "far behind": lambda n: -YEARS,
    "jumps by days": lambda n: 5 * DAY * (n > 100),
    "fast": lambda n: 600 * n,
    "at random": lambda n: Random(n).randrange(-9 * DAY, 9 * DAY),
}


@pytest.mark.parametrize("by_id", [False, True])
def test_a_keys_output_is_the_same_whatever_other_clocks_do(by_id):
    def of_others(clock):
        pipeline, rng = joined(TIMED, SILENCE, limits={"key_idle": "1h"}), Random(0)
        for n in range(300):
            for key in "abc":
                (row,) = examples(key, [n], clock(n) * (key == "c"))
                label = {"id": row["id"], "at": row["at"] + 5, "y": rng.random()} | (
                    {} if by_id else {"k": key}
                )
                pipeline.send(*rng.choice([[row], [row, label], [label, row]]))
        assert "unmatched_label" not in pipeline.reasons
        return [
            [event for event in events if event["key"] in ("a", "b")]
            for events in (pipeline.predictions, pipeline.outcomes)
        ]

    expected = of_others(CLOCKS["right"])
    assert len(expected[1]) > 570
    for name, clock in list(CLOCKS.items())[1:]:
        assert of_others(clock) == expected, name


def test_a_real_label_is_not_learnt_ahead_of_the_silences_before_it():
    pipeline = joined(TIMED, SILENCE).send(*examples("a", range(5)), {"id": "a3", "k": "a", "y": 1})
    assert pipeline.outcomes == []
    assert [outcome["y"] for outcome in pipeline.send(*examples("a", range(5, 16))).outcomes] == [
        0,
        0,
        0,
        1,
        0,
    ]
    at_once = joined(TIMED, SILENCE | {"in_order": False}).send(
        *examples("a", range(5)), {"id": "a3", "k": "a", "y": 1}
    )
    assert settled(at_once) == ["a3"]


@pytest.mark.parametrize("restores", [False, True])
def test_keys_that_go_quiet_take_their_defaults(restores):
    pipeline = joined(TIMED, {"wait": 3600, "default": 0})
    for block in range(15):
        pipeline.send(*examples(f"k{block}-", range(40 * block, 40 * block + 40)))
        pipeline.engine = (
            Engine.restore(pipeline.settings, pipeline.engine.snapshot()) if restores else pipeline.engine
        )
    assert sorted(int(id.partition("-")[2]) for id in pipeline.labelled) == list(range(539))


def test_a_record_without_a_time_just_after_a_restart_does_not_begin_the_silence_again():
    quiet = QuietKeys()
    quiet.watch("old", Seen(1000.0, 1000.0))
    quiet.note("old", None, 2000.0, None)
    for time in range(3500, 3540):
        quiet.note("new", time, 2000.0, None)
    assert quiet.time_past("old", 3000.0, 2000.0) == 3539


def test_labels_that_come_first_do_not_outrun_their_examples():
    rows = examples("a", range(100))
    pipeline = joined(TIMED, SILENCE).send(
        *({"id": row["id"], "k": "a", "at": row["at"], "y": 1} for row in rows), *rows
    )
    assert [outcome["y"] for outcome in pipeline.outcomes] == [1] * 100
