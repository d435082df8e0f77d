"""Calibrated probabilities: a mixture of three forecasts, weighted by how likely each has made the recent labels.

1. The model's own, which cannot be bettered if it is calibrated already.
2. Platt's scaling, online: a softmax of slope·log p + a bias for each class. It needs few labels, and follows drift.
3. Venn–Abers (Vovk and Petej, 2014), for each class against the rest. The event joins the counts once as each label,
   an isotonic regression gives p₀ and p₁, and the forecast is p₁/(1 − p₀ + p₁). It can take any increasing shape.
   The counts are kept by bin, and fade.

The weights follow Bayes' rule with a fixed share, so the mixture's log loss stays near that of the best of the three.
"""

import math
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array, Block, Direct, grown, kernel, matrix, pack, unpack, vector

BINS = 64
LEAST = 1e-6  # a probability nearer to 0 than this counts as this
MEMORY = 5000  # labels behind the counts
SLOPE_MEMORY, BIAS_MEMORY = 1000, 100  # a class's rate drifts sooner than a model's confidence
RIDGE = 5.0  # holds the first steps back
SWITCH = 0.0005  # the chance that the best forecast changes at a label
OWN, PLATT, VENN_ABERS, FORECASTS = range(4)
# One row of state for the whole, and one for each class.
SLOPE, SLOPE_CURVATURE, TRUST = range(3)
BIAS, BIAS_CURVATURE, EVENTS, HITS = 0, 1, 2, 2 + BINS


@kernel
def place_of(probability: float) -> float:
    """From 0 to `BINS`. Bins are even in the log odds near a half, and widen in the tails."""
    odds = max(probability, LEAST) / max(1.0 - probability, LEAST)
    return BINS * (0.5 + 0.499 * math.asinh(math.log(odds) / 2) / math.asinh(-math.log(LEAST) / 2))


@kernel
def _isotonic_at(own: Array, at: int, label: float, pools: Array) -> float:
    """The fit in one bin, with one more event in it. A pool is its events, its hits, and its first bin."""
    top = 0
    for index in range(BINS):
        events, hits, first = (
            own[EVENTS + index] + (index == at),
            own[HITS + index] + label * (index == at),
            float(index),
        )
        if events > 1e-9:
            while top and pools[top - 1, 1] * events >= hits * pools[top - 1, 0]:
                top -= 1
                events, hits, first = events + pools[top, 0], hits + pools[top, 1], pools[top, 2]
            pools[top, 0], pools[top, 1], pools[top, 2] = events, hits, first
            top += 1
    while pools[top - 1, 2] > at:
        top -= 1
    return float(pools[top - 1, 1] / pools[top - 1, 0])


@Direct
@kernel
def _forecast(block: int, places: bytes, given: bytes, written: bytearray) -> None:
    """Write a row for each forecast, and one for their mixture."""
    whole, table = vector(block, 0, np.float64), matrix(block, 1, np.float64)
    rows, chances = np.frombuffer(places, np.int64), np.frombuffer(given, np.float64)
    found, pools = np.frombuffer(written, np.float64).reshape(FORECASTS + 1, -1), np.empty((BINS, 3))
    for at in range(len(rows)):
        own, chance, place = table[rows[at]], max(chances[at], LEAST), int(place_of(chances[at]))
        low, high = _isotonic_at(own, place, 0.0, pools), _isotonic_at(own, place, 1.0, pools)
        found[OWN, at], found[VENN_ABERS, at] = chance, high / (1.0 - low + high)
        found[PLATT, at] = math.exp(whole[SLOPE] * math.log(chance) + own[BIAS])
    for kind in range(FORECASTS):
        total = 0.0
        for at in range(len(rows)):
            total += found[kind, at]
        for at in range(len(rows)):
            found[kind, at] /= total
            found[FORECASTS, at] += whole[TRUST + kind] * found[kind, at]


