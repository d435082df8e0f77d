"""Replay a CSV log with `csv`, river and `json`: `python -m benchmarks.peers.replay LOG FOLDER`.

The label is the column `y`. Without a column `prediction`, a linear model learns from the other columns.
With a column `key`, each of its values has its own model and intervals.
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.peers.intervals import Intervals, linear


def main(log, out):
    out.mkdir(exist_ok=True)
    intervals, models = defaultdict(Intervals), defaultdict(linear)
    encode = json.JSONEncoder(separators=(",", ":")).encode  # `dumps` would build one for each call
    with (
        log.open(newline="") as source,
        (out / "predictions.jsonl").open("w") as predictions,
        (out / "outcomes.jsonl").open("w") as outcomes,
        (out / "alerts.jsonl").open("w") as alerts,
    ):
        rows = csv.DictReader(source)
        supplied = "prediction" in rows.fieldnames
        for number, row in enumerate(rows):
            y, key = float(row.pop("y")), row.pop("key", None)
            if supplied:
                point = float(row["prediction"])
            else:
                model, x = models[key], {name: float(value) for name, value in row.items()}
                point = model.predict_one(x)
                model.learn_one(x, y)
            prediction, outcome, alert = intervals[key].step(str(number), key, point, y)
            predictions.write(encode(prediction) + "\n")
            outcomes.write(encode(outcome) + "\n")
            if alert:
                alerts.write(encode(alert) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
