"""Adaptive intervals: a blend of online quantile regressions shapes each one, and a tracker sizes it.

Under drift, old errors say little about the next one, so this learns where the next error will fall. It works
in units of a running scale, so the labels' own units do not matter.

One `SCALE` record serves all levels. It holds the latest errors and predictions, and a ridge regression that
forecasts the next error. What that fails to forecast is the surprise, and `fast`, `slow` and `calm` are
moving means of its size. `slow` is the scale. Each ε has a `LEVEL` record: three pairs of regressions for the
ε/2 and 1 − ε/2 quantiles of error/`slow`, which learn at different speeds, the trust in each pair, and the
tracker's θ.

`issue` changes no state. It blends the pairs by trust, stretches the half-width by exp(θ), and writes all
that it used into a `shape`. When the label comes, `learn_rate` moves θ, `learn_shape` the quantiles and the trust, and
`learn_scale` moves the forecast and the means. Both read the shape, so a late label corrects the interval
that was issued for it. `delay` is how many labels settle in that time, and it slows nearly every rate.

An event with a time also has a shift and a stretch from `cycle.py`. The error is taken after the shift, and the
surprise in units of the stretch.

A model may be off by far more than its noise, for good. The part of the errors' long `mean_error` that exceeds one
scale is the offset, which is taken out before anything else sees the error. The regressions could learn it only in
scales, and the scale would swell while they did.

With late labels θ must move slowly, or it would overshoot and leave regions too narrow for the next burst. So a
level also keeps its recent `excess` of misses, which widens regions at once and fades by itself.

The regressions only make intervals narrow. The error rate rests on θ alone, under the conditions in
`tracker.py`. docs/methods.md gives the formulas.

docs/benchmarks.md says which streams the constants were chosen on. Each rate trades following a change against
following noise.
"""

import math
from statistics import NormalDist

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.conformal.tracker import allowed_misses, track_error_rate

TERMS = 7  # of the residual's forecast, and of each quantile regression

# Issuing.
RATIO_LIMIT = 4.0  # one spike must not swamp a regression's other inputs
SURPRISE_GAIN, HEIGHT_GAIN = 0.7, 0.7  # the smaller an input's gain, the more slowly its effect is learnt
MOVE_GAIN, DISTANCE_GAIN = 0.4, 0.9  # the same, for the sizes of the prediction's move and height
LEAST_HALF_WIDTH = 0.1  # in scales: quantiles can cross, and θ needs a width to stretch
WIDEST_TAIL = 0.45  # or the two quantiles would meet
ZERO_RUN_GRACE = 5.0  # over ε: the exact predictions in a row that may be luck, and shrink nothing
ZERO_RUN_DECAY = 5.0  # over ε: each so many more shrink the interval by a factor of e

# Late labels.
HALF_LATE = 20.0  # the delay at which labels count as half late
# Near 0, θ moves as if labels were three times as late, since `excess` does the quick work. Far from it, there is a
# lasting error to correct.
TRACKER_PATIENCE, NEAR_THETA = 2.0, 0.05
EXCESS_RATE, EXCESS_GAIN = 0.01, 4.0  # 15% of misses in the last 100 labels, for 10%, widen by a fifth
MOST_WIDENING = 0.3  # as a logarithm: after a gross change, the scale does the rest

# The quantile regressions.
DEVIATION = 1.25  # a Gaussian's standard deviation, in mean absolute errors
FIRST_FOLLOWING = 0.2  # how far the quicker pairs widen with recent surprises, before they have learnt
STEPS = (0.003, 0.02, 0.1)  # one for each pair: small suits steady errors, and large suits drift
SPEEDS = len(STEPS)
STEPS_EPSILON = 0.1  # the level that STEPS are for. A smaller ε has fewer misses to learn from
STEPS_DELAY = 1.0  # the delay that divides steps by √2, since labels in flight repeat one correction
EARLY_BOOST, EARLY_LABELS = 500.0, 100.0  # steps start six times as large, to leave the Gaussian start
TRUST_RATE = 0.15  # larger finds the best pair sooner, and is more swayed by luck
TRUST_LIMIT = 0.5  # the largest share of its trust that a pair can win or lose on one label
LEAST_TRUST = 0.02  # so that a pair can come back

# The forecast.
SURPRISE_LIMIT = 6.0  # in scales: an outlier pulls the forecast no harder than this
HALF_WEIGHT = 2.0  # in scales: the surprise at which a label counts half
FORGETTING, FORGETTING_DELAY = 0.02, 20.0  # a memory of 50·(20 + delay) labels, for `calm` too
RIDGE = 6.0  # holds the forecast near 0 until the labels show a pattern
RIDGE_PER_DELAY = 2.0  # late labels overlap, so each says less

