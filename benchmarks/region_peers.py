"""Default regions beside those of river, crepes and MAPIE, around the same predictions."""

import argparse
import warnings
from collections.abc import Callable
from itertools import product
from statistics import fmean, geometric_mean

import numpy as np
from crepes import ConformalClassifier, ConformalRegressor  # type: ignore[import-untyped]
from mapie.regression import TimeSeriesRegressor  # type: ignore[import-untyped]
from sklearn.linear_model import LinearRegression  # type: ignore[import-untyped]

from benchmarks.regions import UNSCORED, adaptive, coverage, judge, predict, rolling_quantiles
from benchmarks.streams import HELD_OUT, PRICE_MOVES, STREAMS, require_files
from streamcp import ClassificationCalibrator
from streamcp.conformal.compiled import Array
from streamcp.engine.models.linear import LinearClassifier
from streamcp.features import Features

EPSILONS, DELAYS = (0.1, 0.01), (0, 100)
WINDOW = 1000
PREFIX = 4000  # MAPIE takes milliseconds an event
GAMMA = 0.005  # the step of Gibbs and Candès, who proposed the method
CLASSES = ("DOWN", "UP")
Method = Callable[[Array, Array, int, float], Array]


def crepes_intervals(points: Array, labels: Array, delay: int, epsilon: float) -> Array:
    """Its online mode has no late labels, so each radius is put to use `delay` events later."""
    prompt = ConformalRegressor().predict_int_online(points, labels, confidence=1 - epsilon)
    offsets = np.full((len(points), 2), (-np.inf, np.inf))
    offsets[delay:] = (prompt - points[:, None])[: len(points) - delay]
    return np.asarray(points[:, None] + offsets)


def mapie_intervals(points: Array, labels: Array, delay: int, epsilon: float) -> Array:
    """Adaptive conformal inference over a rolling window, which the first labels fill."""
    identity, inputs = LinearRegression().fit([[0.0], [1.0]], [0.0, 1.0]), points[:, None]
    peer = TimeSeriesRegressor(identity, method="aci", cv="prefit").fit(inputs[:WINDOW], labels[:WINDOW])
    bounds = np.full((len(points), 2), (-np.inf, np.inf))
    with warnings.catch_warnings(action="ignore"):  # `update` warns on every call
        for at in range(WINDOW + delay, len(points)):
            _, issued = peer.predict(inputs[[at]], confidence_level=1 - epsilon, allow_infinite_bounds=True)
            bounds[at] = issued[0, :, 0]
            due = inputs[[at - delay]], labels[[at - delay]]
            peer.adapt_conformal_inference(*due, gamma=GAMMA, confidence_level=1 - epsilon)
            peer.update(*due)
    return bounds


def compare_intervals(methods: dict[str, Method], events: int | None, unscored: int) -> None:
    print(
        "| ε | Late by | Method | Coverage | Worst 500 | Score ÷ river's | Unbounded | Beats our score on |"
    )
    print("|---|---|---|---|---|---|---|---|")
    streams = (*STREAMS, *HELD_OUT)
    for delay in DELAYS:
        data = [[column[:events] for column in predict(stream, delay)] for stream in streams]
        for epsilon in EPSILONS:
            results = {
                name: np.array(
                    [measure(method, *pair, delay=delay, epsilon=epsilon, unscored=unscored) for pair in data]
                ).T
                for name, method in methods.items()
            }
            for name, (covered, worst, scores, unbounded) in results.items():
                wins = [streams[at].name for at in np.flatnonzero(scores < results["streamcp"][2])]
                print(
                    f"| {epsilon} | {delay} | {name} | {min(covered):.3f}–{max(covered):.3f} | {fmean(worst):.3f} "
                    f"| {geometric_mean(scores / results['river'][2]):.3f} | {fmean(unbounded):.1%} "
                    f"| {', '.join(wins)} |",
                    flush=True,
                )


def measure(
    method: Method, points: Array, labels: Array, *, delay: int, epsilon: float, unscored: int
) -> tuple[float, ...]:
    bounds = method(points, labels, delay, epsilon)
    unbounded = np.isinf(bounds)
    # One infinite end would make the score infinite, so it stops at the labels' range, known by hindsight.
    bounds = np.where(unbounded, (labels.min(), labels.max()), bounds)
    return *judge(bounds, labels, epsilon, unscored), float(unbounded[unscored:].any(axis=1).mean())


def class_probabilities(delay: int) -> tuple[Array, Array]:
    rows, model, table = PRICE_MOVES.rows(), LinearClassifier(), []
    features = [Features.of({name: float(row[name]) for name in PRICE_MOVES.features}) for row in rows]
    labels = [row[PRICE_MOVES.target] for row in rows]
    for at, x in enumerate(features):
        probabilities = model.predict(x, at)[0]
        table.append([probabilities.get(name, 0.0) for name in CLASSES])
        if at >= delay:
            model.learn(features[at - delay], labels[at - delay], None)
    return np.array(table), np.array([CLASSES.index(label) for label in labels])


def our_sets(table: Array, labels: Array, delay: int, epsilon: float) -> Array:
    return np.asarray(ClassificationCalibrator(epsilon).run(table, labels.tolist(), delay=delay).sets)[:, 0]


def crepes_sets(table: Array, labels: Array, delay: int, epsilon: float) -> Array:
    """Fitted anew for each event on the latest settled scores, since its online mode has no late labels."""
    scores, sets = 1 - table[np.arange(len(labels)), labels], np.ones(table.shape, bool)
    for at in range(UNSCORED, len(labels)):
        peer = ConformalClassifier().fit(scores[max(0, at - delay - WINDOW) : at - delay])
        sets[at] = peer.predict_set(1 - table[[at]], confidence=1 - epsilon, smoothing=False)[0]
    return sets


def compare_sets() -> None:
    print("| ε | Late by | Method | Coverage | Worst 500 | Mean size |\n|---|---|---|---|---|---|")
    for delay in DELAYS:
        table, labels = class_probabilities(delay)
        for epsilon, (name, method) in product(EPSILONS, (("streamcp", our_sets), ("crepes", crepes_sets))):
            sets = method(table, labels, delay, epsilon)[UNSCORED:]
            covered, worst = coverage(sets[np.arange(len(sets)), labels[UNSCORED:]])
            size = sets.sum(axis=1).mean()
            print(f"| {epsilon} | {delay} | {name} | {covered:.3f} | {worst:.3f} | {size:.3f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("whole", "prefix", "sets"))
    part = parser.parse_args().part
    require_files()
    methods: dict[str, Method] = {
        "streamcp": adaptive,
        "river": rolling_quantiles,
        "crepes": crepes_intervals,
    }
    if part == "whole":
        compare_intervals(methods, None, UNSCORED)
    elif part == "prefix":
        compare_intervals(methods | {"MAPIE": mapie_intervals}, PREFIX, WINDOW + max(DELAYS))
    else:
        compare_sets()


if __name__ == "__main__":
    main()
