"""A key's events depend only on the settings and on that key's records, in order."""

import json
import os
import subprocess
import sys
from itertools import chain, pairwise
from pathlib import Path
from random import Random

import pytest

from streamcp.engine import Engine, Record
from streamcp.engine.context import Context
from streamcp.engine.keys import Keys
from tests.engine.driving import lines, settings
from tests.engine.scenarios import (
    KEYS,
    SCENARIOS,
    digests,
    expected,
    keyed_records,
    of_keys,
    records_of,
    settings_of,
)


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    """A module's fixture keeps a scenario's tests together, so one worker finds its expected events."""
    return request.param


def cuts(scenario, count):
    """Records and their events, cut at every place at the start, where state takes shape, and at random after."""
    end = len(records_of(scenario))
    places = sorted({*range(12), *Random(scenario).sample(range(end), count), end})
    return [(records_of(scenario)[a:b], list(chain(*expected(scenario)[a:b]))) for a, b in pairwise(places)]


def handled(streams, *records):
    for item in streams.read(records):
        streams.take(item)
    return [output.to_json() for output in streams.results().outputs()]


@pytest.mark.slow
def test_the_scenarios_reach_every_channel(scenario):
    events = [json.loads(line) for group in expected(scenario) for line in group]
    reasons = {event["reason"] for event in events if "reason" in event}
    late = {"late_label", "unmatched_label"} if scenario.endswith("joined") else set()
    is_number = not settings_of(scenario).classifies
    assert reasons == {"duplicate", "not_a_number" if is_number else "not_a_name"} | late
    assert sum("missed" in event for event in events) > 500
    assert any("incident" in event for event in events)


@pytest.mark.slow
def test_batches_and_a_snapshot_anywhere_change_no_byte(scenario):
    chosen = settings_of(scenario)
    engine = Engine(chosen)
    for records, events in cuts(scenario, 25):
        engine = Engine.restore(chosen, engine.snapshot())
        assert [output.to_json() for output in engine.handle_many(records).outputs()] == events


@pytest.mark.slow
def test_saving_only_the_changes_changes_no_byte(scenario):
    context, rng = Context(settings_of(scenario), b"secret"), Random(0)
    streams, stored = Keys(context), {}
    for records, events in cuts(scenario, 50):
        for key in streams.members:
            parts = stored.get(key, {}) | streams.save_changes(key)
            stored[key] = {name: part for name, part in parts.items() if part is not None}
        assert {key: set(parts) for key, parts in streams.save_all()} == {
            key: set(parts) for key, parts in stored.items()
        }
        if rng.random() < 0.4:
            streams = Keys(context)
            for key, parts in stored.items():
                # A compacted topic gives the parts back in an order of its own.
                streams.load(key, dict(rng.sample(list(parts.items()), len(parts))))
        assert handled(streams, *records) == of_keys(events)


@pytest.mark.slow
def test_other_keys_change_no_byte(scenario):
    keys, records = zip(*keyed_records(scenario), strict=True)
    queues = {key: (at for at in range(len(keys))) for key in KEYS}
    order = [next(at for at in queues[key] if keys[at] == key) for key in Random(0).sample(keys, len(keys))]
    outputs = Engine(settings_of(scenario)).handle_many([records[at] for at in order]).outputs()
    assert of_keys([output.to_json() for output in outputs]) == of_keys(
        chain(*(expected(scenario)[at] for at in order))
    )


@pytest.mark.slow
def test_the_hash_seed_changes_no_byte():
    other = subprocess.check_output(
        [sys.executable, "-m", "tests.engine.scenarios"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"},
        text=True,
    ).split()
    assert other == digests() and len(set(other)) == len(SCENARIOS) // 2


def test_the_order_of_a_records_fields_changes_no_byte():
    rng = Random(0)
    rows = [{name: rng.gauss(0, 1) for name in "abcdefy"} for _ in range(100)]
    shuffled = [dict(rng.sample(list(row.items()), len(row))) for row in rows]
    first, second = (
        lines(Engine(settings()), [Record("0", row) for row in part]) for part in (rows, shuffled)
    )
    assert first == second


def test_the_seed_and_the_key_fix_the_random_draws():
    def p_values(seed, key):
        engine = Engine(settings({"key": "k"}, seed=seed, conformal={"calibration": "window"}))
        return [engine.handle(Record("0", {"k": key, "y": 1}))[1].event.p_value for _ in range(5)]

    assert p_values(0, "a") == p_values(0, "a")
    assert p_values(1, "a") != p_values(0, "a") != p_values(0, "b")


def test_a_new_limit_acts_alike_on_live_and_on_restored_models():
    before, after = settings(limits={"categories": 2}), settings(limits={"categories": 5})
    records = [Record(str(at), {"shop": f"shop {at % 5}", "y": at % 5}) for at in range(60)]
    live, restored = Keys(Context(before, None)), Keys(Context(after, None))
    for record in records[:20]:
        handled(live, record)
    restored.load(*live.save_all()[0])
    live.retune(after)
    for record in records[20:]:
        assert handled(live, record) == handled(restored, record)