# The moving means.
FAST_RATE, FAST_DELAY = 0.3, 30.0  # sees a burst within a few labels, but remembers at least delay/30
# Above this many scales `fast` falls at this rate, so a fault's end shows at once.
BURST, FALL_RATE = 2.0, 0.8
SLOW_RATE = 0.01  # the unit of everything else, so it must be steadier. It remembers about the delay
LATE_HASTE = 0.5  # with late labels it is this much quicker, as the regressions are slower
CALM_RANGE = 2  # `calm` stays within this factor of `slow`, or it would lag far behind a real change
BIAS_RATE = 0.2  # the recent mean error, which carries a level shift into the forecast
POINT_RATE = 0.005  # what is usual for the predictions: slow, so that a peak stands out
OUTLIER, FAST_OUTLIER = 10.0, 3.0  # in scales: the most that one error counts for in a mean, and in `fast`
LEAST_SCALE = 1e-5  # of the mean error: a constant one would shrink the scale past recovery
OUTLIERS_AFTER = 10  # errors: a scale from fewer is too rough to call anything an outlier

# The shape of an interval at issue: the scale, the forecast's inputs, the quantile regressions' inputs,
# then each level's low and high quantile at each speed. The two lists of inputs share their constant.
SLOW, SIGNED = 0, 1
CONSTANT = SIGNED + TERMS - 1
FORECAST = CONSTANT + 1
QUANTILES = CONSTANT + TERMS

SCALE = np.dtype(
    [
        ("fast", "f8"),
        ("slow", "f8"),
        ("calm", "f8"),
        ("last_error", "f8"),
        ("earlier_error", "f8"),
        ("last_surprise", "f8"),
        ("bias", "f8"),
        ("last_point", "f8"),
        ("last_move", "f8"),
        ("centre", "f8"),
        ("spread", "f8"),
        ("mean_move", "f8"),
        ("nonzero", "i8"),
        ("zero_run", "i8"),
        ("gram", "f8", TERMS * TERMS),
        ("moments", "f8", TERMS),
        ("forecast", "f8", TERMS),
        ("mean_error", "f8"),
    ]
)
LEVEL = np.dtype(
    [
        ("epsilon", "f8"),
        ("theta", "f8"),
        ("trust", "f8", SPEEDS),
        ("low", "f8", (SPEEDS, TERMS)),
        ("high", "f8", (SPEEDS, TERMS)),
        ("since", "i8"),  # how many labels had settled when this level was added
        ("excess", "f8"),
    ]
)


@kernel
def tail_of(epsilon: float, side: int) -> float:
    """The share beyond each end. A one-sided region uses only one of them, which may have all of ε."""
    return min(epsilon, WIDEST_TAIL) if side else epsilon / 2


def shape_size(levels: int) -> int:
    return QUANTILES + 2 * SPEEDS * levels


def new_levels(epsilons: tuple[float, ...], side: int = 0) -> Array:
    levels = np.zeros(len(epsilons), LEVEL)
    levels["epsilon"], levels["trust"] = epsilons, 1 / SPEEDS
    gaussian = np.array(
        [[DEVIATION * NormalDist().inv_cdf(1 - tail_of(epsilon, side))] for epsilon in epsilons]
    )
    for end, sign in (("low", -1), ("high", 1)):
        levels[end][:, :, 0] = sign * gaussian
        # The slowest pair starts as a fixed interval. The others follow the forecast and recent errors.
        levels[end][:, 1:, 1] = 1.0
        levels[end][:, 1:, 2] = sign * FIRST_FOLLOWING * gaussian
    return levels


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _ratio(numerator: float, denominator: float) -> float:
    return _clip(numerator / denominator, RATIO_LIMIT) if denominator > 0 else 0.0


@kernel
def _lateness(delay: float) -> float:
    return delay / (delay + HALF_LATE)


@inlined
def offset(scales: Array) -> float:
    return float(scales[0].mean_error - _clip(scales[0].mean_error, scales[0].slow))


@inlined
def learn_offset(scales: Array, settled: int, error: float, delay: float) -> None:
    scale = scales[0]
    reach = OUTLIER * max(scale.fast, scale.slow) if settled > OUTLIERS_AFTER else math.inf
    rate = max(min(SLOW_RATE, 1.0 / (1.0 + delay)), 1.0 / settled)
    scale.mean_error += rate * _clip(error - scale.mean_error, reach)


@inlined
def _terms(shape: Array, at: int) -> tuple[float, ...]:
    """A copy that stays in registers, where the array would be read again after each write."""
    return shape[at], shape[at + 1], shape[at + 2], shape[at + 3], shape[at + 4], shape[at + 5], shape[at + 6]


