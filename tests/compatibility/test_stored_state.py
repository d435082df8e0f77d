"""State that any version wrote opens whole, and goes on as it did in that version."""

import msgspec
import pytest

from streamcp import __version__
from streamcp.engine import Engine, Settings, Stopped
from streamcp.engine.controls import KEYS
from streamcp.engine.state import snapshot
from streamcp.kafka.state.stored import Change, Cursor
from tests.compatibility import driving
from tests.compatibility.driving import FIXTURES, recorded_with, settings_in
from tests.engine.scenarios import SCENARIOS

RIVER_STOP = r"saved with river .* Install the earlier river, or `streamcp state reset CONFIG --model`"
ODD = {"reason": "not_a_number"}


def stored(suffix):
    return sorted(FIXTURES.glob(f"*/*.{suffix}"))


def each(fixtures):
    return pytest.mark.parametrize("fixture", fixtures, ids=lambda path: f"{path.parent.name}/{path.name}")


def is_pickled(fixture):
    kind = settings_in(fixture).get("model", {}).get("kind", "")
    return kind == "tree" or ":" in kind


def as_it_ran(fixture):
    """With the model that was the default then."""
    given = settings_in(fixture)
    default = {"kind": "linear"} if fixture.parent.name == "1.0.0" else {}
    return Settings.from_dict(given | {"model": default | given.get("model", {})})


def open_engine(fixture):
    return Engine.restore(as_it_ran(fixture), fixture.read_bytes())


def open_kafka(fixture):
    return driving.Brokerless.restored(as_it_ran(fixture), fixture.read_bytes())


def skip_under_another_river(fixture):
    if (
        is_pickled(fixture)
        and recorded_with(fixture)["river"].split(".")[:2] != snapshot.RIVER.split(".")[:2]
    ):
        pytest.skip("pickled by another minor version of river")


def without_counter(keys):
    """The null key may exist only to count for the whole pipeline."""
    return {
        key: counts
        for key, counts in keys.items()
        if counts["predictions"] or counts["early"] or key != "None"
    }


def as_recorded(events):
    return [
        {name: pytest.approx(value) if isinstance(value, float) else value for name, value in event.items()}
        for event in events
    ]


def test_this_version_has_fixtures_of_every_kind_and_they_are_small():
    files = list((FIXTURES / __version__).iterdir())
    assert {f"{name}.state" for name in SCENARIOS} <= {path.name for path in files}
    assert {".exact", ".kafka", ".txt"} <= {path.suffix for path in files}
    assert "killed.kafka" in {path.name for path in files}
    assert sum(path.stat().st_size for path in files) < 1_000_000


@each(stored("state"))
def test_an_engine_goes_on_from_its_snapshot(fixture):
    skip_under_another_river(fixture)
    recorded, opened = recorded_with(fixture), open_engine(fixture)
    # A row that was rejected for an odd feature is now used, so the recording says nothing about it.
    recorded["rows"] = [
        row for row in recorded["rows"] if row.get("b") != "oops" or ODD not in recorded["events"]
    ]
    recorded["events"] = [event for event in recorded["events"] if event != ODD]
    recorded["keys"] = without_counter(recorded["keys"])
    saved_again = Engine.restore(as_it_ran(fixture), opened.snapshot())
    for engine in (opened, saved_again):
        assert driving.census(engine.keys) == recorded["keys"]
        assert driving.go_on(engine, recorded["rows"]) == as_recorded(recorded["events"])
        pending = {key: counts["pending"] for key, counts in driving.census(engine.keys).items()}
        assert pending == {key: recorded["pending_after"][key] for key in recorded["keys"]}


@each(
    [FIXTURES / "1.0.0" / f"{name}.state" for name in ("linear-joined", "linear_classes-joined", "in_order")]
)
def test_the_default_model_goes_on_from_the_one_that_was_the_default(fixture):
    engine = Engine.restore(Settings.from_dict(settings_in(fixture)), fixture.read_bytes())
    rows = recorded_with(fixture)["rows"]
    for ours, linear in zip(
        driving.go_on(engine, rows), driving.go_on(open_engine(fixture), rows), strict=True
    ):
        assert ours.get("prediction", 0) == pytest.approx(linear.get("prediction", 0), abs=0.02)


@each(stored("exact"))
def test_an_exact_predictor_goes_on_from_its_snapshot(fixture):
    recorded, predictor = recorded_with(fixture), driving.exact_predictor(settings_in(fixture))
    predictor.restore(fixture.read_bytes())
    assert driving.exact_answers(predictor, recorded["examples"]) == pytest.approx(recorded["p_values"])


@each(stored("kafka"))
def test_a_worker_goes_on_from_its_topics(fixture):
    skip_under_another_river(fixture)
    recorded, (worker, contents, log) = recorded_with(fixture), open_kafka(fixture)
    assert contents.cursor == msgspec.convert(recorded["cursor"], Cursor)
    assert contents.history == msgspec.convert(recorded["history"], list[Change])
    assert {name: lane.cursor for name, lane in worker.lanes.items()} == contents.cursor.lanes
    assert driving.census(worker.lanes[KEYS].stage) == without_counter(recorded["keys"])
    assert driving.facts(worker.take(log)) == as_recorded(recorded["events"])


@each([fixture for fixture in stored("state") + stored("kafka") if is_pickled(fixture)])
def test_a_pickle_of_another_river_stops_with_the_way_out(fixture, monkeypatch):
    major, minor, *_ = recorded_with(fixture)["river"].split(".")
    monkeypatch.setattr(snapshot, "RIVER", f"{major}.{int(minor) + 1}.0")
    with pytest.raises(Stopped, match=RIVER_STOP):
        (open_engine if fixture.suffix == ".state" else open_kafka)(fixture)
