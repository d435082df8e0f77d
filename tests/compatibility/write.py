"""Write this version's state fixtures and public surface: `python -m tests.compatibility.write`.

It replaces the folder of the current version. Never run it again for a version that has been released.
"""

import gzip
import json
import math
import shutil
import time
from contextlib import closing
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest import mock

import msgspec

from streamcp import __version__
from streamcp.engine import Engine, Settings
from streamcp.engine.controls import BY_ID, KEYS
from streamcp.engine.labels.pending_store import BLOCK, COMPRESS_FROM
from streamcp.engine.router import Router
from streamcp.engine.state.snapshot import RIVER
from streamcp.kafka import wire
from streamcp.kafka.client.transport import Partition
from streamcp.kafka.state import stored
from streamcp.kafka.state.stored import Change, Cursor, LaneCursor
from streamcp.settings.changes import shape_of, tuning_of
from tests.compatibility import driving
from tests.compatibility.surface import surface
from tests.engine import scenarios
from tests.support.broker import any_broker
from tests.support.pipeline import Pipeline, Worker
from tests.support.traffic import Committed

# To keep the files small, a scenario gives the first records of one key. This one gives all of all its keys.
WHOLE, FIRST_RECORDS = "auto-joined", 90
KEYED = {"target": "y", "key": "region", "time": "at", "features": ["a"]}
EXACT = [
    {"class": "RidgeRegressor"},
    {"class": "MeanRegressor"},
    {"class": "GaussianRegressor"},
    {"class": "NearestNeighbourRegressor"},
    {"class": "NearestNeighbourClassifier", "k": 2},
    {"class": "LabelAverageClassifier"},
    {"class": "SeparatingBandClassifier", "low": "low", "high": "high"},
    {"class": "GeneralPredictor", "candidates": ["low", "high"]},
]


def save(path, state, settings, **recorded):
    path.write_bytes(state)
    path.with_suffix(".json").write_text(json.dumps(settings, indent=1) + "\n")
    path.with_suffix(".recorded.gz").write_bytes(gzip.compress(json.dumps(recorded).encode(), mtime=0))


def as_given(settings):
    """Only what differs from the defaults, as in a user's file."""

    def differing(values, defaults):
        return {
            name: differing(value, defaults.get(name, {})) if isinstance(value, dict) else value
            for name, value in values.items()
            if value != defaults.get(name)
        }

    return differing(msgspec.to_builtins(settings), msgspec.to_builtins(Settings()))


def sequel(streams, rows):
    """A new example for each key, a repeat, and then a label for all that is pending."""
    examples = [row for row in rows if "a" in row]
    now, label = max(row["at"] for row in rows if row["at"] < 1e9), next(row for row in rows if "y" in row)
    example = {name: value for name, value in examples[-1].items() if name != "y"} | {"b": 1.0, "at": now}
    new = [example | {"id": f"new {key}", "region": key} for key in streams.members if key]
    labels = [
        {"id": id, "at": now, "y": label["y"]} | ({"region": key} if "region" in label else {})
        for key, stream in streams.members.items()
        for id in (stream.join.pending.ids() if stream.join else ())
    ]
    return [*new, examples[-1], *labels]


def write_engine(path, settings, rows):
    engine = Engine(settings)
    driving.go_on(engine, rows)
    state, keys = engine.snapshot(), driving.census(engine.keys)
    rows = sequel(engine.keys, rows)
    events = driving.go_on(engine, rows)
    after = {key: counts["pending"] for key, counts in driving.census(engine.keys).items()}
    save(
        path, state, as_given(settings), river=RIVER, keys=keys, rows=rows, events=events, pending_after=after
    )


def keyless_rows(count, examples_an_id=1, labelled=0.6):
    """Labels name no key and come in any order. The last is early."""
    rng, timed = Random(count), []
    for at in range(count):
        a, id = round(rng.gauss(0, 1), 2), at // examples_an_id
        timed.append((at, {"id": id, "region": scenarios.KEYS[at % 2], "at": at, "a": a}))
        if at % examples_an_id == 0 and rng.random() < labelled:
            late = at + rng.randrange(1, 9)
            timed.append((late, {"id": id, "at": late, "y": 2 * a + rng.gauss(0, 1)}))
    return [row for _, row in sorted(timed, key=lambda pair: pair[0])] + [{"id": -1, "at": count, "y": 0.0}]


def joined(labels=(), **sections):
    return Settings.from_dict({"fields": KEYED, "labels": {"mode": "joined", **dict(labels)}, **sections})


def write_exact(path, settings):
    rng, examples = Random(0), []
    for _ in range(50):
        a = rng.gauss(0, 1)
        y = a + rng.gauss(0, 1)
        examples.append(({"a": a}, y if "Regressor" in settings["class"] else "high" if y > 0 else "low"))
    predictor = driving.exact_predictor(settings)
    driving.exact_answers(predictor, examples[:40])
    state = predictor.snapshot()
    save(
        path,
        state,
        settings,
        examples=examples[40:],
        p_values=driving.exact_answers(predictor, examples[40:]),
    )


def log_batches(settings, rows):
    router = Router(settings)
    routed = [pair for address in router.addresses(driving.records(rows)) for pair in router.route(address)]
    entries = [(Partition(lane, 0), wire.Entry.of(record)) for lane, record in routed]
    return [(lane, value) for lane, _, _, value, _ in wire.batches(tuning_of(settings), entries)]


