"""Marking as many events as possible for automatic handling, while their likeliest class is wrong at a target rate.

Fading counts by confidence say how often the likeliest class has been wrong. The cut is the lowest confidence above
which that rate is within the aim, with one more error counted for safety. The aim is the target, lowered while the
marked events have had more errors than it allows: that `DEBT` is what holds the rate under drift.
"""

from typing import Any

import numpy as np

from streamcp.conformal.compiled import Block, Direct, kernel, pack, unpack, vector
from streamcp.conformal.fitting.chances import Weight
from streamcp.conformal.fitting.probabilities import BINS, place_of

MEMORY = 50  # errors at the target rate, behind the counts
PATIENCE = 10.0  # errors: a debt of so many would take the aim to 0
LEAST_AIM, MOST_AIM = (
    0.25,
    1.25,
)  # times the target. Marking none would never pay the debt, nor show that it could
CUT, DEBT, EVENTS, ERRORS = 0, 1, 2, 2 + BINS


@Direct
@kernel
def _is_marked(block: int, confidence: float) -> bool:
    return bool(place_of(confidence) >= vector(block, 0, np.float64)[CUT])


@Direct
@kernel
def _learn(
    block: int, target: float, confidence: float, marked: int, wrong: int, weight: float, share: float
) -> None:
    state, heaviest = vector(block, 0, np.float64), weight / share
    for column in range(EVENTS, len(state)):
        state[column] *= 1.0 - share * target / MEMORY
    state[EVENTS + int(place_of(confidence))] += weight
    state[ERRORS + int(place_of(confidence))] += weight * wrong
    state[DEBT] = max(
        state[DEBT] + marked * weight * (wrong - target), (1.0 - MOST_AIM) * PATIENCE * heaviest
    )
    aim = target * max(1.0 - state[DEBT] / (PATIENCE * heaviest), LEAST_AIM)
    state[CUT], spare = BINS, -heaviest  # the errors that the events above the cut could still afford
    for place in range(BINS - 1, -1, -1):
        gain = aim * state[EVENTS + place] - state[ERRORS + place]
        if state[EVENTS + place] > 1e-9 and spare + gain >= 0:
            state[CUT] = place
        elif state[EVENTS + place] > 1e-9 and spare > 0:
            state[CUT] = place + 1 + spare / gain
        spare += gain


class Automation:
    __slots__ = ("_block",)

    def __init__(self, state: list[Any] | None = None) -> None:
        self._block = Block(unpack(state, "f8") if state else np.append(float(BINS), np.zeros(1 + 2 * BINS)))

    def is_marked(self, confidence: float) -> bool:
        return _is_marked.call(self._block.handle, confidence)

    def learn(self, target: float, confidence: float, marked: bool, wrong: bool, weight: Weight) -> None:
        _learn.call(
            self._block.handle, target, confidence, marked, wrong, 1 / (weight.chance or 1.0), weight.share
        )

    def state(self) -> list[Any]:
        return [pack(self._block[0])]
