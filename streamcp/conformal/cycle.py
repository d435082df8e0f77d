"""How errors shift and spread with the hour of the day and the day of the week.

Three tables hold moving means of the error and of its size: by half hour, by half hour on weekdays and at
weekends, and by hour of the week. Each is shrunk towards the one before it until it has labels of its own. A slot
forgets once for each day on which it is visited, so its memory is some days long whether labels come by the
second or by the hour, and a wrong clock costs one visit.

The tables only make suggestions. Each has a weight that starts at 0, and grows as far as following it would have
made the issued intervals better. So a stream without a cycle gets none. The means learn from raw errors, and
never from the shift that they gave, which rules out a loop between the two.

`issue` writes a `season`: the time, the shift and stretch that `adaptive.py` is to apply, and the suggestions
behind them. All zeros stand for an event without a time. Times are in UTC, so a change to or from summer time
takes some days to learn.
"""

import math

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel

DAY, HALF_HOUR = 86_400.0, 1_800.0
TABLES, SPREADS = 3, 2  # the last table has too few labels in a slot to say anything of their size
BY_KIND_OF_DAY, BY_WEEK, SLOTS = 48, 144, 312  # where the second and third tables start, and the end
FIRST_LABELS = 50  # a key has no tables until then, which keeps a young one small

KEPT_SHARES = (0.92, 0.85, 0.8)  # of a slot's weight at each visit: rarer visits must forget faster
MEAN_PRIOR, SIZE_PRIOR = 1.0, 12.0  # labels: sizes are the noisier, having heavy tails
# For each day, and for each label: slow enough to leave the cycle alone.
LEVEL_RATE, MOST_LEVEL_RATE = 0.3, 0.05
GAP_RATE, SPREAD_RATE = 0.02, 0.01
OUTLIER, SIZE_LIMIT = 8.0, 4.0  # in usual sizes: the most that one label counts for
# Errors so much smaller than so many shifts show new units, and empty the tables.
DWARFED, DWARFED_RUN = 4.0, 12

FORGETTING, FORGETTING_DELAY = 0.06, 20.0  # the shift's weights remember 17·(20 + delay) labels
RIDGE, RIDGE_PER_DELAY = 30.0, 2.0  # holds them near 0 until the labels show a pattern
STRETCH_STEP, STEP_DELAY = 0.007, 5.0  # for the stretch's weights, and the delay that divides it by √2
# A weight above 1 undoes shrinkage that the cycle turns out not to need.
MOST_WEIGHT, MOST_LOG_STRETCH = 2.5, 1.5

TIME, SHIFT, LOG_STRETCH, OFFSETS = range(4)
LOG_SIZES = OFFSETS + TABLES
SEASON_SIZE = LOG_SIZES + SPREADS

CYCLE = np.dtype(
    [
        ("count", "i8"),
        ("dwarfed", "i8"),  # errors in a row that their shifts dwarfed
        ("last_time", "f8"),
        ("gap", "f8"),  # the mean time between labels, counting at most a day
        ("level", "f8"),  # the mean error over some days
        ("spread", "f8"),  # of errors about that
        ("surprise", "f8"),  # the mean size of what neither the shift nor the forecast foresaw
        ("shift_weights", "f8", TABLES),
        ("curvatures", "f8", TABLES),
        ("stretch_weights", "f8", SPREADS),
        ("means", "f8", SLOTS),
        ("sizes", "f4", SLOTS),  # as shares of `surprise`
        ("weights", "f4", SLOTS),
        ("days", "u2", SLOTS),  # of the last visit
    ]
)


@kernel
def _clip(value: float, limit: float) -> float:
    return min(max(value, -limit), limit)


