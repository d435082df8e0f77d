"""Adaptive intervals against river's rolling quantiles, around the same predictions."""

import sys
from statistics import geometric_mean

import numpy as np
from river import stats

from benchmarks.streams import HELD_OUT, STREAMS, Stream, require_files
from streamcp import RegressionCalibrator
from streamcp.conformal.compiled import Array
from streamcp.engine.predictors.linear import LinearRegressor
from streamcp.features import Features

EPSILON = 0.1
UNSCORED = 300
TARGETS = {0: 0.78, 100: 0.90}  # by label delay: the most that our score may be, as a share of river's


def predict(stream: Stream, delay: int) -> tuple[Array, Array]:
    """The model learns each label as late as the calibrators do."""
    model, examples, points = LinearRegressor(), [(Features.of(x), y) for x, y in stream.examples()], []
    for at, (x, _) in enumerate(examples):
        points.append(model.predict(x))
        if at >= delay:
            model.learn(*examples[at - delay])
    return np.array(points), np.array([y for _, y in examples])


def adaptive(points: Array, labels: Array, delay: int, epsilon: float = EPSILON) -> Array:
    batch = RegressionCalibrator(epsilon).run(points, labels, delay=delay)
    return np.column_stack([np.asarray(batch.lower), np.asarray(batch.upper)])


def rolling_quantiles(points: Array, labels: Array, delay: int, epsilon: float = EPSILON) -> Array:
    """The bounds of river's `RegressionJackknife`, but from the residuals of the issued predictions."""
    quantiles = [stats.RollingQuantile(share, 1000) for share in (epsilon / 2, 1 - epsilon / 2)]
    residuals, offsets = (labels - points).tolist(), []
    for at in range(len(points)):
        offsets.append([quantile.get() or 0.0 for quantile in quantiles])
        if at >= delay:
            for quantile in quantiles:
                quantile.update(residuals[at - delay])
    return np.asarray(points[:, None] + np.array(offsets))


def coverage(held: Array) -> tuple[float, float]:
    """Overall, and the lowest in 500 events in a row."""
    return float(held.mean()), float(np.convolve(held, np.ones(500), "valid").min() / 500)


def judge(
    bounds: Array, labels: Array, epsilon: float = EPSILON, unscored: int = UNSCORED
) -> tuple[float, float, float]:
    """Both coverages, and the interval score."""
    (lower, upper), labels = bounds[unscored:].T, labels[unscored:]
    outside = np.maximum(lower - labels, 0) + np.maximum(labels - upper, 0)
    return *coverage(outside == 0), float(np.mean(upper - lower + 2 / epsilon * outside))


def main() -> int:
    require_files()
    print("| Stream | Labels late by | Coverage (river) | Worst 500 (river) | Score ÷ river's |")
    print("|---|---|---|---|---|")
    failed = False
    for delay, target in TARGETS.items():
        ratios = []
        for stream in (*STREAMS, *HELD_OUT):
            points, labels = predict(stream, delay)
            ours = judge(adaptive(points, labels, delay), labels)
            rivers = judge(rolling_quantiles(points, labels, delay), labels)
            ratios.append(ours[2] / rivers[2])
            print(
                f"| {stream.name} | {delay} | {ours[0]:.3f} ({rivers[0]:.3f}) "
                f"| {ours[1]:.3f} ({rivers[1]:.3f}) | {ratios[-1]:.3f} |"
            )
        mean = geometric_mean(ratios[: len(STREAMS)])
        failed |= not mean <= target
        verdict = "met" if mean <= target else "MISSED"
        print(
            f"| **geometric mean, first six** | {delay} | | | **{mean:.3f}** (at most {target}: {verdict}) |"
        )
        print(f"| **geometric mean, all** | {delay} | | | **{geometric_mean(ratios):.3f}** |")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
