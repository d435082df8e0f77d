"""A linear model of the label's logarithm, for effects that multiply, such as a price by weight and grade.

Each number enters twice, as it is and as its logarithm, so both growth rates and powers are in reach. `weights`
has a row for each of those two forms, and the columns of the linear model's.
"""

import math

from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.engine.models import moments
from streamcp.engine.models.linear import EARLY_LABELS, HUBER, INTERCEPT, MOST_CORRECTION, NUMBER_RATE
from streamcp.engine.models.own_model import NO_ROW, TARGET

POSITIVE = 0.25  # standard deviations: values whose mean is nearer to 0 are of both signs
LEAST_SHARE = 0.01  # of the mean: what zero counts as


@inlined
def _log_unit(table: Array, row: int) -> float:
    """About one standard deviation of the logarithm, or 0 if the values have none."""
    mean, spread = table[row].mean, table[row].spread
    return float(min(spread / mean, 1.0)) if spread > 0 and mean > POSITIVE * spread else 0.0


@inlined
def _logged(table: Array, row: int, value: float) -> float:
    unit = _log_unit(table, row)
    if unit == 0 or math.isnan(value):
        return 0.0
    return min(max(math.log(max(value / table[row].mean, LEAST_SHARE)) / unit, -moments.CLIP), moments.CLIP)


@kernel
def _activation(table: Array, weights: Array, rows: Array, values: Array) -> tuple[float, float]:
    """With the squared length of its inputs."""
    total, norm = weights[0, INTERCEPT], 1.0
    for at, row in enumerate(rows):
        if row != NO_ROW:
            plain, logged = moments.standardised(table, row, values[at]), _logged(table, row, values[at])
            total += weights[0, row] * plain + weights[1, row] * logged
            norm += plain**2 + logged**2
    return total, norm


@kernel
def predict(table: Array, weights: Array, rows: Array, values: Array, otherwise: float) -> float:
    """In the label's standard deviations from its mean."""
    unit, target = _log_unit(table, TARGET), table[TARGET]
    if unit == 0:
        return otherwise
    growth = math.expm1(min(unit * _activation(table, weights, rows, values)[0], moments.WILD))
    return float(min(max(target.mean * growth / target.spread, -moments.WILD), moments.WILD))


@kernel
def learn(table: Array, weights: Array, rows: Array, values: Array, y: float) -> None:
    if _log_unit(table, TARGET) == 0:
        return
    activation, norm = _activation(table, weights, rows, values)
    rate = min(NUMBER_RATE + 1.0 / (EARLY_LABELS + table[TARGET].count), MOST_CORRECTION / norm)
    step = rate * min(max(_logged(table, TARGET, y) - activation, -HUBER), HUBER)
    weights[0, INTERCEPT] += step
    for at, row in enumerate(rows):
        if row != NO_ROW:
            weights[0, row] += step * moments.standardised(table, row, values[at])
            weights[1, row] += step * _logged(table, row, values[at])
