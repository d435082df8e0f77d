"""`monitoring_gap` fires when much of a stream goes unjudged, ends when it no longer does, and is otherwise quiet."""

from random import Random

import pytest

from streamcp.engine import Engine
from tests.engine.driving import Pipeline, joined

SERVED = {"prediction": "p"}
CLASSES = {"task": "classification"}


def gaps(pipeline):
    return [(a["cause"], a["status"], a.get("scope", a["key"])) for a in pipeline.alerts_of("monitoring_gap")]


def rows(count, label, keys=1):
    rng = Random(0)
    return [{"k": n % keys, "p": 0, "y": label(n, rng)} for n in range(count)]


@pytest.mark.parametrize(("key", "whose"), [(None, None), ("k", "fleet")])
@pytest.mark.parametrize(("cause", "bad"), [("rejected", "oops"), ("labels_stopped", None)])
def test_a_stretch_without_usable_labels_is_one_incident_also_among_thin_keys(key, whose, cause, bad):
    def label(n, rng):
        return bad if 600 < n < 1200 and (bad is None or n % 5 == 0) else rng.random()

    pipeline = Pipeline(SERVED | {"key": key})
    for n, row in enumerate(rows(2400, label, keys=203)):
        pipeline.send(row)
        if n in (650, 1150):
            pipeline.engine = Engine.restore(pipeline.settings, pipeline.engine.snapshot())
    assert gaps(pipeline) == [(cause, "firing", whose), (cause, "resolved", whose)]


@pytest.mark.parametrize(("cause", "bad"), [("rejected", "oops"), ("labels_stopped", None)])
@pytest.mark.slow
def test_one_key_among_many_has_its_own_incident(cause, bad):
    every = rows(600, lambda n, rng: bad if n > 200 else rng.random())
    others = rows(25, lambda n, rng: rng.random())
    pipeline = Pipeline(SERVED | {"key": "k"}).send(
        *(r for row in every for r in (row | {"k": "odd"}, *others))
    )
    assert gaps(pipeline) == [(cause, "firing", "odd")]


@pytest.mark.parametrize("key", [None, "k"])
def test_records_that_cannot_be_read_at_all(key):
    pipeline = Pipeline(SERVED | {"key": key}).send(*[b"pat@example.com"] * 30)
    (alert,) = pipeline.alerts
    assert "invalid_json" in alert["message"] and "example.com" not in alert["message"]


def test_a_stream_that_never_had_a_label():
    assert gaps(Pipeline(SERVED).send(*rows(600, lambda *_: None))) == [("labels_stopped", "firing", None)]


@pytest.mark.parametrize("key", [None, "k"])
def test_one_class_alone_until_the_other_comes(key):
    pipeline = Pipeline(SERVED | {"key": key}, model=CLASSES)
    pipeline.send(*({"k": n % 50, "p": 0.4, "y": n < 300} for n in range(500)))
    assert [status for _, status, _ in gaps(pipeline)] == ["firing", "resolved"]
    assert "fields.absent" in pipeline.alerts_of("monitoring_gap")[0]["message"]


@pytest.mark.parametrize(
    "label",
    [
        lambda n, rng: "oops" if rng.random() < 0.02 else rng.random(),
        lambda n, rng: rng.random() if rng.random() < 0.02 else None,
        lambda n, rng: rng.random() if n % 1000 > 150 else None,
    ],
    ids=["a few rejected", "sparse", "short outages"],
)
def test_untidy_but_judged_streams_are_quiet(label):
    assert gaps(Pipeline(SERVED).send(*rows(8000, label))) == []


def test_labels_in_batches_are_quiet():
    rng, pipeline = Random(0), joined(SERVED)
    for day in range(6):
        ids = range(1000 * day, 1000 * day + 1000)
        pipeline.send(
            *({"id": id, "p": id} for id in ids), *({"id": id, "y": id + rng.random()} for id in ids)
        )
    assert gaps(pipeline) == []


def test_giving_up_what_would_take_the_default_is_a_loss():
    labels = {"wait": "7d", "default": 0, "max_pending": 10}
    pipeline = joined(SERVED | {"time": "t"}, labels).send(*({"id": n, "t": n, "p": 0} for n in range(50)))
    assert gaps(pipeline) == [("rejected", "firing", None)] and not pipeline.outcomes
