"""Answers made from a copy of a key's calibration, and taken back in."""

import json
from random import Random

import pytest

from streamcp.engine.serving import Server
from tests.engine.driving import joined, settings

CLASSES = {"model": {"task": "classification", "positive": "fraud", "negative": "fine"}}
SETUPS = {
    "numbers": {},
    "window": {"conformal": {"calibration": "window", "epsilon": [0.1, 0.3]}},
    "fitted": {"conformal": {"bounds": [0, None], "quantiles": [0.5], "groups": ["odd"]}},
    "classes": CLASSES | {"conformal": {"probabilities": True, "mondrian": "label", "allow_empty": True}},
}
FIELDS = {"prediction": "p", "time": "at"}


def copy_of(pipeline):
    server = Server(pipeline.settings)
    server.load(None, pipeline.engine.keys.export(None, "p"))
    return server


@pytest.mark.parametrize("setup", SETUPS)
def test_what_was_served_is_published_scored_and_learnt_from_as_late(setup):
    rng, pipeline, answers = Random(0), joined(FIELDS, **SETUPS[setup]), []
    for id in range(2500):
        server = copy_of(pipeline) if id % 40 == 0 else server  # noqa: F821
        answer, record = server.answer(
            {"id": id, "p": (p := rng.random()), "at": 1e9 + 600 * id, "odd": id % 2}, 0.0
        )
        y = ("fraud" if rng.random() < p else "fine") if setup == "classes" else abs(rng.gauss(p, 1))
        pipeline.send(record, {"id": id, "y": y})
        answers.append(answer.as_dict())
        assert pipeline.outcomes[-1]["missed"] == [
            region.epsilon for region in answer.levels if y not in region
        ]
    assert all(
        event | {"staleness": 0} == answer | {"seq": event["seq"]}
        for event, answer in zip(pipeline.predictions, answers, strict=True)
    )
    assert sum(0.1 in event["missed"] for event in pipeline.outcomes) / 2500 == pytest.approx(0.1, abs=0.02)
    assert not pipeline.alerts_of("under_coverage")


def test_an_answer_under_other_levels_keeps_those_that_are_shared():
    pipeline = joined(FIELDS, conformal={"epsilon": [0.5, 0.2]})
    older = joined(FIELDS, conformal={"epsilon": 0.5}).send(
        *(row for id in range(9) for row in ({"id": id, "p": 0}, {"id": id, "y": id}))
    )
    answer, record = copy_of(older).answer({"id": "a", "p": 1}, 0.0)
    shared, new = pipeline.send(record, {"id": "a", "y": 1}).predictions[0]["regions"]
    assert shared == answer.as_dict()["regions"][0] and not shared["unbounded"] and new["unbounded"]


def test_a_region_that_is_damaged_or_another_records_is_rejected():
    pipeline = joined(FIELDS)
    record = json.loads(copy_of(pipeline).answer({"id": 1, "p": 1}, 0.0)[1])
    other = Server(settings(FIELDS, conformal={"calibration": "window"})).answer({"id": 1, "p": 1}, 0.0)[1]
    pipeline.send(
        record | {"p": 2}, record | {"$served": record["$served"][:-8]}, record | {"$served": 5}, other
    )
    assert pipeline.reasons == ["not_a_region"] * 4 and not pipeline.predictions


def test_ignored_fields_stay_in_the_process_and_an_id_is_made_up():
    answer, record = copy_of(joined(FIELDS | {"ignore": ["card"]})).answer({"p": 1, "card": "4111"}, 0.0)
    assert b"4111" not in record and json.loads(record)["id"] == answer.id != ""