@inlined
def issue(
    scales: Array,
    levels: Array,
    settled: int,
    point: float,
    shift: float,
    stretch: float,
    bounds: Array,
    shape: Array,
) -> None:
    scale = scales[0]
    move = _ratio(point - scale.last_point, scale.mean_move)
    height = _ratio(point - scale.centre, scale.spread)
    shape[SLOW] = scale.slow
    shape[SIGNED] = _ratio(scale.last_error, scale.slow)
    shape[SIGNED + 1] = _ratio(scale.earlier_error, scale.slow)
    shape[SIGNED + 2] = _ratio(scale.bias, scale.slow)
    shape[SIGNED + 3] = move
    shape[SIGNED + 4] = _ratio(scale.last_move, scale.mean_move)
    shape[SIGNED + 5] = height
    shape[CONSTANT] = 1.0
    forecast = 0.0
    for term in range(TERMS):
        forecast += scale.forecast[term] * shape[SIGNED + term]
    shape[FORECAST] = forecast
    shape[FORECAST + 1] = _ratio(scale.fast, scale.slow) - 1.0
    shape[FORECAST + 2] = SURPRISE_GAIN * (_ratio(abs(scale.last_surprise), scale.slow) - 1.0)
    shape[FORECAST + 3] = HEIGHT_GAIN * height
    shape[FORECAST + 4] = MOVE_GAIN * (abs(move) - 1.0)
    shape[FORECAST + 5] = DISTANCE_GAIN * (abs(height) - 1.0)
    for index in range(len(levels)):
        level = levels[index]
        low = high = 0.0
        for speed in range(SPEEDS):
            own_low = own_high = 0.0
            for term in range(TERMS):
                own_low += level.low[speed, term] * shape[CONSTANT + term]
                own_high += level.high[speed, term] * shape[CONSTANT + term]
            if speed == 0:  # a steadier scale, or this pair would wander with correlated errors too
                steadier = _ratio(scale.calm, scale.slow)
                own_low, own_high = own_low * steadier, own_high * steadier
            at = QUANTILES + 2 * (SPEEDS * index + speed)
            shape[at], shape[at + 1] = own_low, own_high
            low += level.trust[speed] * own_low
            high += level.trust[speed] * own_high
        # Exact zeros leave the scale alone, so only a long run of them shrinks the interval.
        overrun = scale.zero_run * level.epsilon - ZERO_RUN_GRACE
        unit = scale.slow * math.exp(-overrun / ZERO_RUN_DECAY) if overrun > 0 else scale.slow
        middle = point + shift + offset(scales) + unit * (forecast + stretch * ((low + high) / 2 - forecast))
        widening = level.theta + min(EXCESS_GAIN * max(level.excess, 0.0), MOST_WIDENING)
        radius = unit * stretch * max((high - low) / 2, LEAST_HALF_WIDTH) * math.exp(widening)
        if allowed_misses(level.epsilon, settled - level.since + 1) == 0:
            radius = math.inf
        bounds[2 * index], bounds[2 * index + 1] = middle - radius, middle + radius


@inlined
def expectation(scales: Array, levels: Array, shape: Array) -> tuple[float, float]:
    """Of an issued shape: the error that it forecasts, and the mean size of the rest, as its largest ε has it."""
    index = 0
    for other in range(len(levels)):
        index = other if levels[other].epsilon > levels[index].epsilon else index
    width = 0.0
    for speed in range(SPEEDS):
        at = QUANTILES + 2 * (SPEEDS * index + speed)
        width += levels[index].trust[speed] * (shape[at + 1] - shape[at]) / 2
    # A Laplace error passes so many mean sizes with probability ε.
    sizes = max(-math.log(levels[index].epsilon), 1.0)
    return offset(scales) + shape[SLOW] * shape[FORECAST], shape[SLOW] * max(width, LEAST_HALF_WIDTH) / sizes


@inlined
def learn_rate(levels: Array, index: int, missed: bool, delay: float, share: float) -> None:
    level = levels[index]
    patience = 1.0 + TRACKER_PATIENCE / (1.0 + (level.theta / NEAR_THETA) ** 2)
    level.theta = track_error_rate(level.theta, missed, level.epsilon, patience * delay, share)
    excess = (missed - level.epsilon) * _lateness(delay)
    level.excess += share * min(EXCESS_RATE, 1.0 / (1.0 + delay)) * (excess - level.excess)


