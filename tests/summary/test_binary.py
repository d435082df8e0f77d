import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from streamcp.engine import Engine, Record
from streamcp.summary.summary import Summary
from tests.engine.driving import settings

SUPPLIED = {"prediction": "p"}


def binary(rows, fields=SUPPLIED, model=(), **sections):
    chosen = settings(fields, model={"task": "classification", **dict(model)}, **sections)
    engine, summary = Engine(chosen), Summary(chosen)
    for at, row in enumerate(rows):
        summary.add(engine.handle_many([Record(str(at), raw=json.dumps(row).encode())]))
    assert not summary.rejections
    return json.loads(summary.to_json())["binary"]


def rows_of(chances, labels):
    return [{"p": float(p), "y": int(y)} for p, y in zip(chances, labels, strict=True)]


@pytest.mark.parametrize("centre", [0, -6])
def test_figures_match_scikit_learn(centre):
    rng = np.random.default_rng(0)
    odds = rng.normal(centre, 2, 5000)
    y, p = rng.random(5000) < 1 / (1 + np.exp(-odds)), 1 / (1 + np.exp(1 - 1.5 * odds))
    found = binary(rows_of(p, y), costs={"false_positive": 2, "false_negative": 13})
    fitted = IsotonicRegression().fit_transform(p, y)
    assert (found["positive"], found["events"], found["prior"]) == ("1", 5000, y.mean())
    assert found["log_loss"] == pytest.approx(metrics.log_loss(y, p))
    assert found["square_loss"] == pytest.approx(metrics.brier_score_loss(y, p))
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, p), abs=3e-4)
    assert metrics.auc(*found["roc"].values()) == pytest.approx(found["auc"], abs=1e-3)
    information = metrics.log_loss(y, np.full(5000, y.mean())) - metrics.log_loss(y, fitted)
    assert found["information"]["log"] == pytest.approx(information, abs=5e-4)

    def risk(h, c):
        return np.mean(c * ((h >= c) & ~y) + (1 - c) * ((h < c) & y))

    curve, decisions = found["risk_curve"], found["decisions"]
    for name, h, error in (("model", p, 1e-12), ("prior", y.mean(), 1e-12), ("recalibrated", fitted, 5e-4)):
        assert curve[name] == pytest.approx([risk(h, c) for c in curve["cost"]], abs=error)
    assert decisions["mean_cost"] == pytest.approx(15 * risk(p, 2 / 15))
    assert 0 < decisions["mean_cost"] - decisions["recalibrated_cost"] <= decisions["regret_bound"]


def test_the_bound_sees_mistakes_that_cancel_across_the_threshold():
    rows = rows_of([0.49] * 50 + [0.51] * 50, [1] * 50 + [0] * 50)
    found = binary(rows, costs={"false_positive": 1, "false_negative": 1})["decisions"]
    assert (found["mean_cost"], found["recalibrated_cost"]) == (1, 0.5)
    assert found["regret_bound"] >= 0.5


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_for_any_probabilities(seed):
    rng = np.random.default_rng(seed)
    group = rng.integers(3, size=200)
    rows = rows_of(rng.random(3)[group], rng.random(200) < rng.random(3)[group])
    found = binary(rows, costs={"false_positive": 1, "false_negative": np.exp(rng.normal()).item()})[
        "decisions"
    ]
    assert found["mean_cost"] - found["recalibrated_cost"] <= found["regret_bound"] + 1e-12


def test_a_confident_miss_and_a_single_class():
    found = binary(rows_of([0, 1], [1, 1]))
    assert found["log_loss"] == pytest.approx(26 * np.log(2))
    assert (found["clipped"], found["auc"], found["roc"], found["decisions"]) == (1, None, None, None)


@pytest.mark.parametrize(("model", "positive"), [({}, "spam"), ({"positive": "ham"}, "ham")])
def test_named_classes(model, positive):
    rows = [{"p": {"ham": 1 - p, "spam": p}, "y": y} for p, y in [(0.8, "spam"), (0.4, "ham")]]
    found = binary(rows, model=model)
    assert (found["positive"], found["auc"], found["square_loss"]) == (positive, 1, pytest.approx(0.1))


def test_null_without_two_classes_and_probabilities():
    assert binary([{"x": at % 3, "y": at % 3} for at in range(30)], {}) is None
    two = [{"x": at % 2, "y": at % 2} for at in range(200)]
    assert binary(two, {}, {"kind": "knn"}) is None
    assert binary(two, {}, {"task": "regression"}) is None
    assert binary(two, {})["auc"] > 0.9
