"""Replays a short drifting stream with each kind of model, so that numba compiles and caches its kernels."""

import contextlib
import io
import json
import multiprocessing
import random
import tempfile
from pathlib import Path

from streamcp import ClassificationCalibrator, RegressionCalibrator, ValidityMonitor
from streamcp.cli import main

NUMBERS = ["fields.target=y", "fields.ignore=['class']"]
CLASSES = ["fields.target=class", "fields.ignore=['y']", "model.task=classification"]
WINDOW = "conformal.calibration=window"
PIPELINES = [
    *([*NUMBERS, f"model.kind={kind}"] for kind in ("auto", "linear", "tree", "ridge", "knn", "gaussian")),
    *([*CLASSES, f"model.kind={kind}"] for kind in ("auto", "linear", "tree", "knn")),
    [*NUMBERS, WINDOW],
    ["fields.target=y", "fields.features=['x']"],
    [*NUMBERS, "fields.prediction=x", "conformal.mondrian=site"],
    [*NUMBERS, "conformal.quantiles=[0.5]", "conformal.groups=['site']"],
    [*CLASSES, "conformal.probabilities=true", "conformal.automate=0.1"],
    [*CLASSES, WINDOW, "conformal.mondrian=label", "conformal.score=adaptive_set"],
    [*CLASSES, "conformal.score=log", "costs.false_positive=1", "costs.false_negative=9"],
]


def write_stream(log: Path, events: int = 600) -> None:
    rng = random.Random(0)
    with log.open("w") as file:
        for number in range(events):
            # Explanations have kernels of their own, which only an alert reaches.
            shift = 5 if number > 2 * events / 3 else 0
            x = rng.gauss(shift, 1)
            y = x + rng.gauss(-shift, 1 + shift)
            print(json.dumps({"x": x, "site": rng.choice("ab"), "y": y, "class": int(y > 0)}), file=file)


def warm(folder: Path) -> None:
    log = folder / "events.jsonl"
    write_stream(log)
    for number, changes in enumerate(PIPELINES):
        words = ["replay", str(log), "--out", str(folder / str(number))]
        with contextlib.redirect_stdout(io.StringIO()):
            status = main([*words, *(f"--set={change}" for change in changes)])
        if status:
            raise SystemExit(f"could not replay with {' '.join(changes)}")


def warm_library() -> None:
    """Its calls have kernels of their own."""
    numbers, classes, monitor = RegressionCalibrator(), ClassificationCalibrator(), ValidityMonitor()
    monitor.update(numbers.observe(numbers.predict_region(0.0), 1.0))
    monitor.update_inputs({"x": 1.0})
    numbers.run([0.0], [1.0])
    classes.run([[0.5, 0.5]], [1])


if __name__ == "__main__":
    (library := multiprocessing.Process(target=warm_library)).start()
    with tempfile.TemporaryDirectory() as scratch:
        warm(Path(scratch))
        library.join()
    raise SystemExit(library.exitcode)
