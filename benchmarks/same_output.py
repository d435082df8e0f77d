"""Whether a change leaves every output as it was: `python -m benchmarks.same_output COMMIT`.

It replays a wide, seeded set of logs and settings under that commit and under the working tree, and compares the
bytes. Both run here, since the last digits of a float may differ between processors.
"""

import argparse
import contextlib
import csv
import json
import os
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from random import Random

ROOT = Path(__file__).resolve().parents[1]
ROWS, KEYS = 2400, 6
MODELS = "tests.engine.user_models"
CLASSES = "--task classification"
NUMBER_PREDICTORS = [
    "--prediction guess",
    "--prediction guess --calibration window --set conformal.mondrian=shop",
    "--features a,b",
    "--features a,b,shop --lags 1,3 --epsilon 0.2,0.05",
    "--features a,shop --model tree --set monitor.stride=2",
    f"--features a,b --model {MODELS}:regressor",
    "--features a,shop --model ridge --set model.window=60",
    "--features a --model gaussian --set model.window=60",
    "--features a --model knn --set model.window=60",
]
CLASS_PREDICTORS = [
    "--target side --prediction chance --set costs.false_positive=1 --set costs.false_negative=4",
    "--target grade --prediction p_low,p_mid,p_top --set conformal.mondrian=label --epsilon 0.2,0.05",
    "--target grade --features a,b,shop --lags 1",
    "--target grade --features a,shop --model tree --set conformal.score=adaptive_set",
    f"--target side --features a,b --model {MODELS}:binary --set conformal.score=log",
    "--target grade --features a --model knn --set model.window=60",
]
JOINED = "--set labels.mode=joined --id id --time at"
ARRIVALS = [
    "tidy.csv --ignore id,key,at,y,side,grade --set fields.id=[]",
    "untidy.csv --key key --time at --set fields.model_version=build",
    "tidy.csv --key key --time at --delay 40",
    "untidy.csv --time at --label-time known",
    f"apart.jsonl --key key {JOINED} --set labels.wait=50m --set labels.max_pending=30",
    f"apart.jsonl {JOINED} --set labels.wait=90m --set labels.in_order=true --set labels.default=DEFAULT",
    f"apart.jsonl --key key {JOINED} --set labels.settle_all=true --set limits.key_idle=3h",
]
EAGER = "--set monitor.events_between_false_alarms=200 --set limits.recent_ids=100"
RUN = """
import contextlib, io, json, sys
from streamcp.cli import main
for number, words in enumerate(json.load(sys.stdin)):
    with contextlib.redirect_stdout(io.StringIO()):
        status = main(["replay", *words, "--out", f"{sys.argv[1]}/{number}"])
    if status:
        sys.exit(f"status {status}: {words}")
"""


def events(rng, untidy):
    for number in range(ROWS):
        a, b, at = rng.gauss(number > 1500, 1), rng.gauss(0, 1), 1_700_000_000 + 60 * number
        y = 2 * a - b + rng.gauss(0, 1 if number < 1200 else 5)
        chance = 0.8 if a > 0.5 else 0.2
        example = {"id": f"e{number}", "key": f"k{min(rng.randrange(KEYS), rng.randrange(KEYS))}", "at": at}
        example |= {"a": a, "b": b, "shop": rng.choice(["mall", "web", "NA"]), "build": number // 1700}
        example |= {"guess": 2 * a, "chance": chance, "p_low": 0.9 - chance, "p_mid": 0.1, "p_top": chance}
        label = {"y": y, "side": int(y > 1), "grade": "low" if y < -1 else "top" if y > 1 else "mid"}
        if untidy and rng.random() < 0.08:
            example |= rng.choice([{"b": "oops"}, {"a": ""}, {"key": ""}, {"at": "soon"}, {"guess": ""}])
        if untidy and rng.random() < (0.6 if 1800 < number < 1900 else 0.03):
            label = dict.fromkeys(label, "") | {"y": rng.choice(["", "oops"])}
        known = at + 60 * rng.choice([-3, 1, 1, rng.randrange(80)])
        yield from [(example, label, known)] * (1 + (untidy and rng.random() < 0.02))


def write_logs(folder):
    for name, untidy in (("tidy.csv", False), ("untidy.csv", True)):
        rows = [example | label | {"known": known} for example, label, known in events(Random(name), untidy)]
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    timed = []
    for number, (example, label, known) in enumerate(events(Random("apart"), untidy=True)):
        own = {"id": example["id"], "at": known} | ({"key": example["key"]} if number % 2 else {})
        timed += [(1_700_000_000 + 60 * int(example["id"][1:]), example), (known, own | label)]
    lines = (json.dumps(record) + "\n" for _, record in sorted(timed, key=lambda pair: pair[0]))
    (folder / "apart.jsonl").write_text("".join(lines))


def commands():
    predictors = [f"--target y {words}" for words in NUMBER_PREDICTORS]
    predictors += [f"{CLASSES} {words}" for words in CLASS_PREDICTORS]
    for predictor, arrival in product(predictors, ARRIVALS):
        yield f"{arrival} {predictor} {EAGER}".replace(
            "DEFAULT", "low" if "grade" in predictor else "0"
        ).split()


def replay_all(code, folder, out, every):
    """With the source in the folder `code`. Each command's results go in a folder of `out`, under its number."""
    env = os.environ | {"PYTHONPATH": str(code)}
    subprocess.run(
        [sys.executable, "-c", RUN, out], input=json.dumps(every), text=True, cwd=folder, env=env, check=True
    )


@contextlib.contextmanager
def checked_out(commit, folder):
    with tempfile.TemporaryDirectory(dir=folder) as code:
        subprocess.run(["git", "clone", "-q", ROOT, code], check=True)
        subprocess.run(["git", "checkout", "-q", commit], cwd=code, check=True)
        yield code


def replay_at(commit, folder, out, every):
    """With that commit's source, unless `out` is there from an earlier run."""
    if not out.exists():
        with checked_out(commit, folder) as code:
            replay_all(code, folder, Path(code, "results"), every)
            Path(code, "results").rename(out)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument(
        "--keep", type=Path, help="a folder in which to keep that commit's results for next time"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        commit = subprocess.check_output(["git", "rev-parse", options.commit], cwd=ROOT, text=True).strip()
        before, after = folder / commit, Path(scratch, "now")
        folder.mkdir(exist_ok=True)
        write_logs(folder)
        every, differing = list(commands()), 0
        replay_at(commit, folder, before, every)
        replay_all(ROOT, folder, after, every)
        for path in sorted(before.glob("*/*.json*")):
            if path.read_bytes() != (after / path.relative_to(before)).read_bytes():
                differing += 1
                print(f"{path.name} differs: replay {' '.join(every[int(path.parent.name)])}")
    print(f"{len(every)} replays, {differing} files differ")
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
