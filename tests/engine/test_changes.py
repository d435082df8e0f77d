"""State through a new model, other levels, other code and other versions."""

import importlib
import sys
from random import Random

import pytest

from streamcp.engine import Engine, Stopped
from streamcp.engine.state.snapshot import Snapshot
from streamcp.settings.changes import LEVELS, shape_of, with_values
from tests.engine.driving import Pipeline, joined, settings

CLASSES = {"task": "classification"}
KINDS = {
    "adaptive": {},
    "window": {"conformal": {"calibration": "window"}},
    "sets": {"model": CLASSES},
    "ridge": {"model": {"kind": "ridge", "window": 200}},
}


def send(pipeline, numbers, late=20):
    for number in numbers:
        pipeline.send({"id": number, "x": Random(number).gauss(0, 1)})
        if (due := number - late) >= 0:
            y = 100 * Random(due).gauss(0, 1) + Random(-due - 1).gauss(0, 30)
            pipeline.send({"id": due, "y": int(y > 0) if pipeline.settings.classifies else y})
    return pipeline


def relevel(pipeline, levels):
    pipeline.settings = with_values(pipeline.settings, {LEVELS: levels})
    pipeline.engine.keys.retune(pipeline.settings)
    pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())


def assert_scored_as_published(pipeline):
    issued = {event["id"]: event["regions"] for event in pipeline.predictions}

    def holds(region, y):
        ends = region.get("intervals", ())
        return (
            region["unbounded"]
            or y in region.get("labels", ())
            or any(low <= y <= high for low, high in ends)
        )

    for outcome in pipeline.outcomes:
        missed = {region["epsilon"] for region in issued[outcome["id"]] if not holds(region, outcome["y"])}
        assert set(outcome["missed"]) == missed


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_model_warms_up_and_what_was_pending_is_scored_as_published(kind):
    pipeline = send(joined(**KINDS[kind]), range(300))
    pipeline.engine.keys.reset(None, "model")
    pipeline.engine.keys.results()
    pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    send(pipeline, range(300, 400))
    assert all(event["warming_up"] for event in pipeline.predictions[300:308])
    assert not pipeline.predictions[-1]["warming_up"] and len(pipeline.outcomes) == 380
    assert sum(bool(outcome["missed"]) for outcome in pipeline.outcomes[300:350]) <= 10
    assert_scored_as_published(pipeline)


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_level_leaves_the_old_one_as_it_was(kind):
    plain, changed = send(joined(**KINDS[kind]), range(600)), send(joined(**KINDS[kind]), range(300))
    relevel(changed, [0.02, 0.1])
    send(changed, range(300, 500))
    assert_scored_as_published(changed)
    assert [event["warming_up"] for event in changed.predictions[300::199]] == [kind == "adaptive", False]
    assert all(
        event["warming_up"] or not event["regions"][0]["unbounded"] for event in changed.predictions[300:]
    )
    relevel(changed, [0.1])
    send(changed, range(500, 600))
    assert [event["regions"][-1] for event in changed.predictions] == [
        event["regions"][0] for event in plain.predictions
    ]
    assert [0.1 in outcome["missed"] for outcome in changed.outcomes] == [
        bool(o["missed"]) for o in plain.outcomes
    ]


def test_a_level_that_goes_ends_its_own_incidents():
    pipeline = Pipeline({"prediction": "p"}, conformal={"epsilon": [0.1, 0.2], "calibration": "window"})
    pipeline.send(*({"p": 0, "y": n} for n in range(100)))
    relevel(pipeline, [0.2])
    pipeline.send({"p": 0, "y": 100})
    told = [(alert["epsilon"], alert["status"]) for alert in pipeline.alerts_of("under_coverage")]
    assert told == [(0.2, "firing"), (0.1, "firing"), (0.1, "resolved")]


def test_stored_settings_hold_every_value_and_format_1_means_its_own_defaults():
    assert shape_of(settings())["model.kind"] == "auto"
    of_format_1 = Snapshot({"fields.target": "y"}, []).to_bytes()
    Engine.restore(settings(model={"kind": "linear"}), of_format_1)
    Engine.restore(settings(), of_format_1)
    with pytest.raises(Stopped, match=r'model\.kind was "linear" and is now "tree"'):
        Engine.restore(settings(model={"kind": "tree"}), of_format_1)


FACTORY = """
from river import linear_model, optim
RATE = 0.01
def helper():
    return optim.SGD(RATE)
def make():
    return linear_model.LinearRegression(helper())
"""


@pytest.mark.parametrize(
    ("old", "new", "stops"),
    [
        ("0.01", "0.5", True),
        ("SGD", "Adam", True),
        ("def make():", "def other(): pass\ndef make():  # a remark\n    'A docstring.'", False),
    ],
)
def test_a_pickle_is_not_taken_for_the_model_of_other_code(tmp_path, monkeypatch, old, new, stops):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def deploy(code):
        (tmp_path / "my_model.py").write_text(code)
        monkeypatch.delitem(sys.modules, "my_model", raising=False)
        importlib.invalidate_caches()

    deploy(FACTORY)
    pipeline = Pipeline(model={"kind": "my_model:make"}).send({"x": 1, "y": 1})
    deploy(FACTORY.replace(old, new))
    if stops:
        with pytest.raises(Stopped, match="other code"):
            Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    else:
        assert Engine.restore(pipeline.settings, pipeline.engine.snapshot()).keys.census().keys == 1


def served(version_of, scale_of, events, late=0):
    pipeline = joined({"prediction": "p", "model_version": "v"}, conformal={"calibration": "window"})
    for n in range(events):
        pipeline.send({"id": n, "p": 0, "v": version_of(n)})
        if n >= late:
            pipeline.send({"id": n - late, "y": Random(n).gauss(0, scale_of(n - late))})
        if n % 997 == 0:
            pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    return [(a["status"], a["model_version"], a["seq"]) for a in pipeline.alerts_of("under_coverage")]


@pytest.mark.parametrize("lasts", [400, 7])
def test_versions_that_end_before_their_labels_come_are_watched(lasts):
    alerts = served(lambda n: f"v{n // lasts}", lambda n: 1 if n < 1500 else 20, 2400, late=600)
    assert alerts and alerts[0][0] == "firing" and 1500 < alerts[0][2] < 1600


def test_a_versions_incident_ends_when_it_has_gone_and_not_for_a_canary():
    alerts = served(
        lambda n: "new" if n == 400 or n >= 500 else "old", lambda n: 1.02**n if 300 < n < 500 else 1, 1600
    )
    assert [(status, version) for status, version, _ in alerts] == [("firing", "old"), ("resolved", "old")]
    assert alerts[1][2] >= 1499
