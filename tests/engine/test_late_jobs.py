"""Labels by id alone, by default, in order and for many predictions; versions; idle keys."""

from random import Random

import pytest

from streamcp.engine import Engine, Refused
from tests.engine.driving import Pipeline, joined

KEYED = {"key": "city", "time": "at"}
OWN_NAMES = {"id": "trip", "target": "took", "time": "ended"}


def example(id, city="a", at=0, **more):
    return {"id": id, "city": city, "at": at, "x": 1, **more}


def settled(pipeline):
    return [(outcome["key"], outcome["id"], outcome["y"]) for outcome in pipeline.outcomes]


def kinds(pipeline, kind):
    return [(alert["key"], alert["status"]) for alert in pipeline.alerts if alert["kind"] == kind]


def test_a_label_finds_its_key_whichever_comes_first():
    pipeline = Pipeline(KEYED, labels=OWN_NAMES)
    pipeline.send(example(1), example(2, None), {"trip": 3, "took": 30}, {"trip": "2", "took": 20})
    pipeline.send({"trip": 1, "took": 10}, example(3, "b"), {"trip": 1, "took": 11})
    assert settled(pipeline) == [(None, "2", 20), ("a", "1", 10), ("b", "3", 30)]
    assert [(r["reason"], r["position"]) for r in pipeline.rejected] == [("duplicate", "6")]


def test_an_id_in_two_keys_is_ambiguous_unless_the_label_settles_all():
    rows = example(1, "a"), example(1, "b"), {"id": 1, "y": 5}
    assert joined(KEYED).send(*rows).reasons == ["ambiguous_label"]
    assert settled(joined(KEYED, {"settle_all": True}).send(*rows)) == [("a", "1", 5), ("b", "1", 5)]


def test_one_label_settles_earlier_and_later_predictions_once():
    pipeline = joined(KEYED, {"settle_all": True})
    pipeline.send(example(1, at=1), example(1, at=2), example(1, at=2), {"id": 1, "y": 5}, {"id": 1, "y": 6})
    pipeline.send(example(1, at=3), example(1, "b", at=3))
    assert settled(pipeline) == [("a", "1", 5)] * 3 + [("b", "1", 5)]
    assert pipeline.reasons == ["duplicate"] * 2


def test_errors_that_share_a_label_raise_no_alarm():
    rng, pipeline = Random(0), joined({"time": "at", "prediction": "guess"}, {"settle_all": True})
    for trip in range(1500):
        pipeline.send(*({"id": trip, "at": 10 * trip + leg, "guess": rng.gauss(0, 0.1)} for leg in range(10)))
        pipeline.send({"id": trip, "y": rng.gauss(0, 1)})
    assert len(pipeline.outcomes) == 15_000 and pipeline.alerts == []


@pytest.mark.parametrize(("in_order", "first"), [(False, ["3", "0", "1", "2"]), (True, ["0", "1", "2", "3"])])
def test_silence_takes_the_default(in_order, first):
    pipeline = joined(KEYED, {"wait": 10, "default": 0, "in_order": in_order})
    pipeline.send(*(example(n, at=n) for n in range(5)), {"id": 3, "y": 1}, {"id": 3, "y": 1})
    pipeline.send(*(example(n, at=n) for n in range(5, 14)))
    assert pipeline.labelled == first and pipeline.reasons == ["duplicate"]
    assert {outcome["id"]: outcome["y"] for outcome in pipeline.outcomes} == {"0": 0, "1": 0, "2": 0, "3": 1}
    assert pipeline.engine.counters["defaulted"] == 3


def test_a_default_that_is_no_label_is_refused():
    with pytest.raises(Refused, match=r"labels\.default: expected a number"):
        joined(KEYED, {"wait": 10, "default": "honest"})


def test_one_far_future_time_defaults_nothing_and_ends_no_key():
    pipeline = joined(KEYED, {"wait": 100, "default": 0}, limits={"key_idle": 100})
    pipeline.send(*(example(n, "ab"[n % 2], at=4e9 if n == 20 else n) for n in range(40)))
    assert pipeline.outcomes == [] and not pipeline.engine.counters["keys_expired"]


def test_an_idle_key_is_settled_and_dropped():
    pipeline = joined(KEYED, {"wait": 10, "default": 0}, limits={"key_idle": 40, "keys": 3})
    pipeline.send(example("x", "quiet"), *(example(n, "busy", at=n) for n in range(60)))
    assert ("quiet", "x", 0) in settled(pipeline) and pipeline.engine.counters["keys_expired"] == 1
    assert pipeline.send(example("z", "quiet", at=60)).predictions[-1]["seq"] == 0


@pytest.mark.parametrize("keyed", [True, False])
@pytest.mark.slow
def test_unmatched_labels_fire_once_and_resolve_once(keyed):
    rng, pipeline, key = Random(1), joined(KEYED), {"city": "a"} if keyed else {}

    def run(numbers, stray):
        for n in numbers:
            label = {"id": f"other-{n}" if rng.random() < stray else n, "y": rng.random(), **key}
            pipeline.send(*rng.sample([example(n), label], 2))
        return kinds(pipeline, "labels_unmatched")

    owner = key.get("city")
    assert run(range(2000), 0.01) == []
    assert run(range(2000, 4000), 0.3) == [(owner, "firing")]
    assert run(range(4000, 6000), 0) == [(owner, "firing"), (owner, "resolved")]


def test_a_new_model_version_has_its_own_monitors():
    rng, pipeline = Random(2), Pipeline({"prediction": "guess", "model_version": "build"})

    def run(count, scale, *builds):
        pipeline.send(
            *({"guess": 0, "y": rng.gauss(0, scale), "build": rng.choice(builds)} for _ in range(count))
        )

    run(1500, 1, "v1")
    run(1500, 3, "v2")
    assert kinds(pipeline, "scores_larger") == []
    run(200, 9, "v2")
    run(1500, 9, "v2", "v3")
    run(200, 30, "v3")
    told = [
        (a["model_version"], a.get("resolution")) for a in pipeline.alerts if a["kind"] == "scores_larger"
    ]
    assert told == [("v2", None), ("v3", None)]


@pytest.mark.parametrize("settle_all", [False, True])
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.slow
def test_snapshots_change_no_byte(settle_all, in_order):
    labels = OWN_NAMES | {"wait": 60, "default": 0, "in_order": in_order, "settle_all": settle_all}
    whole, cut = (
        Pipeline(KEYED | {"model_version": "build"}, labels=labels, limits={"key_idle": 80, "recent_ids": 50})
        for _ in range(2)
    )
    rng = Random(3)
    for at in range(2500):
        trip = at // 3 + rng.randrange(-30, 5)
        row = example(trip, f"c{(trip + at // 300 * rng.randrange(2)) % 3 + at // 400}", at, build=at // 900)
        if rng.random() < 0.4:
            row = {"trip": trip if rng.random() < 0.7 else -at, "took": rng.random(), "ended": at}
        whole.send(row)
        cut.send(row)
        if rng.random() < 0.02:
            cut.engine = Engine.restore(cut.settings, cut.engine.snapshot())
    assert whole.engine.counters["keys_expired"] and kinds(whole, "labels_unmatched")
    for channel in ("predictions", "outcomes", "alerts", "rejected"):
        assert getattr(cut, channel) == getattr(whole, channel)
