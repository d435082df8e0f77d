import pytest

from streamcp.engine import Refused
from streamcp.engine.context import Context
from streamcp.engine.key_state import KeyState
from tests.engine.driving import Pipeline, settings

COSTS = {"false_positive": 1, "false_negative": 3}
CLASSES = {"task": "classification"}
NAMED = CLASSES | {"positive": "fraud", "negative": "fine"}


def decisions(chances, model=NAMED, **sections):
    pipeline = Pipeline({"prediction": "p"}, model=model, **sections).send(*[{"p": p} for p in chances])
    return [event.get("decision", "absent") for event in pipeline.predictions]


def test_the_cheaper_class_is_decided():
    chances, expected = (0.0, 0.24, 0.25, 0.9), ["fine", "fine", "fraud", "fraud"]
    assert decisions(chances, costs=COSTS) == expected
    assert decisions([{"fraud": p, "fine": 1 - p} for p in chances], costs=COSTS) == expected
    assert decisions(chances) == ["absent"] * 4


def test_no_decision_without_a_positive_class_and_one_other():
    assert (
        decisions([{"a": 0.5, "b": 0.5}, {"0": 0.2, "1": 0.5, "2": 0.3}], CLASSES, costs=COSTS) == [None] * 2
    )


def test_costs_follow_the_current_settings():
    context = Context(settings(model=CLASSES), None)
    stream = KeyState(context, None)
    context.adopt(settings(model=CLASSES, costs=COSTS))
    stream.retune()
    prediction = stream.predictor.calibrator.predict_region({False: 0.7, True: 0.3})
    assert stream.predictor.event(prediction, "a", None, None).decision == "1"


@pytest.mark.parametrize(
    ("model", "costs", "message"),
    [
        (CLASSES, {"false_positive": 1}, "needs costs.false_negative"),
        (CLASSES, {"false_negative": 1}, "needs costs.false_positive"),
        ({}, COSTS, "costs.* need model.task"),
        (CLASSES | {"kind": "knn"}, COSTS, "costs.* need probabilities"),
        (CLASSES, COSTS | {"false_positive": 1e30}, "costs.* within a factor"),
    ],
)
def test_unusable_costs_are_refused(model, costs, message):
    with pytest.raises(Refused, match=message):
        settings(model=model, costs=costs)


def test_an_infinite_score_is_null_in_json():
    pipeline = Pipeline({"prediction": "p"}, model=CLASSES, conformal={"score": "log"})
    pipeline.send(*[{"p": 0.0, "y": at % 2} for at in range(100)])
    assert [event["score"] for event in pipeline.outcomes] == [0, None] * 50
    assert all(0 < event["p_value"] <= 1 for event in pipeline.outcomes)
