"""Models on classes, after a change, as forecasters and as detectors. Name any of the parts to run those."""

import sys
from itertools import islice, product

import numpy as np
from river import datasets

from benchmarks.monitors import header, row
from benchmarks.regions import UNSCORED
from benchmarks.streams import FOLDER, PRICE_MOVES, STREAMS, Stream, require_files
from streamcp.engine import Engine, Record, Settings

FACTORIES = "benchmarks.factories"
AFTER = 1000  # events after a change. The 500 from there are measured


def replay(examples, epsilon=0.1, calibration="adaptive", **model):
    settings = {"fields": {"target": "y"}, "model": model}
    engine = Engine(
        Settings.from_dict(settings | {"conformal": {"epsilon": epsilon, "calibration": calibration}})
    )
    results = engine.handle_many([Record(str(at), {**x, "y": y}) for at, (x, y) in enumerate(examples)])
    assert not results.rejected, results.rejected[0]
    return results


def size_and_coverage(results, start=UNSCORED):
    sizes = [event.regions[0].size for event in results.predictions[start:]]
    return np.mean(sizes), np.mean([not event.missed for event in results.outcomes[start:]])


def digits():
    table = np.vstack([np.loadtxt(FOLDER / f"usps_zip.{part}.gz") for part in ("train", "test")])
    return [({f"p{at}": value for at, value in enumerate(pixels)}, int(y)) for y, *pixels in table.tolist()]


def classes() -> bool:
    header("Stream", "`auto`", "`linear`", "Mondrian forest", "÷ the better")
    prices = [
        ({name: float(r[name]) for name in PRICE_MOVES.features}, r["class"]) for r in PRICE_MOVES.rows()
    ]
    streams = {
        "USPS": digits(),
        "elec2": prices,
        "ImageSegments": datasets.ImageSegments(),
        "Bananas": datasets.Bananas(),
    }
    met = True
    for name, examples in streams.items():
        kinds = ("auto", "linear", f"{FACTORIES}:mondrian_forest")
        found = [
            size_and_coverage(replay(examples, 0.05, task="classification", kind=kind, renew=kind == "auto"))
            for kind in kinds
        ]
        ratio = found[0][0] / min(size for size, _ in found[1:])
        cells = (f"{size:.3f} ({covered:.3f})" for size, covered in found)
        met &= row(ratio <= 1.05 and found[0][1] >= 0.945, name, *cells, f"{ratio:.3f}")
    return met


def renewal() -> bool:
    header(
        "Change",
        "Model",
        "Size ÷ a fresh start's",
        "Coverage since",
        "With no renewal",
        "Swaps after a brief fault",
    )
    bike, power, usps = (
        list(islice(each, 7500)) for each in (STREAMS[0].examples(), STREAMS[2].examples(), digits())
    )
    swapped = {0: 1, 1: 0, 2: 3, 3: 2}
    numbers = ("auto", "linear", "tree", f"{FACTORIES}:linear")
    changes = [
        ("bike, labels ÷ 100", bike, lambda y: y / 100, "regression", numbers),
        ("electricity, labels × 100", power, lambda y: y * 100, "regression", numbers),
        (
            "USPS, four classes swapped",
            usps,
            lambda y: swapped.get(y, y),
            "classification",
            ("auto", "linear", "tree"),
        ),
    ]
    met, start = True, 6000
    for name, examples, changed, task, kinds in changes:
        before, after = examples[:start], [(x, changed(y)) for x, y in examples[start:]]
        for kind in kinds:
            fresh = size_and_coverage(replay(after, task=task, kind=kind), AFTER)[0]
            renewed, kept = (
                replay(before + after, task=task, kind=kind, renew=renew) for renew in (True, False)
            )
            ratio, without = (size_and_coverage(each, start + AFTER)[0] / fresh for each in (renewed, kept))
            brief = replay(before + after[:100] + examples[start + 100 :], task=task, kind=kind)
            swaps = sum(
                a.kind == "model_renewed" and a.status == "firing" and a.seq > start for a in brief.alerts
            )
            cells = f"{ratio:.2f}", f"{size_and_coverage(renewed, start)[1]:.3f}", f"{without:.2f}", swaps
            met &= row(ratio <= 1.3 and not swaps, name, kind.replace(f"{FACTORIES}:", "river's "), *cells)
    return met


def forecasts() -> bool:
    header("Horizon", "Coverage", "Mean width")
    series = [({}, y) for _, y in Stream("temperature", "beijing_pm25.csv", "TEMP").examples()][:10_000]
    found = {
        h: size_and_coverage(replay(series, kind=f"{FACTORIES}:holt_winters", horizon=h)) for h in (1, 24)
    }
    return all([row(abs(c - 0.9) <= 0.005, h, f"{c:.3f}", f"{size:.2f}") for h, (size, c) in found.items()])  # noqa: C419


def anomalies() -> bool:
    header("Shuttle", "Detector", "Calibration", "False alarms", "Anomalies flagged")
    shuttle, start = list(islice(datasets.Shuttle(), 15_000)), 5000
    streams = {
        "Normal at first": [pair for at, pair in enumerate(shuttle) if at >= start or not pair[1]],
        "Normal throughout": [pair for pair in shuttle if not pair[1]],
        "As it is": shuttle,
    }
    met = True
    for name, detector, calibration in product(streams, ("half_space_trees", "loda"), ("adaptive", "window")):
        results = replay(streams[name], 0.01, calibration, task="anomaly", kind=f"{FACTORIES}:{detector}")
        flagged = np.array([event.flagged for event in results.predictions[start:]])
        is_anomaly = np.array([y for _, y in streams[name][start:]], bool)
        recall = f"{flagged[is_anomaly].mean():.0%}" if is_anomaly.any() else ""
        alarms = flagged[~is_anomaly].mean()
        met &= row(alarms <= 0.015, name, detector, calibration, f"{alarms:.2%}", recall)
    return met


def main(names: list[str]) -> int:
    parts = {part.__name__: part for part in (classes, renewal, forecasts, anomalies)}
    if not set(names) <= set(parts):
        print(f"{__doc__} They are {', '.join(parts)}.", file=sys.stderr)
        return 2
    require_files()
    return int(not all([parts[name]() for name in names or parts]))  # noqa: C419 (each must run)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
