"""What cannot be used costs that record alone, and says why."""

import base64
import json
from random import Random

import pytest

from streamcp.engine import Engine, Record, Stopped
from streamcp.engine.events import KEPT_BYTES
from tests.engine.driving import MODELS, Pipeline, joined, learnt, lines, settings

CLASSES = {"task": "classification"}
MEAN = {"model": {"kind": f"{MODELS}:Mean"}}
PROBABILITY = {"fields": {"prediction": "p"}, "model": CLASSES}
GOOD = {"x": 1.0, "p": 0.5, "shop": "mall", "act": "well", "y": 1}
# The reason, the settings, and the bytes of the record or what it changes in a good one.
CASES = [
    ("invalid_json", {}, b"{"),
    ("invalid_json", {}, b""),
    ("invalid_json", {}, b'{"shop": "\xff"}'),
    ("invalid_json", {}, b'{"shop": "\\ud800"}'),
    ("not_an_object", {}, b"[1]"),
    ("too_large", {"limits": {"record_bytes": 100}}, {"shop": "m" * 100}),
    ("too_deep", {"limits": {"nesting": 2}}, {"a": {"b": {"c": 1}}}),
    ("too_deep", {}, b"[" * 100_000),
    ("too_long", {"limits": {"name_length": 5}}, {"id": "market"}),
    ("too_long", {}, {"n" * 2000: 1}),
    ("too_long", {}, {"n" * 2000: {"a": {"b": 1}}}),
    ("too_many_features", {"limits": {"features": 5}}, {"one": 1, "two": 2}),
    (
        "too_many_categories",
        {"conformal": {"mondrian": "shop"}, "limits": {"categories": 1}},
        {"shop": "web"},
    ),
    ("too_many_classes", {"model": CLASSES, "limits": {"classes": 1}}, {"y": "new"}),
    ("too_many_classes", PROBABILITY | {"limits": {"classes": 2}}, {"p": {"a": 0.1, "b": 0.2, "c": 0.7}}),
    ("not_a_number", {}, {"y": "abc"}),
    ("not_a_number", {}, {"new": 1, "y": {"value": 3}}),
    ("not_a_name", {}, {"id": {"a": 1, "b": 2}}),
    ("out_of_range", {}, {"y": float("inf")}),
    ("out_of_range", {}, {"y": 1e200}),
    ("out_of_range", {}, {"y": 10**400}),
    ("out_of_range", {"fields": {"prediction": "p"}}, {"p": "-inf"}),
    ("not_a_time", {"fields": {"time": "at"}}, {"at": "yesterday"}),
    ("not_a_time", {"fields": {"time": "at"}}, {"at": 1e300}),
    ("missing_id", {"fields": {"id": "id"}}, {"id": None}),
    ("missing_prediction", {"fields": {"prediction": "p"}}, {"p": float("nan")}),
    ("not_a_probability", PROBABILITY, {"p": 1.5}),
    ("not_a_probability", PROBABILITY, {"p": {"1": 0.5}}),
    ("unknown_class", PROBABILITY, {"y": "cat"}),
    ("duplicate", {}, {"id": 0}),
    ("model_error", MEAN, {"act": "raise_predicting"}),
    ("model_error", MEAN, {"act": "raise_learning"}),
    ("model_error", MEAN, {"act": "answer_nan"}),
]


@pytest.mark.parametrize(("reason", "sections", "bad"), CASES, ids=[case[0] for case in CASES])
def test_a_bad_record_is_rejected_before_any_state_changes(reason, sections, bad):
    pipeline = Pipeline(**sections).send(*(GOOD | {"id": id} for id in range(3)))
    before = learnt(pipeline.engine)
    pipeline.send(bad if isinstance(bad, bytes) else GOOD | {"id": 3} | bad)
    assert [(event["position"], event["reason"]) for event in pipeline.rejected] == [("3", reason)]
    assert learnt(pipeline.engine) == before
    pipeline.send(GOOD | {"id": 3})
    assert [event["seq"] for event in pipeline.predictions] == [0, 1, 2, 3]


def test_a_rejection_names_the_field_and_keeps_the_record():
    (event,) = Pipeline().send({"y": "abc"}).rejected
    assert event["message"].startswith('y: expected a number, got "abc"')
    assert json.loads(event["record"]) == {"y": "abc"}


