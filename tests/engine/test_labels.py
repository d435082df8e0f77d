"""Labels that come late, early, twice or never."""

from random import Random

import pytest

from streamcp.records.record import LABEL, SPLIT_EXAMPLE, SPLIT_LABEL
from tests.engine.driving import MODELS, Pipeline, joined


def waiting():
    """A pipeline that waits 100 seconds, whose clock has started at 0."""
    pipeline = joined({"time": "at"}, {"wait": "100s"})
    return pipeline.send(*({"id": f"start {n}", "at": 0} for n in range(3)))


def ticks(*times):
    return [{"id": f"tick {n} {time}", "at": time} for n, time in enumerate(times)]


def test_inline_predicts_before_it_learns_and_holds_nothing():
    pipeline = Pipeline().send({"y": 5}, {}, {"y": 5})
    assert [event["prediction"] for event in pipeline.predictions] == [0, 5, 5]
    assert pipeline.labelled == ["0", "2"]


def test_prompt_joined_labels_equal_inline_ones():
    rng, inline, late = Random(0), Pipeline(), joined()
    for id in range(100):
        example, label = {"id": id, "x": rng.random()}, {"id": str(id), "y": rng.random()}
        inline.send(example | label)
        late.send(example, label)
    assert (late.predictions, late.outcomes) == (inline.predictions, inline.outcomes)


def test_batches_of_shuffled_labels_are_scored_against_what_was_issued():
    rng, pipeline = Random(0), joined()
    for start in range(0, 300, 30):
        ids = range(start, start + 30)
        pipeline.send(*({"id": id, "x": rng.random()} for id in ids))
        pipeline.send(*({"id": id, "y": rng.gauss(0, 1)} for id in rng.sample(ids, 30)))
    assert sorted(map(int, pipeline.labelled)) == list(range(300))
    for outcome in pipeline.outcomes:
        issued = pipeline.predictions[outcome["seq"]]
        ((lower, upper),) = issued["regions"][0]["intervals"]
        assert issued["id"] == outcome["id"]
        assert outcome["score"] == abs(outcome["y"] - issued["prediction"])
        assert outcome["missed"] == ([] if lower is None or lower <= outcome["y"] <= upper else [0.1])
    assert any(outcome["missed"] for outcome in pipeline.outcomes)


def test_an_early_label_waits_and_does_not_leak_into_its_prediction():
    pipeline = joined().send({"id": "a", "y": 9})
    assert not pipeline.outcomes
    pipeline.send({"id": "a"})
    assert (pipeline.predictions[0]["prediction"], pipeline.outcomes[0]["score"]) == (0, 9)


def test_an_unusable_early_label_is_rejected_and_its_example_held():
    pipeline = joined({"prediction": "p"}, model={"task": "classification"})
    pipeline.send({"id": "a", "y": "cat"}, {"id": "a", "p": 0.5}, {"id": "a", "y": 1})
    assert [(event["position"], event["reason"]) for event in pipeline.rejected] == [("0", "unknown_class")]
    assert pipeline.labelled == ["a"]


def test_each_key_has_its_own_ids():
    pipeline = joined({"key": "k"}).send(
        {"id": 1, "k": "a"}, {"id": 1, "k": "b"}, {"id": 1, "k": "b", "y": 2}
    )
    assert [(event["key"], event["seq"]) for event in pipeline.outcomes] == [("b", 0)]
    assert not pipeline.rejected


def test_a_split_row_is_joined_by_its_position():
    pipeline = Pipeline().send({"y": 3}, source=SPLIT_EXAMPLE).send({"id": 0, "y": 3}, source=SPLIT_LABEL)
    assert (len(pipeline.predictions), pipeline.labelled) == (1, ["0"])


def test_all_that_comes_from_a_labels_source_is_a_label():
    pipeline = joined().send({"id": 1}, source=LABEL)
    assert (pipeline.reasons, pipeline.predictions) == (["missing_target"], [])


@pytest.mark.parametrize("order", ["ee", "ele", "ell", "ll", "lel", "lee"])
def test_a_repeated_example_or_label_is_a_duplicate(order):
    pipeline = joined().send(*({"id": 7} if kind == "e" else {"id": "7", "y": 0} for kind in order))
    assert [(event["position"], event["reason"]) for event in pipeline.rejected] == [
        (str(len(order) - 1), "duplicate")
    ]


def test_recent_ids_are_bounded_and_the_forgotten_counted():
    pipeline = Pipeline(limits={"recent_ids": 3}).send(*({"id": id, "y": 1} for id in range(6)))
    assert pipeline.engine.counters == {"ids_forgotten": 3}
    pipeline.send(*({"id": id, "y": 1} for id in (3, 4, 5, 0)))
    assert (pipeline.reasons, pipeline.labelled[-1]) == (["duplicate"] * 3, "0")


