"""Default regions beside release 1.0.0's: around the same predictions, and with each release's own default model."""

import argparse
import csv
import json
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.regions import EPSILON, judge, predict, verdict
from benchmarks.same_output import ROOT, replay_all, replay_at
from benchmarks.streams import HELD_OUT, STREAMS, require_files

RELEASE = "8279b1c"
DELAYS, EVERY = (0, 100), (*STREAMS, *HELD_OUT)
MOST_RATIO, MOST_MEAN, COVERAGE_WITHIN = 1.03, 0.80, 0.005
WAYS = {
    "Same predictions": "--prediction guess --ignore {inputs}{time}",
    "Default model": "--ignore guess{time}",
    "Default model, no times": "--ignore guess,at",
}


def write_log(folder, stream, delay):
    """Returns the words of each way to replay it. Times only rise, so that neither release sorts."""
    points, labels = predict(stream, delay)
    times = np.maximum.accumulate(stream.times() or np.zeros(len(labels))).tolist()
    path = f"{stream.name} {delay}.csv"
    with (folder / path).open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(
            ["y", "guess", "at", *(f"x{at}" for at in range(len(stream.features) + len(stream.lags)))]
        )
        width = len(stream.features) + len(stream.lags)
        for (x, y), point, time in zip(stream.examples(), points.tolist(), times, strict=True):
            rows.writerow([y, point, time, *x.values(), *[""] * (width - len(x))])
    names = {
        "inputs": ",".join(f"x{at}" for at in range(width)),
        "time": " --time at" if times[-1] else ",at",
    }
    late = ["--delay", str(delay)] * bool(delay)
    return [[path, "--target", "y", *late, *words.format(**names).split()] for words in WAYS.values()]


def judged(results):
    with (
        (results / "predictions.jsonl").open() as predictions,
        (results / "outcomes.jsonl").open() as outcomes,
    ):
        bounds = np.array([json.loads(line)["regions"][0]["intervals"][0] for line in predictions], float)
        labels = {event["seq"]: event["y"] for event in map(json.loads, outcomes)}
    return judge(bounds, np.array([labels[seq] for seq in range(len(bounds))]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep the release's results for next time"
    )
    require_files()
    with tempfile.TemporaryDirectory() as scratch:
        folder, now = parser.parse_args().keep or Path(scratch), Path(scratch, "now")
        folder.mkdir(exist_ok=True)
        every = [
            words for delay, stream in product(DELAYS, EVERY) for words in write_log(folder, stream, delay)
        ]
        replay_at(RELEASE, folder, folder / RELEASE, every)
        replay_all(ROOT, folder, now, every)
        found = [
            [judged(out / str(number)) for number in range(len(every))] for out in (folder / RELEASE, now)
        ]
    before, after = np.array(found).reshape(2, len(DELAYS), len(EVERY), len(WAYS), 3)
    lines = [f"| Stream | Late by | {' | '.join(WAYS)} |", "|---|---" + "|---" * len(WAYS) + "|"]
    for delay, ratios, coverages in zip(DELAYS, after[..., 2] / before[..., 2], after[..., 0], strict=True):
        for stream, own, covered in zip(EVERY, ratios, coverages, strict=True):
            misses = (own > MOST_RATIO) | (abs(covered - 1 + EPSILON) > COVERAGE_WITHIN)
            cells = [
                f"{r:.3f} ({c:.3f}){' MISSED' * int(m)}" for r, c, m in zip(own, covered, misses, strict=True)
            ]
            lines.append(f"| {stream.name} | {delay} | {' | '.join(cells)} |")
        same, whole, untimed = map(geometric_mean, ratios[: len(STREAMS)].T)
        means = f"**{same:.3f}** | {verdict(whole, f'at most {MOST_MEAN}', whole <= MOST_MEAN)} | **{untimed:.3f}**"
        lines.append(f"| **geometric mean, first six** | {delay} | {means} |")
    print(table := "\n".join(lines))
    return int("MISSED" in table)


if __name__ == "__main__":
    sys.exit(main())
