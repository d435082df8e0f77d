"""State that cannot be saved or loaded stops the engine with the cause."""

import pytest

from streamcp.engine import Engine, Record, Settings, Stopped
from streamcp.engine.context import Context
from streamcp.engine.keys import Keys
from streamcp.engine.state.snapshot import MAGIC, VERSION, Snapshot, seal, unseal
from streamcp.settings.changes import tuning_of, with_values
from tests.engine.driving import MODELS, Pipeline, joined, lines, settings

MEAN = {"kind": f"{MODELS}:Mean"}


@pytest.fixture
def pipeline():
    rows = [{"k": "Bronx", "id": 1}, {"k": "Bronx", "id": 1, "y": 4}, {"k": "Bronx", "id": 2}]
    return joined({"key": "k"}, model=MEAN).send(*rows)


def restore_edited(pipeline, edit):
    snapshot = Snapshot.from_bytes(pipeline.engine.snapshot())
    edit(snapshot.keys[0][1])
    return Engine.restore(pipeline.settings, snapshot.to_bytes())


def with_pickle(**changes):
    return lambda parts: parts.update(pickle=seal(unseal("", parts["pickle"]) | changes))


@pytest.mark.parametrize("act", ["lock", "nest"])
def test_a_failed_snapshot_names_its_key_and_the_previous_one_stays(act):
    pipeline = Pipeline({"key": "k"}, model=MEAN).send({"k": "Queens", "y": 1}, {"k": "Bronx", "y": 4})
    previous = pipeline.engine.snapshot()
    pipeline.send({"k": "Bronx", "act": act, "y": 100})
    with pytest.raises(Stopped, match='key "Bronx" cannot be saved'):
        pipeline.engine.snapshot()
    (output,) = Engine.restore(pipeline.settings, previous).handle(Record("3", {"k": "Bronx"}))
    assert output.event.prediction == 4


def test_any_damaged_byte_or_lost_end_is_noticed(pipeline):
    snapshot = pipeline.engine.snapshot()
    for at in range(len(snapshot)):
        for damaged in (snapshot[:at], snapshot[:at] + bytes([snapshot[at] ^ 16]) + snapshot[at + 1 :]):
            with pytest.raises(Stopped, match=r"damaged|not a streamcp state file|later streamcp"):
                Engine.restore(pipeline.settings, damaged)


def test_a_file_from_a_later_release_asks_for_an_upgrade(pipeline):
    later = MAGIC + bytes([VERSION + 1]) + pipeline.engine.snapshot()[len(MAGIC) + 1 :]
    with pytest.raises(Stopped, match="upgrade"):
        Engine.restore(pipeline.settings, later)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda parts: parts.update(monitor=parts["monitor"][:-1]), "part monitor is damaged"),
        (lambda parts: parts.update(monitor=bytes([VERSION + 1]) + parts["monitor"][1:]), "later streamcp"),
        (lambda parts: parts.update(novelty=seal(1)), r"does not know \(novelty\)"),
        (lambda parts: parts.pop("pending/0"), "missing or malformed"),
        (lambda parts: parts.update(calibrator=seal(1)), "missing or malformed"),
        (with_pickle(river="0.1.0"), "saved with river 0.1.0"),
        (with_pickle(pickle=b""), "its model cannot be loaded"),
    ],
)
def test_a_part_that_cannot_be_loaded_names_its_key_and_the_cause(pipeline, edit, cause):
    with pytest.raises(Stopped, match=f'key "Bronx" cannot be loaded.*{cause}'):
        restore_edited(pipeline, edit)


def test_an_absent_part_starts_fresh_and_the_rest_stays(pipeline):
    engine = restore_edited(pipeline, lambda parts: parts.pop("pickle"))
    (output,) = engine.handle(Record("3", {"k": "Bronx", "id": 3}))
    assert (output.event.prediction, output.event.seq) == (0, 2)


def test_a_pickle_signed_with_another_secret_is_not_loaded():
    saver, loader = (Keys(Context(settings(model=MEAN), secret)) for secret in (b"one", b"two"))
    saver.take(*saver.read([Record("0", {"y": 1})]))
    saver.results()
    with pytest.raises(Stopped, match="STREAMCP_STATE_KEY"):
        loader.load(*saver.save_all()[0])


def test_the_default_model_needs_no_pickle():
    ((_, parts),) = Snapshot.from_bytes(Pipeline().send({"y": 1}).engine.snapshot()).keys
    assert "model" in parts and "pickle" not in parts


def test_settings_that_shape_the_state_cannot_change():
    snapshot = Pipeline().send({"y": 1}).engine.snapshot()
    with pytest.raises(Stopped, match=r"conformal\.epsilon was \[0\.1\] and is now \[0\.2\]"):
        Engine.restore(settings(conformal={"epsilon": 0.2}), snapshot)


def test_other_settings_can():
    engine, record = Pipeline().send({"y": 1}).engine, Record("1", {"y": 2})
    other = settings(name="other", conformal={"epsilon": 0.1}, monitor={"stride": 2}, limits={"classes": 5})
    assert lines(Engine.restore(other, engine.snapshot()), [record]) == lines(engine, [record])


def test_a_tuning_carries_all_that_may_change():
    old = settings({"time": "at"}, monitor={"stride": 3}, limits={"classes": 5})
    new = settings({"time": "at"}, labels={"mode": "joined", "wait": "1h"}, monitor={"tolerance": 0.01})
    for one, other in ((old, new), (new, old)):
        assert tuning_of(with_values(one, tuning_of(other))) == tuning_of(other) != tuning_of(one)


def test_a_list_of_one_field_is_the_same_key():
    one, listed = (Settings.from_dict({"fields": {"target": "y", "key": key}}) for key in ("shop", ["shop"]))
    assert Engine.restore(listed, Engine(one).snapshot()).snapshot() == Engine(one).snapshot()
