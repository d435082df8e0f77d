"""A setting that cannot work is refused at the start, by name."""

import re
from pathlib import Path

import msgspec
import pytest

from streamcp.engine import Engine, Refused, Settings
from tests.engine.driving import MODELS, settings


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        (
            {"conformal": {"epsilom": 0.1}},
            "unknown setting conformal.epsilom; did you mean epsilon or class_epsilon?",
        ),
        ({"epsilon": 0.1}, "did you mean conformal.epsilon?"),
        ({"conformal": 3}, "setting conformal"),
        ({"conformal": {"epsilon": 90}}, "setting conformal.epsilon"),
        ({"conformal": {"epsilon": []}}, "setting conformal.epsilon"),
        ({"conformal": {"epsilon": [0.1, 0.1]}}, "all different"),
        ({"conformal": {"calibration": "magic"}}, "choose from adaptive, window"),
        ({"conformal": {"score": "magic"}}, "setting conformal.score"),
        ({"conformal": {"calibration": "window", "window": 5}}, "raise window to at least 10"),
        ({"conformal": {"mondrian": "label"}}, "needs model.task"),
        ({"conformal": {"mondrian": "y"}}, "the target is not known when predicting"),
        ({"name": "two words"}, "setting name"),
        ({"fields": {"target": ""}}, "no target"),
        ({"fields": {"features": ["y"]}}, "cannot also be a feature"),
        ({"fields": {"lags": ["24h"]}}, "goes by event time, so it needs fields.time"),
        *(({"fields": {"time": "t", "lags": [lag]}}, "or a duration") for lag in ("24", "0h", "-1h", "soon")),
        ({"fields": {"lags": [0]}}, "setting fields.lags"),
        ({"fields": {"prediction": "p"}, "model": {"kind": "tree"}}, "exclude each other"),
        ({"labels": {"wait": "7d"}}, "needs fields.time"),
        ({"labels": {"wait": "soon"}}, "setting labels.wait: expected a duration"),
        ({"labels": {"max_pending": 0}}, "setting labels.max_pending"),
        ({"monitor": {"tolerance": "some"}}, "setting monitor.tolerance"),
        ({"model": {"negative": 1}}, "model.negative"),
        ({"model": {"positive": "a", "negative": "a"}}, "model.negative"),
        (
            {"model": {"kind": "forest"}},
            "expected auto, linear, tree, ridge, knn, gaussian or package.module:factory",
        ),
        ({"model": {"kind": f"{MODELS}:absent"}}, "did not give a model: AttributeError"),
        ({"model": {"kind": f"{MODELS}:Mean", "task": "classification"}}, "without predict_proba_one"),
    ],
)
def test_a_bad_setting_is_refused(sections, message):
    with pytest.raises(Refused, match=re.escape(message)):
        Engine(settings(**sections))


def test_secrets_stay_out_of_printed_settings():
    assert "hunter2" not in repr(settings(kafka={"password": "hunter2"}))


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text()
    for section, values in msgspec.to_builtins(Settings()).items():
        if not isinstance(values, dict):
            assert f"| `{section}` |" in page
        else:
            table = page.partition(f"## [{section}]")[2].partition("\n## ")[0]
            named = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
            named += " `username` `password`" * ("`username` and `password`" in table)
            assert [name for name in values if f"`{name}`" not in named] == []
