"""Small logs, written into the working folder."""

import csv
import json
from pathlib import Path

SERVED = ("--target", "y", "--prediction", "p")
CLASSES = (*SERVED, "--task", "classification")
JOINED = ("--set", "labels.mode=joined")
STRICT = ("--fail-on", "critical")
START = 1_700_000_000


def table(header, rows, name="log.csv", **dialect):
    with open(name, "w", newline="") as file:
        csv.writer(file, **dialect).writerows([header.split(","), *rows])
    return name


def lines(records, name="log.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def same(one, other):
    assert (one.status, other.status, one.summary["rejected"]) == (0, 0, 0), one.err
    assert one.summary["labelled"] > 0
    for channel in ("predictions", "outcomes"):
        assert one.events(channel) == other.events(channel)