@inlined
def learn_shape(
    levels: Array,
    index: int,
    shape: Array,
    settled: int,
    error: float,
    stretch: float,
    side: int,
    delay: float,
) -> None:
    level = levels[index]
    if shape[SLOW] > 0:
        scaled = shape[FORECAST] + (error / shape[SLOW] - shape[FORECAST]) / stretch
        tail, first = tail_of(level.epsilon, side), QUANTILES + 2 * SPEEDS * index
        pace = math.sqrt(STEPS_EPSILON / (level.epsilon * (1.0 + delay / STEPS_DELAY)))
        early_pace = pace * (1.0 + EARLY_BOOST / (settled - level.since + EARLY_LABELS))
        inputs, low, high = _terms(shape, CONSTANT), 0.0, 0.0
        for speed in range(SPEEDS):
            own_low, own_high = shape[first + 2 * speed], shape[first + 2 * speed + 1]
            low += level.trust[speed] * own_low
            high += level.trust[speed] * own_high
            low_step = early_pace * STEPS[speed] * (tail - (scaled < own_low))
            high_step = early_pace * STEPS[speed] * ((scaled > own_high) - tail)
            for term in range(TERMS):
                level.low[speed, term] += low_step * inputs[term]
                level.high[speed, term] += high_step * inputs[term]
        # Trust moves to the speeds whose quantiles, as issued, would have lowered the blend's pinball loss.
        low_pull, high_pull, total = tail - (scaled < low), (scaled > high) - tail, 0.0
        for speed in range(SPEEDS):
            at = first + 2 * speed
            gain = low_pull * (shape[at] - low) + high_pull * (shape[at + 1] - high)
            change = _clip(TRUST_RATE * pace * gain, TRUST_LIMIT)
            level.trust[speed] = max(level.trust[speed] * (1.0 + change), LEAST_TRUST)
            total += level.trust[speed]
        for speed in range(SPEEDS):
            level.trust[speed] /= total


@inlined
def _learn_forecast(scales: Array, shape: Array, settled: int, error: float, delay: float) -> None:
    """Robust ridge regression with forgetting. Solving for two weights a label keeps up, and inverts nothing."""
    scale = scales[0]
    surprise = _clip(error / shape[SLOW] - shape[FORECAST], SURPRISE_LIMIT)
    weight, keep = HALF_WEIGHT / (HALF_WEIGHT + abs(surprise)), 1.0 - FORGETTING / (FORGETTING_DELAY + delay)
    inputs, target = _terms(shape, SIGNED), shape[FORECAST] + surprise
    for row in range(TERMS):
        weighted = weight * inputs[row]
        scale.moments[row] = keep * scale.moments[row] + weighted * target
        for column in range(TERMS):
            at = TERMS * row + column
            scale.gram[at] = keep * scale.gram[at] + weighted * inputs[column]
    ridge = RIDGE + RIDGE_PER_DELAY * delay
    for row in (settled % TERMS, (settled + 3) % TERMS):
        slope = scale.moments[row] - ridge * scale.forecast[row]
        for column in range(TERMS):
            slope -= scale.gram[TERMS * row + column] * scale.forecast[column]
        scale.forecast[row] += slope / (scale.gram[TERMS * row + row] + ridge)


@inlined
def learn_scale(
    scales: Array,
    shape: Array,
    settled: int,
    point: float,
    error: float,
    stretch: float,
    is_exact: bool,
    delay: float,
) -> None:
    scale = scales[0]
    if shape[SLOW] > 0:
        _learn_forecast(scales, shape, settled, error, delay)
    rate = max(POINT_RATE, 1.0 / settled)
    if settled > 1:
        scale.last_move = point - scale.last_point
        scale.spread += rate * (abs(point - scale.centre) - scale.spread)
        scale.mean_move += rate * (abs(scale.last_move) - scale.mean_move)
    scale.centre += rate * (point - scale.centre)
    scale.last_point, scale.earlier_error, scale.last_error = point, scale.last_error, error
    scale.last_surprise = (error - shape[FORECAST] * shape[SLOW]) / stretch
    if is_exact:
        scale.zero_run += 1
    else:
        scale.zero_run = 0
        scale.nonzero += 1
        size, at_least = abs(scale.last_surprise), 1.0 / scale.nonzero
        size = max(size, LEAST_SCALE * abs(scale.mean_error))
        usual = max(scale.fast, scale.slow) if scale.nonzero > OUTLIERS_AFTER else math.inf
        size, burst = min(size, OUTLIER * usual), min(size, FAST_OUTLIER * usual)
        fast_rate = FALL_RATE if scale.fast > max(burst, BURST * scale.slow) else FAST_RATE
        slow_rate = min(SLOW_RATE, 1.0 / (1.0 + delay)) * (1.0 + LATE_HASTE * _lateness(delay))
        scale.fast += max(min(fast_rate, FAST_DELAY / (1.0 + delay)), at_least) * (burst - scale.fast)
        scale.slow += max(slow_rate, at_least) * (size - scale.slow)
        scale.calm += max(FORGETTING / (FORGETTING_DELAY + delay), at_least) * (size - scale.calm)
        scale.calm = min(max(scale.calm, scale.slow / CALM_RANGE), CALM_RANGE * scale.slow)
        scale.bias += BIAS_RATE * (_clip(error, OUTLIER * scale.slow) - scale.bias)