def write_kafka(path, settings):
    """The state topic after two rounds of snapshots, and batches of the log that are still to be processed."""
    worker = driving.Brokerless(
        settings, Cursor(shape_of(settings), {"examples": 1}, [], {BY_ID: LaneCursor(), KEYS: LaneCursor()})
    )
    history = [Change(0, 1, "import", checksum=7), Change(0, 1, "monitors", ["north"])]
    state, rows = [stored.history_write(*numbered) for numbered in enumerate(history)], keyless_rows(80)
    for start, end in ((0, 100), (100, len(rows))):
        worker.take(log_batches(settings, rows[start:end]))
        # Small chunks, so that a small part has several. A reader joins chunks of any size.
        with mock.patch.object(stored, "CHUNK", 512):
            worker.shard.take_snapshots(everything=True, deadline=math.inf, room=2**30)
        cursor = worker.shard.cursor({Partition("examples", 0): end})
        state += [(key, value) for _, _, key, value, _ in worker.shard.messages(cursor)]
        worker.shard.mark_committed(cursor)
    streams = worker.lanes[KEYS].stage
    keys, log = driving.census(streams), log_batches(settings, sequel(streams, rows))
    save(
        path,
        msgspec.msgpack.encode({"state": state, "log": log}),
        as_given(settings),
        river=RIVER,
        keys=keys,
        cursor=msgspec.to_builtins(cursor),
        history=msgspec.to_builtins(history),
        events=driving.facts(worker.take(log)),
    )


def write_killed(path, scratch):
    """The topics of a real worker that got SIGKILL. Its snapshots are from an earlier stop, so the log is needed."""
    rows = [row | {"region": "north"} for row in keyless_rows(90)]
    sections = {"fields": KEYED, "labels": {"mode": "joined", "have_key": True}}
    engine, log = Engine(settings := Settings.from_dict(sections)), scratch / "rows.jsonl"
    with (
        any_broker() as bootstrap,
        closing(Pipeline(scratch, bootstrap, **sections, kafka={"partitions": 1})) as pipeline,
    ):
        outcomes = 0
        for part, end in (rows[:80], Worker.stop), (rows[80:], Worker.kill):
            log.write_text("\n".join(map(json.dumps, part)))
            worker = pipeline.start()
            pipeline.command("feed", log, "--config", pipeline.config)
            outcomes += sum("y" in event for event in driving.go_on(engine, part))
            pipeline.wait_for("outcomes", outcomes)
            time.sleep(2)  # for the records after the last label
            end(worker)
        state, by_id, by_key = (Committed(pipeline, role).to_end() for role in ("state", "by-id", "log"))
    topics = {"state": [(message.key(), message.value()) for message in state], "log": []}
    cursor = driving.Brokerless.restored(settings, msgspec.msgpack.encode(topics))[1].cursor
    topics["processed"] = {
        lane: [
            (m.offset(), m.timestamp()[1], m.value())
            for m in messages
            if m.offset() >= cursor.lanes[lane].floor
        ]
        for lane, messages in ((BY_ID, by_id), (KEYS, by_key))
    }
    assert topics["processed"][KEYS], "the snapshots cover the whole log"
    keys, later = driving.census(engine.keys), sequel(engine.keys, rows)
    save(
        path,
        msgspec.msgpack.encode(topics | {"log": log_batches(settings, later)}),
        as_given(settings),
        river=RIVER,
        keys=keys,
        cursor=msgspec.to_builtins(cursor),
        history=[],
        events=driving.go_on(engine, later),  # of an engine that was never stopped
    )


def write(folder):
    for name in scenarios.SCENARIOS:
        rows = [json.loads(record.raw) for record in scenarios.records_of(name)]
        if name != WHOLE:
            rows = [row for row in rows if row["region"] == "north"][:FIRST_RECORDS]
        write_engine(folder / f"{name}.state", scenarios.settings_of(name), rows)
    write_engine(folder / "by_id.state", joined({"wait": 60}), keyless_rows(100))
    write_engine(
        folder / "settle_all.state", joined({"settle_all": True}), keyless_rows(100, examples_an_id=4)
    )
    write_engine(folder / "in_order.state", joined({"in_order": True, "wait": 30}), keyless_rows(100))
    long = [
        row
        | {"region": "north"}
        | ({"a": round(row["a"])} if "a" in row else {})  # few values, for a small file
        for row in keyless_rows(COMPRESS_FROM + 4 * BLOCK, labelled=0.01)
    ]
    write_engine(
        folder / "compressed_ledger.state",
        joined({"have_key": True}, model={"kind": "linear"}, fields=KEYED | {"time": None}),
        long,
    )
    for settings in EXACT:
        write_exact(folder / f"{settings['class']}.exact", settings | {"window": 30})
    for kind in ("linear", "tree"):
        write_kafka(folder / f"{kind}.kafka", joined({"wait": 60}, model={"kind": kind}))
    with TemporaryDirectory() as scratch:
        write_killed(folder / "killed.kafka", Path(scratch))
    (folder / "surface.txt").write_text("".join(f"{name}\n" for name in sorted(surface())))


if __name__ == "__main__":
    folder = driving.FIXTURES / __version__
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    write(folder)
    print(f"Wrote {sum(path.stat().st_size for path in folder.iterdir()):,} bytes to {folder}")