def test_bytes_that_are_not_text_are_kept_exactly_and_huge_records_cut():
    binary, huge = Pipeline().send(b"\xff\x00", b" " * (KEPT_BYTES + 1)).rejected
    assert base64.b64decode(binary["record_base64"]) == b"\xff\x00"
    assert (huge["truncated"], len(huge["record"])) == (True, KEPT_BYTES)


def test_a_label_needs_an_id():
    assert joined().send({"y": 1}).reasons == ["missing_id"]


def test_a_models_error_is_named_and_reads_the_same_in_every_run():
    (event,) = Pipeline(**MEAN).send({"act": "well"}, {"act": "raise_predicting"}).rejected
    assert (
        event["message"] == "the model raised RuntimeError while predicting: no answer from <object object>"
    )


def test_a_model_that_raises_on_a_late_label_costs_that_label():
    pipeline = joined(**MEAN).send({"id": "a", "act": "raise_learning"}, {"id": "b"})
    pipeline.send({"id": "a", "y": 100}, {"id": "b", "y": 2}, {"id": "c"})
    assert (pipeline.reasons, pipeline.labelled) == (["model_error"], ["b"])
    assert pipeline.predictions[-1]["prediction"] == 2


def test_a_model_that_changes_its_features_does_not_stop_the_stream():
    assert joined(**MEAN).send({"id": "a", "act": "scribble"}, {"id": "a", "y": 1}).labelled == ["a"]


def test_two_forms_of_probability_held_at_once_do_not_mix():
    pipeline = joined(**PROBABILITY).send({"id": "a", "p": {"cat": 1}}, {"id": "b", "p": 0.5})
    pipeline.send({"id": "a", "y": "cat"}, {"id": "b", "y": 1}, {"id": "c", "p": {"cat": 1}})
    assert pipeline.reasons == ["not_a_probability"]
    assert list(pipeline.predictions[-1]["p_values"]) == ["cat"]


def test_a_missing_category_is_not_one_too_many():
    pipeline = Pipeline(conformal={"mondrian": "shop"}, limits={"categories": 1})
    assert len(pipeline.send({"shop": "mall"}, {"shop": None}, {}).predictions) == 3


def test_too_many_keys_stop_the_engine_and_a_rejected_record_makes_none():
    pipeline = Pipeline({"key": "k"}, limits={"keys": 2})
    pipeline.send({"k": "a"}, {"k": "bad", "y": "abc"}, {"k": "b"})
    with pytest.raises(Stopped, match=r'"c" is past limits\.keys'):
        pipeline.send({"k": "c"})


@pytest.mark.parametrize("mode", ["inline", "joined"])
@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("source", ["linear", "tree", "supplied"])
def test_odd_values_in_any_role_never_stop_the_stream(source, task, mode):
    odd = [None, True, "", " ", "NA", "é", "1e400", "2020-01-01", -1, 0, 0.5, 1, 9e99, -9e99, 1e-320, 2**70]
    odd += [float("nan"), [], [1, "a"], {}, {"a": 0.5}, {"": 0}, {"a": None}, "0001-01-01T00:00+05:00"]
    chosen = settings(
        {"key": "k", "time": "at", "lags": [1], "prediction": "p" if source == "supplied" else None},
        model={"task": task} | ({} if source == "supplied" else {"kind": source}),
        conformal={"mondrian": "shop"},
        labels={"mode": mode, "wait": 5},
    )
    rng, records = Random(0), []
    for at in range(600):
        row = {"id": at // 2, "at": at, "k": "a", "p": 0.5, "x": at, "shop": "mall", "y": at % 2 or None}
        row |= {name: rng.choice(odd) for name in rng.sample(list(row), 2)}
        records.append(Record(str(at), raw=json.dumps(row).encode()))
    engine = Engine(chosen)
    events = lines(engine, records[:300])
    restored = Engine.restore(chosen, engine.snapshot())
    assert lines(restored, records[300:]) == lines(engine, records[300:])
    assert any(b'"missed"' in event for event in events)
    assert not [event for event in events if b"model_error" in event]
