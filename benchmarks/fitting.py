"""Regions fitted to a decision, on the public streams: beside MAPIE, crepes and isotonic regression."""

import argparse
import contextlib
import csv
import functools
import io
import json
import logging
import sys
import tempfile
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from crepes import ConformalPredictiveSystem
from mapie.regression import ConformalizedQuantileRegressor
from river import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression

from benchmarks.region_peers import class_probabilities
from benchmarks.regions import EPSILON, judge, verdict
from benchmarks.streams import FOLDER, HELD_OUT, PRICE_MOVES, STREAMS, require_files
from streamcp import ClassificationCalibrator, RegressionCalibrator, cli

DELAYS = (0, 100)
# The share of a stream that trains its model, and the events that then calibrate.
TRAINED, CALIBRATED = 0.3, 1000
SHARES = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
AUDIT = 0.05
TARGETS = {
    "elec2, learning online": 0.05,
    "elec2": 0.1,
    "Beijing smog": 0.05,
    "USPS": 0.03,
    "white wine": 0.1,
}
WEATHER = {"hot": lambda row: float(row["temp"]) > 0.7, "rain": lambda row: row["weathersit"] > "2"}
GROUPS = {
    "bike": WEATHER
    | {name: lambda row, name=name: row[name] for name in ("workingday", "season")}
    | {"hours": lambda row: int(row["hr"]) // 3},
    "electricity": {
        "day": lambda row: row["day"],
        "hours": lambda row: int(float(row["period"]) * 7.99),
        "dear": lambda row: float(row["nswprice"]) > 0.08,
    },
    "Beijing air": {
        "wind": lambda row: row["cbwd"],
        "month": lambda row: row["month"],
        "frost": lambda row: float(row["TEMP"]) < 0,
    },
    "taxi": {
        "long": lambda row: float(row["distance"]) > 3,
        "payment": lambda row: row["payment"],
        "alone": lambda row: row["passengers"] == "1",
    },
}


@functools.cache
def served(stream):
    """What is left of a stream after training: its features, labels and times, and the models of three quantiles."""
    examples, times = list(stream.examples()), stream.times()
    names, start = sorted(examples[-1][0]), int(TRAINED * len(examples))
    table, labels = (
        np.array([[x.get(name, np.nan) for name in names] for x, _ in examples]),
        np.array([y for _, y in examples]),
    )
    models = [
        HistGradientBoostingRegressor(loss="quantile", quantile=share, random_state=0).fit(
            table[:start], labels[:start]
        )
        for share in (EPSILON / 2, 1 - EPSILON / 2, 0.5)
    ]
    return table[start:], labels[start:], times and times[start:], models


def heading(*names):
    return f"| {' | '.join(names)} |\n{'|---' * len(names)}|"


def totals(blanks, ratios, most):
    for delay in DELAYS:
        mean = geometric_mean(ratios[delay])
        yield f"| **geometric mean** | {delay} | {'| ' * blanks}{verdict(mean, f'at most {most}', mean <= most)} |"


def quantiles():
    yield "| Stream | Late by | Coverage | MAPIE's | Score ÷ MAPIE's |\n|---|---|---|---|---|"
    ratios = defaultdict(list)
    logging.disable(logging.WARNING)  # MAPIE logs each crossing
    for stream, delay in product((*STREAMS, *HELD_OUT), DELAYS):
        table, labels, times, models = served(stream)
        lower, upper, middle = (model.predict(table) for model in models)
        batch = RegressionCalibrator(EPSILON).run(
            middle, labels, delay=delay, times=times, lower=lower, upper=upper
        )
        peer = ConformalizedQuantileRegressor(models, confidence_level=1 - EPSILON, prefit=True)
        theirs = peer.conformalize(table[:CALIBRATED], labels[:CALIBRATED]).predict_interval(table)[1][
            :, :, 0
        ]
        ours, theirs = (
            judge(each, labels, unscored=CALIBRATED + delay)
            for each in (np.hstack([batch.lower, batch.upper]), theirs)
        )
        ratios[delay].append(ours[2] / theirs[2])
        off = " MISSED" * (abs(ours[0] - 1 + EPSILON) > 0.005)
        yield f"| {stream.name} | {delay} | {ours[0]:.3f}{off} | {theirs[0]:.3f} | {ratios[delay][-1]:.3f} |"
    yield from totals(2, ratios, 0.85)


def pinball(forecasts, labels):
    errors = labels[:, None] - forecasts
    return float(np.mean(errors * (np.array(SHARES) - (errors < 0))))


def distributions():
    """crepes is fitted anew every 100 events, on the latest 1,000 residuals that have come."""
    yield "| Stream | Late by | Largest gap from a quantile's share | Pinball loss ÷ crepes' |\n|---|---|---|---|"
    ratios = defaultdict(list)
    for stream, delay in product((*STREAMS, *HELD_OUT), DELAYS):
        table, labels, times, models = served(stream)
        points, start = models[2].predict(table), CALIBRATED + delay
        outcomes = (
            RegressionCalibrator(quantiles=SHARES).run(points, labels, delay=delay, times=times).outcomes
        )
        ours = np.array([list(outcome.prediction.quantiles.values()) for outcome in outcomes[start:]])
        theirs = np.vstack(
            [
                ConformalPredictiveSystem()
                .fit((labels - points)[at - start : at - delay])
                .predict_percentiles(
                    points[at : at + 100], lower_percentiles=[100 * share for share in SHARES]
                )
                for at in range(start, len(points), 100)
            ]
        )
        ratios[delay].append(pinball(ours, labels[start:]) / pinball(theirs, labels[start:]))
        gap = np.abs((labels[start:, None] <= ours).mean(axis=0) - SHARES).max()
        yield f"| {stream.name} | {delay} | {gap:.3f} | {ratios[delay][-1]:.3f} |"
    yield from totals(1, ratios, 0.9)


def groups():
    yield "| Stream | Late by | Groups | Error rates without | With | Score ÷ that without |\n|---|---|---|---|---|---|"
    for stream, delay in product([stream for stream in STREAMS if stream.name in GROUPS], DELAYS):
        table, labels, times, models = served(stream)
        fields, points = GROUPS[stream.name], models[2].predict(table)
        values = [{name: read(row) for name, read in fields.items()} for row in stream.rows()[-len(labels) :]]
        plain = RegressionCalibrator().run(points, labels, delay=delay, times=times)
        fitted = RegressionCalibrator(groups=list(fields)).run(
            points, labels, delay=delay, times=times, groups=values
        )
        members = defaultdict(list)
        for at in np.flatnonzero(~fitted.warming_up):
            for group in values[at].items():
                members[group].append(at)
        large = [rows for rows in members.values() if len(rows) >= 1000]
        rates = [[batch.missed[rows].mean() for rows in large] for batch in (plain, fitted)]
        before, after = (judge(np.hstack([batch.lower, batch.upper]), labels)[2] for batch in (plain, fitted))
        spans, off = (
            " | ".join(f"{min(own):.3f}–{max(own):.3f}" for own in rates),
            np.abs(np.array(rates[1]) - EPSILON).max() > 0.02,
        )
        yield f"| {stream.name} | {delay} | {len(large)} | {spans}{' MISSED' * int(off)} | {after / before:.3f} |"


def replay(folder, rows, *words):
    with (folder / "log.csv").open("w") as file:
        (writer := csv.DictWriter(file, list(rows[0]))).writeheader()
        writer.writerows(rows)
    with contextlib.redirect_stdout(io.StringIO()):
        assert (
            cli.main(
                list(map(str, ["replay", folder / "log.csv", "--out", folder / "out", "--overwrite", *words]))
            )
            == 0
        )
    return [
        list(map(json.loads, (folder / "out" / f"{name}.jsonl").read_text().splitlines()))
        for name in ("predictions", "outcomes")
    ]


def priors():
    """The prior is from the first half of the log. Every key starts afresh in the second."""
    yield heading(
        "Key", "Model", "Late by", "Keys", "Unbounded, without a prior", "With", "Missed in a key's first ten"
    )
    rows = STREAMS[-1].rows()
    earlier, later = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    line = np.polyfit(*([float(row[name]) for row in earlier] for name in ("distance", "fare")), 1)
    for row in rows:
        row["quote"] = np.polyval(line, float(row["distance"]))
    models = {"served": ["--prediction", "quote"], "built in": []}
    for key, (model, words), delay in product(("pickup_zone", "dropoff_zone"), models.items(), DELAYS):
        words = [
            *words,
            "--target",
            "fare",
            "--features",
            "distance,passengers",
            "--key",
            key,
            "--time",
            "pickup",
        ]
        words += ["--delay", delay] * bool(delay)
        with tempfile.TemporaryDirectory() as scratch:
            folder, prior = Path(scratch), Path(scratch) / "prior.json"
            replay(folder, earlier, *words, "--save-prior", prior)
            cold = replay(folder, later, *words)[0]
            predictions, outcomes = replay(folder, later, *words, "--set", f"conformal.prior={prior}")
        before, after = (
            sum(event["regions"][0]["unbounded"] for event in own) for own in (cold, predictions)
        )
        rate = np.mean([bool(event["missed"]) for event in outcomes if event["seq"] < 10])
        keys, off = len({event["key"] for event in predictions}), bool(after or abs(rate - EPSILON) > 0.03)
        yield f"| {key} | {model} | {delay} | {keys} | {before:,} | {after} | {rate:.3f}{' MISSED' * off} |"


@functools.cache
def classified():
    """By name: the probabilities of a boosted model that was trained on the start of a stream, and the labels."""
    prices = [
        ([float(row[name]) for name in PRICE_MOVES.features], row["class"]) for row in PRICE_MOVES.rows()
    ]
    digits = np.vstack([np.loadtxt(FOLDER / f"usps_zip.{part}.gz") for part in ("train", "test")])
    streams = {"elec2": prices, "USPS": [(row[1::4], row[0]) for row in digits]}
    streams["Bananas"] = [(list(x.values()), y) for x, y in datasets.Bananas()]
    streams["white wine"] = [(list(x.values()), y > 5) for x, y in HELD_OUT[1].examples()]
    streams["Beijing smog"] = [(list(x.values())[:4], y > 150) for x, y in STREAMS[3].examples()]
    found = {}
    for name, examples in streams.items():
        table, labels = (
            np.array([x for x, _ in examples]),
            np.unique([y for _, y in examples], return_inverse=True)[1],
        )
        start = int(TRAINED * len(labels))
        model = HistGradientBoostingClassifier(max_iter=50, random_state=0).fit(table[:start], labels[:start])
        found[name] = model.predict_proba(table[start:]), labels[start:]
    return found | {"elec2, learning online": class_probabilities(0)}


def isotonic(table, labels, delay):
    """Each class against the rest, refitted on all that have come. It is kept off 0 and 1."""
    found = table.copy()
    for at, column in product(range(CALIBRATED + delay, len(labels), 1000), range(table.shape[1])):
        peer = IsotonicRegression(y_min=0.001, y_max=0.999, out_of_bounds="clip").fit(
            table[: at - delay, column], labels[: at - delay] == column
        )
        found[at : at + 1000, column] = peer.predict(table[at : at + 1000, column])
    return found / found.sum(axis=1, keepdims=True).clip(1e-9)  # an online model starts with no classes


def probabilities():
    yield "| Stream | Late by | The model's log loss | Isotonic | streamcp |\n|---|---|---|---|---|"
    for (name, (table, labels)), delay in product(classified().items(), DELAYS):
        outcomes = (
            ClassificationCalibrator(probabilities=True).run(table, labels.tolist(), delay=delay).outcomes
        )
        ours = np.array([list(outcome.prediction.probabilities.values()) for outcome in outcomes])
        losses = [
            -np.log(own[np.arange(len(labels)), labels][CALIBRATED + delay :]).mean()
            for own in (table, isotonic(table, labels, delay), ours)
        ]
        cells, off = " | ".join(f"{loss:.4f}" for loss in losses), bool(losses[2] > losses[1])
        yield f"| {name} | {delay} | {cells}{' MISSED' * off} |"


def review_queue(table, labels, delay, target, seed, weighs=True):
    """Events that are not automated are reviewed, and the rest audited. Returns the totals."""
    calibrator, rng, waiting, sums = (
        ClassificationCalibrator(automate=target, seed=seed),
        np.random.default_rng(seed),
        {},
        Counter(),
    )
    for seq, (row, y) in enumerate(zip(table.tolist(), labels.tolist(), strict=True)):
        issued = calibrator.predict_region(dict(enumerate(row)), seq=seq)
        sums.update(
            events=not issued.warming_up,
            misses=y not in issued.region,
            marked=issued.automated,
            wrong=issued.automated and issued.point != y,
        )
        if rng.random() < (chance := AUDIT if issued.automated else 1.0):
            waiting[seq] = issued, y, chance if weighs else 1.0
        if due := waiting.pop(seq - delay, None):
            outcome = calibrator.observe(due[0], due[1], chance=due[2])
            sums.update(stood_for=(not outcome.warming_up) / due[2], stated=bool(outcome.missed) / due[2])
    return (
        sums["misses"] / sums["events"],
        sums["stated"] / sums["stood_for"],
        sums["marked"] / len(labels),
        sums["wrong"] / max(1, sums["marked"]),
    )


def reviews(draws=5):
    """Each cell is a mean over draws of the audit. A draw meets the target if all three of its rates do."""
    rates = ("True error rate", "Stated", "Automated", "Their error rate")
    yield heading("Stream", "Target", "Late by", *rates, "Draws met", "Unweighted: true, stated")
    for (name, target), delay in product(TARGETS.items(), DELAYS):
        runs = np.array([review_queue(*classified()[name], delay, target, seed) for seed in range(draws)])
        true, stated, _, wrong = runs.T
        met = (
            (np.abs(true - EPSILON) <= 0.015)
            & (np.abs(true - stated) <= 0.015)
            & (np.abs(wrong / target - 1) <= 0.25)
        )
        blind = review_queue(*classified()[name], delay, target, 0, weighs=False)
        means = " | ".join(f"{mean:.3f}" for mean in runs.mean(axis=0))
        count = f"{met.sum()} of {draws}{' MISSED' * (not met.all())}"
        yield f"| {name} | {target} | {delay} | {means} | {count} | {blind[0]:.3f}, {blind[1]:.3f} |"


PARTS = {part.__name__: part for part in (quantiles, distributions, groups, priors, probabilities, reviews)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    names, missed = parser.parse_args().parts or PARTS, False
    require_files()
    for name in names:
        print(f"\n{name}\n")
        for line in PARTS[name]():
            print(line, flush=True)
            missed |= "MISSED" in line
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
