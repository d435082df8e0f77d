"""A model that has got worse gives way to a fresh one."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp.engine import Engine, Record
from streamcp.engine.events import encode
from streamcp.engine.state.snapshot import Snapshot, signed
from tests.engine.driving import MODELS, settings

CHANGE, EVENTS, DELAY = 1500, 2700, 20


def stream(until=EVENTS, classes=False):
    for at, (a, noise) in enumerate(default_rng(0).normal(size=(EVENTS, 2)).tolist()):
        is_changed = CHANGE <= at < until
        yield (
            {"a": a},
            ("up" if (a > 0) != is_changed else "down")
            if classes
            else (50 + 9 * a + noise) / 100**is_changed,
        )


def records(rows, late=False):
    rows = list(rows)
    for at, (x, y) in enumerate(rows):
        yield Record(str(at), {"id": at, **x} | ({} if late else {"y": y}))
        if late and at >= DELAY:
            yield Record(str(at), {"id": at - DELAY, "y": rows[at - DELAY][1]})


def setup(kind, late=False, **model):
    return settings(model={"kind": kind, **model}, labels={"mode": "joined" if late else "inline"})


def swaps(results):
    return [(alert.status, alert.seq) for alert in results.alerts if alert.kind == "model_renewed"]


def size(results):
    return np.mean([event.regions[0].size for event in results.predictions[-200:]])


@pytest.mark.parametrize(("kind", "late"), [("auto", False), ("linear", True), (f"{MODELS}:Mean", True)])
def test_after_a_change_of_units_it_is_as_good_as_new(kind, late):
    rows = list(stream())
    results, fresh = (
        Engine(setup(kind, late)).handle_many([*records(part, late)]) for part in (rows, rows[CHANGE:])
    )
    (opened, seq), (ended, _) = swaps(results)
    assert (opened, ended) == ("firing", "resolved")
    assert CHANGE < seq < CHANGE + 1000
    assert size(results) < 1.3 * size(fresh)
    assert np.mean([bool(event.missed) for event in results.outcomes[seq - 50 : seq + 250]]) < 0.14
    assert len(results.outcomes) == EVENTS - late * DELAY


def test_it_can_be_turned_off():
    assert not swaps(Engine(setup("linear", renew=False)).handle_many([*records(stream())]))


@pytest.mark.parametrize("kind", ["auto", "linear"])
def test_a_brief_fault_causes_no_swap(kind):
    engine = Engine(setup(kind))
    rows = [(x, y + 30 * (CHANGE <= at < CHANGE + 100)) for at, (x, y) in enumerate(stream(until=0))]
    every = [*records(rows)]
    first = engine.handle_many(every[: CHANGE + 100])
    assert engine.keys.members[None].renewal.rival
    assert not swaps(first) + swaps(engine.handle_many(every[CHANGE + 100 :]))
    assert not engine.keys.members[None].renewal.rival


def test_a_factory_that_gives_one_model_every_time_gets_no_rival():
    engine = Engine(setup(f"{MODELS}:the_one_mean"))
    before = engine.keys.new_member(None).predictor.model.inner.count
    engine.handle_many([*records(stream())])
    assert engine.keys.members[None].predictor.model.inner.count == before + EVENTS


@pytest.mark.parametrize(
    ("kind", "task"), [("auto", "regression"), (f"{MODELS}:multiclass", "classification")]
)
def test_restarts_and_batches_change_nothing(kind, task, monkeypatch):
    own, every = setup(kind, True, task=task), [*records(stream(classes=task != "regression"), late=True)]
    whole, engine, events = Engine(own).handle_many(every), Engine(own), []
    ((_, seq), _) = swaps(whole)
    cuts = [0, 2 * CHANGE + 400, 2 * seq - DELAY - 9, 2 * seq - DELAY + 9, len(every)]
    for start, end in pairwise(cuts):
        events += engine.handle_many(every[start:end]).in_order()
        snapshot = Snapshot.from_bytes(engine.snapshot())
        snapshot.keys = [(key, signed(parts, b"%d" % end)) for key, parts in snapshot.keys]
        monkeypatch.setenv("STREAMCP_STATE_KEY", str(end))
        engine = Engine.restore(own, snapshot.to_bytes())
    assert list(map(encode, events)) == list(map(encode, whole.in_order()))