def test_past_max_pending_the_oldest_prediction_is_given_up():
    pipeline = joined(labels={"max_pending": 2}).send(*({"id": id} for id in "abc"))
    pipeline.send({"id": "c", "y": 1}, {"id": "a", "y": 1}, {"id": "d"}, {"id": "d", "y": 1})
    assert (len(pipeline.predictions), pipeline.labelled) == (4, ["c", "d"])
    assert (pipeline.reasons, pipeline.engine.counters) == (["late_label"], {"not_held": 1})


def test_past_max_pending_the_oldest_early_label_is_given_up():
    pipeline = joined(labels={"max_pending": 2}).send(*({"id": id, "y": 1} for id in "abc"))
    assert [(event["reason"], event["record"]) for event in pipeline.rejected] == [
        ("unmatched_label", '{"id": "a", "y": 1}')
    ]
    assert pipeline.engine.counters == {"labels_unmatched": 1}
    assert pipeline.send(*({"id": id} for id in "abc")).labelled == ["b", "c"]


def test_a_prediction_expires_once_its_wait_has_passed():
    pipeline = waiting().send(*ticks(20, 40, 60, 80, 100), {"id": "start 0", "y": 1})
    assert (pipeline.labelled, pipeline.engine.counters) == (["start 0"], {})
    pipeline.send(*ticks(101), {"id": "start 1", "y": 1})
    assert (pipeline.reasons, pipeline.engine.counters) == (["late_label"], {"expired": 2})


def test_an_early_label_expires_too():
    pipeline = waiting().send({"id": "lost", "at": 0, "y": 1}, *ticks(20, 40, 60, 80, 100))
    assert not pipeline.rejected
    assert pipeline.send(*ticks(101)).reasons == ["unmatched_label"]


def test_one_time_from_the_far_future_expires_nothing_and_blocks_nothing():
    pipeline = waiting().send(*ticks(4e9, 1))
    assert pipeline.engine.counters == {"times_distrusted": 1}
    assert pipeline.send(*ticks(20, 40, 60, 80, 100, 110)).engine.counters["expired"] == 5


def test_a_long_gap_counts_once_three_records_show_it():
    pipeline = waiting().send(*ticks(5000, 5001))
    assert not pipeline.engine.counters
    assert pipeline.send(*ticks(5002)).engine.counters == {"expired": 3}


def test_another_keys_time_expires_nothing():
    pipeline = joined({"time": "at", "key": "k"}, {"wait": 10}).send({"id": "a", "k": "slow", "at": 0})
    pipeline.send(*({"id": at, "k": "fast", "at": at} for at in range(50)))
    assert pipeline.send({"id": "a", "k": "slow", "y": 1}).labelled == ["a"]


def test_lags_follow_the_order_of_the_examples_and_not_of_the_labels():
    pipeline = joined({"lags": [1, 3]}, model={"kind": f"{MODELS}:Echo"})
    pipeline.send(*({"id": id} for id in (1, 2, 3, 4)))
    for id in (3, 1, 2, 4):
        pipeline.send({"id": id, "y": id}, {"id": f"after {id}"})
    assert [event["prediction"] for event in pipeline.predictions[4:]] == [3, 3, 103, 204]


def defaulting(**labels):
    return joined({"time": "at", "key": "shop"}, {"wait": "100s", "default": 0, **labels})


def in_shop(*rows):
    return [row | {"shop": "s"} for row in rows]


@pytest.mark.parametrize("key", [{"shop": "s"}, {}], ids=["keyed", "by id"])
def test_a_label_after_the_default_is_late_and_no_duplicate(key):
    pipeline = defaulting().send(*in_shop(*({"id": id, "at": 0} for id in range(30)), *ticks(200, 200, 200)))
    pipeline.send(*({"id": id, "at": 200, "y": 1} | key for id in range(30)))
    assert pipeline.reasons == ["late_label"] * 30
    assert "labels_unmatched" in [alert["kind"] for alert in pipeline.alerts]


def test_a_default_is_not_shared_with_a_later_example_of_the_id():
    rows = (
        {"id": "a", "at": 0},
        *ticks(0, 0, 200, 200, 200),
        {"id": "a", "at": 200},
        {"id": "a", "at": 201, "y": 7},
    )
    pipeline = defaulting(settle_all=True, in_order=False).send(*in_shop(*rows))
    assert [outcome["y"] for outcome in pipeline.outcomes if outcome["id"] == "a"] == [0, 7]


def test_a_label_that_waits_its_turn_is_shared_too():
    rows = *ticks(0, 0, 0), {"id": "a", "at": 1}, {"id": "a", "at": 2, "y": 7}, {"id": "a", "at": 3}
    pipeline = defaulting(settle_all=True, in_order=True).send(*in_shop(*rows, *ticks(200, 200, 200)))
    assert [outcome["y"] for outcome in pipeline.outcomes if outcome["id"] == "a"] == [7, 7]


def test_an_example_whose_label_is_known_needs_no_room():
    pipeline = joined(labels={"settle_all": True, "max_pending": 1})
    assert pipeline.send({"id": "a"}, {"id": "a", "y": 7}, {"id": "b"}, {"id": "a"}).labelled == ["a", "a"]
