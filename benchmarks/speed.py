"""Events per CPU second beside the peers, with our default settings: `python -m benchmarks.speed [PART...]`.

Each ratio is the median over repeats that alternate between us and the peer, so both meet the same machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.peers.intervals import EPSILON, WINDOW, linear
from streamcp import ConformalRegressor, RegressionCalibrator, ValidityMonitor

FEATURES = [f"x{number}" for number in range(8)]
STREAMCP = [sys.executable, "-m", "streamcp"]
# Idle BLAS threads spin, which would count as CPU time.
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
# A child's peak memory starts from its parent's, so a small process stands between us and the command.
MEASURE = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status != 0)
"""


def stream(events, seed=0):
    """Features, a good model's predictions, and labels."""
    draw = np.random.default_rng(seed)
    objects = draw.normal(size=(events, len(FEATURES)))
    points = objects @ np.linspace(-1, 1, len(FEATURES))
    return objects.round(4), points.round(4), (points + draw.normal(size=events)).round(4)


def write_log(path, events, supplied, keys=0, named=False, text=False, classes=False):
    """`named` rows have a text id and a time, `text` adds a feature of 20 values, and `classes` are three."""
    names = [*["key"] * bool(keys), *["id", "time"] * named, *["shop"] * text]
    names += [*(["prediction"] if supplied else FEATURES), "y"]
    with path.open("w") as log:
        log.write(",".join(names) + "\n")
        for start in range(0, events, 10_000):
            objects, points, labels = stream(min(10_000, events - start), seed=start)
            numbers = np.arange(start, start + len(labels))
            columns = [[f"k{number}" for number in numbers % keys]] if keys else []
            if named:
                columns.append([f"order-{number:08x}" for number in numbers])
                columns.append([f"{time}Z" for time in np.datetime64("2026-01-01T00:00:00") + numbers])
            if text:
                columns.append([f"shop-{number}" for number in numbers * 7 % 20])
            for column in [points] if supplied else objects.T:
                columns.append([f"{value:.4f}" for value in column.tolist()])
            grades = np.array(["low", "middle", "high"])[np.digitize(labels, [-1, 1])]
            columns.append(grades.tolist() if classes else [f"{value:.4f}" for value in labels.tolist()])
            log.writelines(",".join(cells) + "\n" for cells in zip(*columns, strict=True))
    return path


def replay_command(log, out, supplied):
    source = ["--prediction", "prediction"] if supplied else []
    return [*STREAMCP, "replay", log, "--target", "y", *source, "--out", out, "--overwrite"]


def usage(command):
    """Run a command to its end, and return the CPU seconds and peak bytes of it and its children."""
    measured = [sys.executable, "-S", "-c", MEASURE, *command]
    done = subprocess.run(measured, capture_output=True, text=True, env=os.environ | ONE_THREAD)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split()[-2:])
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def timed(work):
    def seconds():
        start = time.process_time()
        work()
        return time.process_time() - start

    return seconds


def library(events, _):
    from river.conf import RegressionJackknife

    objects, _, labels = stream(events)
    rows = [dict(zip(FEATURES, x, strict=True)) for x in objects.tolist()]
    examples = list(zip(rows, labels.tolist(), strict=True))

    def ours():
        model = ConformalRegressor(linear())
        for x, y in examples:
            model.observe(model.predict_region(x), y)

    def theirs():
        model = RegressionJackknife(linear(), confidence_level=1 - EPSILON, window_size=WINDOW)
        for x, y in examples:
            model.predict_one(x, with_interval=True)
            model.learn_one(x, y)

    return timed(ours), timed(theirs)


def arrays(events, _):
    """crepes keeps every score in a sorted list, so a longer stream would flatter us."""
    import crepes

    _, points, labels = stream(events)

    def ours():
        ValidityMonitor().run(RegressionCalibrator().run(points, labels))

    def theirs():
        crepes.ConformalRegressor().predict_int_online(points, labels, confidence=1 - EPSILON)

    return timed(ours), timed(theirs)


def monitor(events, _):
    """Ours is the public call, which updates every monitor; theirs is one martingale."""
    from online_cp.martingale import ShiryaevRobertsWrapper, SimpleJumper

    _, points, labels = stream(events)
    calibrator = RegressionCalibrator()
    pairs = zip(points.tolist(), labels.tolist(), strict=True)
    outcomes = [calibrator.observe(calibrator.predict_region(point), y) for point, y in pairs]
    p_values = np.random.default_rng(0).random(events).tolist()

    def ours():
        monitors = ValidityMonitor()
        for outcome in outcomes:
            monitors.update(outcome)

    def theirs():
        martingale = ShiryaevRobertsWrapper(SimpleJumper(store_p_values=False))
        for p_value in p_values:
            martingale.update(p_value)
            martingale.alarm(1_000_000)

    return timed(ours), timed(theirs)