@Direct
@kernel
def _learn(
    block: int, places: bytes, given: bytes, issued: bytes, label: int, share: float, delay: float
) -> None:
    whole, table = vector(block, 0, np.float64), matrix(block, 1, np.float64)
    rows, chances = np.frombuffer(places, np.int64), np.frombuffer(given, np.float64)
    found = np.frombuffer(issued, np.float64).reshape(FORECASTS + 1, -1)
    mean = square = total = 0.0
    for at in range(len(rows)):
        own, hit, scaled = table[rows[at]], at == label, found[PLATT, at]
        for column in range(EVENTS, len(own)):
            own[column] *= 1.0 - share / MEMORY
        place, log_chance = int(place_of(chances[at])), math.log(max(chances[at], LEAST))
        own[EVENTS + place] += share
        own[HITS + place] += share * hit
        # Newton's steps. Labels in flight repeat one correction, so a delay lengthens the memory.
        own[BIAS_CURVATURE] += share * (
            2 * scaled * (1 - scaled) - own[BIAS_CURVATURE] / (BIAS_MEMORY + 10 * delay)
        )
        own[BIAS] = min(
            max(own[BIAS] + share * (hit - scaled) / (own[BIAS_CURVATURE] + RIDGE + delay), -20.0), 20.0
        )
        mean, square = mean + scaled * log_chance, square + scaled * log_chance**2
    slope = math.log(max(chances[label], LEAST)) - mean
    whole[SLOPE_CURVATURE] += share * (
        square - mean**2 - whole[SLOPE_CURVATURE] / (SLOPE_MEMORY + 10 * delay)
    )
    step = share * slope / (whole[SLOPE_CURVATURE] + slope**2 + RIDGE + delay)
    whole[SLOPE] = min(max(whole[SLOPE] + step, 0.0), 10.0)
    for kind in range(FORECASTS):
        whole[TRUST + kind] *= max(found[kind, label], 1e-100) ** (share / (1.0 + delay) ** 0.25)
        total += whole[TRUST + kind]
    switch = SWITCH * share / (1.0 + delay)
    for kind in range(FORECASTS):
        whole[TRUST + kind] = (1 - switch) * whole[TRUST + kind] / total + switch / FORECASTS


class Probabilities:
    """Row 0 of the table stays blank, for a class that it has yet to meet."""

    __slots__ = ("_block", "_rows")

    def __init__(self, classes: list[Any] | None = None, *arrays: list[Any]) -> None:
        self._rows = {name: row for row, name in enumerate(classes or (), 1)}
        # Venn–Abers starts at a half whatever the model says, so it has to earn its weight.
        least = SWITCH / FORECASTS
        fresh = np.array([1.0, 0.0, 0.5, 0.5 - least, least]), np.zeros((1, HITS + BINS))
        self._block = Block(*([unpack(array, "f8") for array in arrays] or fresh))

    def _inputs(self, classes: tuple[Any, ...], chances: tuple[float, ...]) -> tuple[int, bytes, bytes]:
        rows = np.array([self._rows.get(name, 0) for name in classes], np.int64)
        return self._block.handle, rows.tobytes(), np.array(chances, float).tobytes()

    def forecast(
        self, classes: tuple[Any, ...], chances: tuple[float, ...]
    ) -> tuple[tuple[float, ...], bytes]:
        """The calibrated probabilities, and what `learn` wants back."""
        written = bytearray(8 * (FORECASTS + 1) * len(classes))
        _forecast.call(*self._inputs(classes, chances), written)
        return tuple(memoryview(written).cast("d")[FORECASTS * len(classes) :]), bytes(written)

    def learn(
        self,
        classes: tuple[Any, ...],
        chances: tuple[float, ...],
        issued: bytes,
        y: Any,
        share: float,
        delay: float,
    ) -> None:
        if not all(map(self._rows.__contains__, classes)):
            for name in classes:
                self._rows.setdefault(name, len(self._rows) + 1)
            self._block.replace({1: grown(self._block[1], len(self._rows) + 1, HITS + BINS)})
        _learn.call(*self._inputs(classes, chances), issued, classes.index(y), share, delay)

    def state(self) -> list[Any]:
        return [list(self._rows), *map(pack, self._block.arrays())]
