"""A predictive distribution: the latest errors, each in the units of its own interval, laid around the new one.

Quantiles and chances are read from one sorted window, so quantiles never cross and the two agree. With window
calibration this is a split conformal predictive system (Vovk and others, 2018).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Block, Direct, grown, kernel, matrix, pack, unpack
from streamcp.conformal.window import SORTED, add_score, capacity_for

GROSS, BURST, RECENT = (
    10.0,
    6,
    32,
)  # mean errors; and more of those among the latest than a heavy tail would give
FEWEST = 9  # errors, before any chance is given


@Direct
@kernel
def _read(block: int, seen: int, shares: int, asked: bytearray) -> None:
    """Replace so many shares by their quantiles, and the cuts after them by their chances, or else by NaN."""
    window, values = matrix(block, 0, np.float64), np.frombuffer(asked, np.float64)
    kept = min(seen, window.shape[1])
    scores = window[SORTED, :kept]
    for at in range(len(values)):
        if at < shares:
            place = values[at] * (kept + 1) - 1
            values[at] = math.nan
            if -1e-9 <= place <= kept - 1 + 1e-9:
                below = int(place)
                low, high = scores[below], scores[min(below + 1, kept - 1)]
                values[at] = min(low + max(place - below, 0.0) * (high - low), high)
        elif math.isinf(values[at]):
            values[at] = values[at] < 0
        else:
            above = kept - np.searchsorted(scores, values[at], side="right")
            values[at] = (above + 0.5) / (kept + 1) if kept >= FEWEST else math.nan


@Direct
@kernel
def _add(block: int, seen: int, score: float) -> None:
    add_score(matrix(block, 0, np.float64), seen, score)


class Distribution:
    __slots__ = ("_block", "_gross", "_room", "seen")

    def __init__(self, seen: int = 0, gross: int = 0, window: list[Any] | None = None) -> None:
        self.seen, self._block = seen, Block(unpack(window, "f8") if window else np.zeros((2, 0)))
        self._gross = gross  # a bit for each of the latest errors
        self._room = self._block[0].shape[1]

    def read(self, shares: Sequence[float], cuts: Sequence[float]) -> list[float]:
        asked = bytearray(np.array([*shares, *cuts]).data)
        _read.call(self._block.handle, self.seen, len(shares), asked)
        return memoryview(asked).cast("d").tolist()  # type: ignore[return-value]

    def is_in_burst(self, score: float) -> bool:
        """Also notes it. The scale soon takes in a run of gross errors, so here they would count twice."""
        self._gross = (self._gross << 1 | (abs(score) > GROSS)) % 2**RECENT
        return abs(score) > GROSS and self._gross.bit_count() > BURST

    def add(self, score: float, most: int) -> None:
        if self.seen >= self._room < most:
            self._room = capacity_for(self.seen + 1, most)
            self._block.fill(grown(self._block[0], 2, self._room))
        _add.call(self._block.handle, self.seen, score)
        self.seen += 1

    def state(self) -> list[Any]:
        return [self.seen, self._gross, pack(self._block[0])]