def replay(events, folder, supplied, keys=0, options=(), own=(), **shape):
    """Both sides get the `options`, and ours gets `own` too."""
    log = write_log(folder / f"{events}.csv", events, supplied, keys, **shape)
    more = ["--key", "key"] * bool(keys) + ["--time", "time"] * ("named" in shape)
    script = [sys.executable, "-m", "benchmarks.peers.replay", log]

    def seconds(command):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            results = Path(scratch) / "out"
            used, _ = usage(command(results))
            for name in ("predictions", "outcomes"):
                with (results / f"{name}.jsonl").open("rb") as lines:
                    if sum(1 for _ in lines) != events:
                        raise RuntimeError(f"{command(results)} did not write {events} {name}")
        return used

    return (
        partial(seconds, lambda results: [*replay_command(log, results, supplied), *more, *options, *own]),
        partial(seconds, lambda results: [*script, results, *options]),
    )


def own_model(events, folder):
    """The ratio is the share of a replay's time that goes to the model. The rest is ours."""
    log = write_log(folder / f"{events}.csv", events, supplied=False)
    command = [*replay_command(log, folder / "out", supplied=False), "--model", f"{linear.__module__}:linear"]
    objects, _, labels = stream(events)
    rows = [dict(zip(FEATURES, x, strict=True)) for x in objects.tolist()]

    def alone():
        model = linear()
        for x, y in zip(rows, labels.tolist(), strict=True):
            model.predict_one(x)
            model.learn_one(x, y)

    return lambda: usage(command)[0], timed(alone)


# The contest, its full size, the target, the work and the peer.
PARTS = {
    "library": (library, 50_000, 1.25, "Library, one event at a time", "river's `RegressionJackknife`"),
    "arrays": (arrays, 20_000, 5, "Calibrator and monitors over arrays", "crepes' `predict_int_online`"),
    "monitor": (monitor, 20_000, 30, "One monitor update", "online-cp's Simple Jumper with Shiryaev–Roberts"),
    "supplied": (
        partial(replay, supplied=True),
        2_000_000,
        5,
        "`replay` of supplied predictions",
        "a script: `csv`, river's quantiles, ADWIN, `json`",
    ),
    "model": (
        partial(replay, supplied=False),
        300_000,
        4,
        "`replay` with the default model",
        "that script with river's linear model",
    ),
    "linear": (
        partial(replay, supplied=False, own=["--model", "linear"]),
        300_000,
        4,
        "`replay` with the linear model",
        "that script with river's linear model",
    ),
    "fitted": (
        partial(
            replay, supplied=True, own=["--set=conformal.bounds=[-99, 99]", "--set=conformal.quantiles=[0.5]"]
        ),
        200_000,
        None,
        "`replay` of supplied predictions, with bounds and a quantile",
        "the first script",
    ),
    "keys": (
        partial(replay, supplied=True, keys=100),
        1_000_000,
        None,
        "`replay` of supplied predictions, 100 keys",
        "the first script, by key",
    ),
    "late": (
        partial(replay, supplied=True, keys=500, named=True, options=["--delay", "100"]),
        1_000_000,
        3,
        "The same with 500 keys, text ids, times, and labels 100 late",
        "the first script, holding its predictions",
    ),
    "text": (
        partial(replay, supplied=False, text=True, options=["--lags", "1,24"]),
        200_000,
        4,
        "`replay` with the default model, a text feature and two lags",
        "the second script, with those",
    ),
    "classes": (
        partial(replay, supplied=False, classes=True, options=["--task", "classification"]),
        200_000,
        4,
        "`replay` with the default model, for three classes",
        "the second script, with river's softmax",
    ),
    "own": (own_model, 200_000, None, "`replay` with river's linear model as your own", "that model alone"),
}


def header(*names):
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def verdict(met):
    return "met" if met else "MISSED"


def spread(ratios):
    return f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def parse(parser, parts):
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; default: all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    options.parts = options.parts or list(parts)
    return options


def main() -> int:
    from threadpoolctl import threadpool_limits

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, help="default: each part's full size")
    parser.add_argument("--repeats", type=int, help="default: 15 for the short parts, 5 for the rest")
    options, passed = parse(parser, PARTS), True
    header("Work", "Events", "Ours/s", "Beside", "Theirs/s", "Ratio (range)", "Target", "Result")
    for part in options.parts:
        contest, events, target, work, peer = PARTS[part]
        events, repeats = options.events or events, options.repeats or (15 if events < 100_000 else 5)
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
            for side in contest(min(events, 3000), Path(folder)):
                side()  # kernels compile once per install, which is no part of a run
            sides = contest(events, Path(folder))
            ours, theirs = np.array([[events / side() for side in sides] for _ in range(repeats)]).T
        met = median(ours / theirs) >= (target or 0)
        rates = f"{median(ours):,.0f}", peer, f"{median(theirs):,.0f}"
        row(
            work,
            f"{events:,}",
            *rates,
            spread(ours / theirs),
            *((f"{target}×", verdict(met)) if target else ("none", "")),
        )
        passed &= met
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
