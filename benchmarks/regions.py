"""Adaptive intervals against river's rolling quantiles, around the same predictions."""

import sys
from statistics import fmean, geometric_mean

import numpy as np
from river import stats

from benchmarks.streams import HELD_OUT, STREAMS, Stream, require_files
from streamcp import RegressionCalibrator
from streamcp.conformal.compiled import Array
from streamcp.engine.models.linear import LinearRegressor
from streamcp.features import Features

EPSILON = 0.1
UNSCORED = 300
# By label delay: the most that our score may be, as a share of river's, with times and without.
TARGETS = {0: (0.65, 0.78), 100: (0.73, 0.90)}
WORST_LATE = 0.83


def predict(stream: Stream, delay: int) -> tuple[Array, Array]:
    """The model learns each label as late as the calibrators do."""
    model, examples, points = LinearRegressor(), [(Features.of(x), y) for x, y in stream.examples()], []
    for at, (x, _) in enumerate(examples):
        points.append(model.predict(x, at)[0])
        if at >= delay:
            model.learn(*examples[at - delay], None)
    return np.array(points), np.array([y for _, y in examples])


def adaptive(points: Array, labels: Array, delay: int, epsilon: float = EPSILON, times=None) -> Array:
    batch = RegressionCalibrator(epsilon).run(points, labels, delay=delay, times=times)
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


def verdict(value: float, bound: str, is_met: bool) -> str:
    return f"**{value:.3f}** ({bound}: {'met' if is_met else 'MISSED'})"


def main() -> int:
    require_files()
    lines = [
        "| Stream | Late by | Coverage | Worst 500 (river) | Score ÷ river's | The same, without times |"
    ]
    lines.append("|---|---|---|---|---|---|")
    for delay, targets in TARGETS.items():
        worsts, ratios = [], []
        for stream in (*STREAMS, *HELD_OUT):
            points, labels = predict(stream, delay)
            ours, untimed = (
                judge(adaptive(points, labels, delay, times=t), labels) for t in (stream.times(), None)
            )
            rivers = judge(rolling_quantiles(points, labels, delay), labels)
            worsts.append(ours[1])
            ratios.append((ours[2] / rivers[2], untimed[2] / rivers[2]))
            cells = (
                f"{ours[0]:.3f} | {ours[1]:.3f} ({rivers[1]:.3f}) | {ratios[-1][0]:.3f} | {ratios[-1][1]:.3f}"
            )
            lines.append(f"| {stream.name} | {delay} | {cells} |")
        worst, means = (
            fmean(worsts[: len(STREAMS)]),
            map(geometric_mean, zip(*ratios[: len(STREAMS)], strict=True)),
        )
        totals = [
            verdict(worst, f"at least {WORST_LATE}", worst >= WORST_LATE) if delay else f"**{worst:.3f}**"
        ]
        totals += [
            verdict(mean, f"at most {most}", mean <= most) for mean, most in zip(means, targets, strict=True)
        ]
        lines.append(f"| **mean, first six** | {delay} | | {' | '.join(totals)} |")
    print(table := "\n".join(lines))
    return int("MISSED" in table)


if __name__ == "__main__":
    sys.exit(main())