@kernel
def _slots(time: float) -> tuple[int, int, int]:
    half_hour = min(int(time % DAY / HALF_HOUR), 47)
    weekday = int((time // DAY + 3) % 7)  # 1970 began on a Thursday
    return (
        half_hour,
        BY_KIND_OF_DAY + 48 * (weekday >= 5) + half_hour,
        BY_WEEK + 24 * weekday + half_hour // 2,
    )


@inlined
def issue(cycles: Array, time: float, season: Array) -> None:
    for at in range(SEASON_SIZE):
        season[at] = 0.0
    season[TIME] = time
    if time == 0 or len(cycles) == 0:
        return
    cycle, slots, mean, size = cycles[0], _slots(time), 0.0, 1.0
    for table in range(TABLES):
        slot = slots[table]
        weight = float(cycle.weights[slot])
        season[OFFSETS + table] = (cycle.means[slot] - mean) * weight / (weight + MEAN_PRIOR)
        mean += season[OFFSETS + table]
        season[SHIFT] += cycle.shift_weights[table] * season[OFFSETS + table]
        if table < SPREADS:
            own = (cycle.sizes[slot] * weight + size * SIZE_PRIOR) / (weight + SIZE_PRIOR)
            season[LOG_SIZES + table], size = math.log(own / size), own
            season[LOG_STRETCH] += cycle.stretch_weights[table] * season[LOG_SIZES + table]
    season[LOG_STRETCH] = _clip(season[LOG_STRETCH], MOST_LOG_STRETCH)


@inlined
def learn_weights(
    cycles: Array, season: Array, surprise: float, unit: float, expected: float, delay: float
) -> None:
    """One robust Newton step for the shift, and one gradient step on the Laplace likelihood for the stretch.

    `surprise` is in the `unit` of the issued interval, and `expected` is its recent size in that unit.
    """
    cycle, surprise = cycles[0], _clip(surprise, OUTLIER)
    robust, kept, norm = 2.0 / (2.0 + abs(surprise)), 1.0 - FORGETTING / (FORGETTING_DELAY + delay), 1.0
    for table in range(TABLES):
        norm += (season[OFFSETS + table] / unit) ** 2
    if not norm < 1e100:  # the errors' scale has collapsed, and the tables have yet to follow
        return
    for table in range(TABLES):
        offset = season[OFFSETS + table] / unit
        cycle.curvatures[table] = kept * cycle.curvatures[table] + robust * min(offset**2, OUTLIER**2)
        step = min(1.0 / (cycle.curvatures[table] + RIDGE + RIDGE_PER_DELAY * delay), 0.5 / norm)
        moved = cycle.shift_weights[table] + step * robust * surprise * offset
        cycle.shift_weights[table] = min(max(moved, 0.0), MOST_WEIGHT)
    excess = min(min(abs(surprise), SIZE_LIMIT) / expected, SIZE_LIMIT) - 1.0 if expected > 0 else 0.0
    for table in range(SPREADS):
        step = STRETCH_STEP / math.sqrt(1.0 + delay / STEP_DELAY)
        moved = cycle.stretch_weights[table] + step * excess * season[LOG_SIZES + table]
        cycle.stretch_weights[table] = min(max(moved, 0.0), MOST_WEIGHT)


@inlined
def learn_tables(cycles: Array, season: Array, error: float, surprise: float, scale: float) -> None:
    """Both errors are in the label's units, and `scale` is the size that was expected of them."""
    cycle, time = cycles[0], season[TIME]
    cycle.dwarfed = cycle.dwarfed + 1 if DWARFED * abs(error) < abs(season[SHIFT]) else 0
    if cycle.dwarfed == DWARFED_RUN:
        cycle.count = cycle.level = cycle.spread = 0
        for slot in range(SLOTS):
            cycle.means[slot] = cycle.weights[slot] = 0
    cycle.count += 1
    if cycle.count > 1:
        gap = min(abs(time - cycle.last_time), DAY)
        cycle.gap += max(GAP_RATE, 1.0 / (cycle.count - 1)) * (gap - cycle.gap)
    cycle.last_time = time
    rate = max(min(LEVEL_RATE * cycle.gap / DAY, MOST_LEVEL_RATE), 1.0 / cycle.count)
    reach = OUTLIER * max(cycle.spread, scale)
    cycle.surprise += rate * (min(abs(surprise), reach) - cycle.surprise)
    size = min(abs(surprise) / cycle.surprise, SIZE_LIMIT) if cycle.surprise > 0 else 1.0
    slots, day = _slots(time), int(time // DAY % 2**16)
    for table in range(TABLES):
        slot = slots[table]
        if cycle.days[slot] != day:
            cycle.days[slot] = day
            cycle.weights[slot] *= KEPT_SHARES[table]
        cycle.weights[slot] += 1
        cycle.means[slot] += _clip(error - cycle.level - cycle.means[slot], reach) / cycle.weights[slot]
        cycle.sizes[slot] += (size - cycle.sizes[slot]) / cycle.weights[slot]
    deviation = _clip(error - cycle.level, reach)
    cycle.level += rate * deviation
    cycle.spread += max(SPREAD_RATE, 1.0 / cycle.count) * (abs(deviation) - cycle.spread)
