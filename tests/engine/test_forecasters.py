"""river's forecasters, with no adapter."""

import math

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp.engine import Engine
from streamcp.errors import Refused
from tests.engine.driving import MODELS, Pipeline, joined, settings


@pytest.mark.parametrize("name", ["holt_winters", "snarimax"])
def test_a_season_is_followed_through_missing_labels(name):
    labels = 20 * np.sin(np.arange(500) * math.pi / 6) + default_rng(0).normal(size=500)
    pipeline = Pipeline(model={"kind": f"{MODELS}:{name}", "horizon": 3})
    pipeline.send(*({"y": None if at % 37 == 30 else y} for at, y in enumerate(labels.tolist())))
    assert not pipeline.rejected
    assert np.mean([event["score"] for event in pipeline.outcomes[-200:]]) < 2


@pytest.mark.parametrize(("horizon", "delay"), [(1, 0), (4, 0), (1, 4), (4, 3), (4, 6)])
def test_a_prediction_rests_on_the_latest_label_that_horizon_and_delay_allow(horizon, delay):
    pipeline = joined(model={"kind": f"{MODELS}:Counter", "horizon": horizon})
    for at in range(30):
        pipeline.send({"id": at, "x": 1}, *[{"id": at - delay, "y": 100 * (at - delay)}] * (at >= delay))
        pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    steps = max(horizon, delay + 1)
    assert pipeline.predictions[29]["prediction"] == 100 * (29 - steps) + steps


def test_an_overtaken_label_is_scored_and_not_learnt():
    pipeline = joined(model={"kind": f"{MODELS}:Counter"}).send(*({"id": at, "x": 1} for at in range(3)))
    pipeline.send({"id": 0, "y": 10}, {"id": 2, "y": 30}, {"id": 1, "y": -500}, {"id": 3, "x": 1})
    assert (pipeline.labelled, pipeline.predictions[3]["prediction"]) == (["0", "2", "1"], 31)


@pytest.mark.parametrize(
    ("model", "said"),
    [
        ({"horizon": 2}, "model.horizon is for a forecaster"),
        ({"kind": f"{MODELS}:regressor", "horizon": 2}, "without forecast"),
        ({"kind": f"{MODELS}:regressor", "task": "classification"}, "without predict_proba_one"),
        ({"kind": f"{MODELS}:detector"}, "without predict_one"),
        ({"kind": f"{MODELS}:regressor", "task": "anomaly"}, "without score_one"),
    ],
)
def test_an_unfit_model_is_refused_at_the_start_even_in_a_pipeline(model, said):
    with pytest.raises(Refused, match=said):
        Engine(settings(model=model))
