import json
from random import Random

import pytest

from streamcp.cli import main
from streamcp.engine import bulk
from streamcp.engine.state.snapshot import Snapshot, unseal

ODD_ROWS = [
    {"b": "NA"},
    {"y": None},
    {"b": "oops"},
    {"a": -999},
    {"note": {"deep": 1}},
    {"id": 3},
    {"new": 1},
    {"y": 1e99},
]


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--prediction", "guess", "--time", "at", "--epsilon", "0.1", "--epsilon", "0.02"],
        ["--calibration", "window", "--features", "b,a", "--set", "monitor.inputs=[]"],
        ["--prediction", "guess", "--ignore", "a,b,at,new"],
    ],
)
@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.slow
def test_batch_loops_change_no_byte(tmp_path, monkeypatch, options, with_ids, keyed):
    rng, rows = Random(0), []
    for n in range(6000):
        a, late = rng.gauss(n // 2000, 1), n > 3000
        row = {"a": a, "b": rng.random(), "guess": a, "at": n - 5 * (n % 999 == 0), "note": "x"}
        row |= {"y": a + rng.gauss(0, 4 if late else 1)} | ({"id": n} if with_ids else {})
        row |= {"shop": rng.choice([0.0, -0.0, 1, True, None] if n < 4000 else ["1.0", "c"])} if keyed else {}
        rows.append(row | (ODD_ROWS[n // 700 % len(ODD_ROWS)] if n % 700 == 350 else {}))
    for n, spelling in enumerate(["-0", "-0.0", ".5", " 1", "1e-3", 2**70, True], 1):
        rows[4000 + 200 * n + 20] |= {"guess": spelling, "y": spelling}
    rows[1500]["renamed"], rows[2600]["renamed"] = rows[1500].pop("b"), rows[2600].pop("note")
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(map(json.dumps, rows)))
    taken, take = [], bulk.take

    def replay(name):
        out = tmp_path / name
        shared = ["--target", "y", "--ignore", "note", "--set", "fields.missing=[-999]"]
        shared += ["--key", "shop"] * keyed
        eager = [
            "--set",
            "monitor.events_between_false_alarms=300",
            "--save-state",
            str(tmp_path / f"{name}.state"),
        ]
        assert main(["replay", str(log), *shared, *eager, *options, "--out", str(out)]) == 0
        state = Snapshot.from_bytes((tmp_path / f"{name}.state").read_bytes())
        parts = {(key, name): unseal(name, part) for key, parts in state.keys for name, part in parts.items()}
        files = {path.name: path.read_bytes() for path in out.iterdir() if path.suffix != ".html"}
        return files, [state.activity, state.rows, parts]

    monkeypatch.setattr(bulk, "take", lambda *given: taken.append(take(*given)) or taken[-1])
    quick, quick_state = replay("quick")
    assert sum(len(run.ids) for run in taken if run) > (3000 if keyed else 4000) and any(
        run and run.alerts for run in taken
    )
    monkeypatch.setattr(bulk, "take", lambda *_: None)
    single, single_state = replay("single")
    assert quick_state == single_state
    for name, content in single.items():
        assert quick[name].splitlines() == content.splitlines(), name
