"""Seeded, untidy streams for each way to set up the engine. Run as a module, it prints their digests."""

import hashlib
import json
from functools import cache
from random import Random

from streamcp.engine import Engine, Record
from tests.engine.driving import MODELS, lines, settings

EXAMPLES = 900
KEYS = ("north", "south", "east")
_CLASSES = {"task": "classification"}
# What the label is, then the settings that differ from the defaults.
_SETUPS = {
    "auto": ("number", {"fields": {"lags": [1, 3, "20s"]}, "conformal": {"epsilon": [0.2, 0.1]}}),
    "tree": ("number", {"model": {"kind": "tree"}, "conformal": {"calibration": "window", "window": 50}}),
    "user": ("number", {"model": {"kind": f"{MODELS}:regressor"}, "monitor": {"stride": 2}}),
    "ridge": ("number", {"model": {"kind": "ridge", "window": 60}, "conformal": {"epsilon": [0.2, 0.1]}}),
    "gaussian": ("number", {"model": {"kind": "gaussian", "window": 60}}),
    "knn": ("number", {"model": {"kind": "knn", "window": 60}, "conformal": {"mondrian": "shop"}}),
    "knn_classes": (
        "class",
        {"model": _CLASSES | {"kind": "knn", "k": 2, "window": 60}, "conformal": {"mondrian": "label"}},
    ),
    "supplied": (
        "number",
        {"fields": {"prediction": "guess", "challengers": ["a"]}, "conformal": {"mondrian": "shop"}},
    ),
    "auto_classes": (
        "class",
        {"model": _CLASSES, "fields": {"lags": [2]}, "conformal": {"mondrian": "label"}},
    ),
    "tree_classes": (
        "class",
        {"model": _CLASSES | {"kind": "tree"}, "conformal": {"score": "adaptive_set", "mondrian": "shop"}},
    ),
    "user_classes": ("class", {"model": _CLASSES | {"kind": f"{MODELS}:multiclass"}}),
    "user_binary": ("side", {"model": _CLASSES | {"kind": f"{MODELS}:binary", "positive": "fraud"}}),
    "supplied_probability": (
        "side",
        {
            "model": _CLASSES | {"positive": "fraud"},
            "fields": {"prediction": "chance"},
            "conformal": {"mondrian": "label"},
        },
    ),
    "supplied_classes": (
        "class",
        {"model": _CLASSES, "fields": {"prediction": "chances"}, "conformal": {"calibration": "window"}},
    ),
    "fitted": (
        "number",
        {
            "fields": {"lower": "guess", "upper": "a"},
            "labels": {"chance": "picked"},
            "conformal": {
                "epsilon": [0.2, 0.1],
                "bounds": [-9, None],
                "groups": ["shop"],
                "quantiles": [0.5],
                "thresholds": [1],
            },
        },
    ),
    "fitted_classes": (
        "class",
        {
            "model": _CLASSES,
            "labels": {"chance": "picked"},
            "conformal": {
                "groups": ["shop"],
                "probabilities": True,
                "automate": 0.3,
                "class_epsilon": {"low": 0.2},
            },
        },
    ),
}
SCENARIOS = [f"{name}-{mode}" for name in _SETUPS for mode in ("inline", "joined")]


def settings_of(scenario):
    name, mode = scenario.split("-")
    sections = dict(_SETUPS[name][1])
    fields = {"key": "region", "time": "at", "features": ["a", "b", "shop"], **sections.pop("fields", {})}
    # Small bounds and an eager monitor, so that every buffer turns over and incidents open.
    monitor = {"events_between_false_alarms": 20, **sections.pop("monitor", {})}
    labels = {"mode": mode, "wait": 150, "max_pending": 25, **sections.pop("labels", {})}
    return settings(fields, labels=labels, monitor=monitor, limits={"recent_ids": 60}, **sections)


def _example(rng, number, kind):
    a, b = rng.gauss(0, 1), rng.gauss(0, 1)
    signal = 2 * a - b + rng.gauss(0, 1 if number < EXAMPLES / 2 else 5)
    y = {
        "number": signal,
        "side": "fraud" if signal > 1 else "fine",
        "class": "low" if signal < -1 else "high" if signal > 1 else "middle",
    }[kind]
    chance = 0.9 if a > 0.5 else 0.2
    example = {
        "id": number,
        "region": rng.choices(KEYS, (8, 2, 1))[0],
        "at": 1e9 if rng.random() < 0.005 else number,
        "a": a,
        "b": rng.choices((1000 * b, None, "oops"), (90, 8, 2 * (number > 100)))[0],
        "shop": rng.choices(("corner", "mall", "web", None), (8, 4, 2, 1))[0],
        "guess": 2 * a,
        "chance": chance,
        "chances": {"high": chance, "low": 0.95 - chance, "middle": 0.05},
    }
    return example, y


@cache
def keyed_records(scenario):
    """Pairs of key and record, with repeats, bad values and labels that are late, early or lost."""
    name, mode = scenario.split("-")
    rng, timed = Random(scenario), []
    for number in range(EXAMPLES):
        example, y = _example(rng, number, _SETUPS[name][0])
        label = {} if rng.random() < 0.05 else {"y": y if number % 97 != 50 else [1, 2]}
        if label and "labels" in _SETUPS[name][1]:
            label["picked"] = 0.5 if number % 3 else 1
        rows = [(number, example | label if mode == "inline" else example)]
        if label and mode == "joined":
            at = number + rng.choices((-5, 1, rng.randrange(60), 300), (1, 4, 10, 1))[0]
            rows.append((at, {"id": number, "region": example["region"], "at": at} | label))
        timed += rows + [(at + 7, row) for at, row in rows if rng.random() < 0.03]
    timed.sort(key=lambda pair: pair[0])
    return [
        (row["region"], Record(str(at), raw=json.dumps(row).encode())) for at, (_, row) in enumerate(timed)
    ]


def records_of(scenario):
    return [record for _, record in keyed_records(scenario)]


@cache
def expected(scenario):
    """Each record's events, in one run without a break."""
    engine = Engine(settings_of(scenario))
    return [lines(engine, [record]) for record in records_of(scenario)]


def of_keys(events):
    """Without the alerts about all keys together, which are made from the keys' counts."""
    return [event for event in events if b'"scope":"fleet"' not in event]


def digests():
    """Of the joined ones, which reach all that the others do."""
    runs = (Engine(settings_of(name)).handle_many(records_of(name)) for name in SCENARIOS[1::2])
    return [
        hashlib.sha256(b"\n".join(output.to_json() for output in run.outputs())).hexdigest() for run in runs
    ]


if __name__ == "__main__":
    print(*digests())
