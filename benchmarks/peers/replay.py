"""Replay a CSV log with `csv`, river and `json`: `python -m benchmarks.peers.replay LOG FOLDER [OPTION...]`.

The label is the column `y`. Without a column `prediction`, a linear model learns from the other columns.
With a column `key`, each of its values has its own model and regions. `id` and `time` are passed on, and
`shop` is text.
"""

import argparse
import csv
import json
from collections import defaultdict, deque
from datetime import datetime
from pathlib import Path

from benchmarks.peers.intervals import Intervals, Sets, linear, softmax


def main(log, out, delay, lags, task):
    out.mkdir(exist_ok=True)
    classifies = task == "classification"
    regions, models = (
        defaultdict(Sets if classifies else Intervals),
        defaultdict(softmax if classifies else linear),
    )
    latest, waiting = defaultdict(lambda: deque(maxlen=max(lags))), deque()
    encode = json.JSONEncoder(separators=(",", ":")).encode  # `dumps` would build one for each call
    with (
        log.open(newline="") as source,
        (out / "predictions.jsonl").open("w") as predictions,
        (out / "outcomes.jsonl").open("w") as outcomes,
        (out / "alerts.jsonl").open("w") as alerts,
    ):

        def settle(key, prediction, x, y):
            if x is not None:
                models[key].learn_one(x, y)
            if lags:
                latest[key].append(y)
            outcome, alert = regions[key].settle(prediction, y)
            outcomes.write(encode(outcome) + "\n")
            if alert:
                alerts.write(encode(alert) + "\n")

        rows = csv.DictReader(source)
        supplied, timed = "prediction" in rows.fieldnames, "time" in rows.fieldnames
        for number, row in enumerate(rows):
            y, key, x = row.pop("y") if classifies else float(row.pop("y")), row.pop("key", None), None
            name = row.pop("id", None) or str(number)
            time = datetime.fromisoformat(row.pop("time")).isoformat() if timed else None
            if supplied:
                answer = float(row["prediction"])
            else:
                x = {f"shop={row.pop('shop')}": 1.0} if "shop" in row else {}
                x.update({name: float(value) for name, value in row.items()})
                if lags:
                    x.update({f"lag_{lag}": latest[key][-lag] for lag in lags if lag <= len(latest[key])})
                answer = models[key].predict_proba_one(x) if classifies else models[key].predict_one(x)
            prediction = regions[key].issue(name, key, time, answer)
            predictions.write(encode(prediction) + "\n")
            waiting.append((key, prediction, x, y))
            if len(waiting) > delay:
                settle(*waiting.popleft())
        for held in waiting:
            settle(*held)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--delay", type=int, default=0)
    parser.add_argument("--lags", type=lambda text: [int(lag) for lag in text.split(",")], default=[])
    parser.add_argument("--task", default="regression")
    main(**vars(parser.parse_args()))
