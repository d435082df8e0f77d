"""Two tests on a model's losses: whether it has got worse, and whether another is better.

Both are free of units. A loss is the size of an error, or one minus the chance that was given to the right class.
"""

import math

import numpy as np
from msgspec import Struct

from streamcp.conformal.compiled import Array, Direct, kernel

# A watch is these floats. `USUAL` is the mean of `COUNT` losses, and `BEFORE` what it was at the last alarm.
COUNT, USUAL, EXCESS, SHORTFALL, BEFORE, WATCH_SIZE = range(6)
FEWEST, MEMORY = 100, 500  # losses behind `USUAL`
# A CUSUM of losses, in usual ones. It takes 11 gross errors in a row, or 100 that are twice as large.
TOLERATED, MOST_RATIO, ALARM = 1.5, 6.0, 50.0
# Another finds losses that have collapsed. The labels have then shrunk, and beside them the model may be far worse.
COLLAPSED, COLLAPSE_ALARM = 0.4, 20.0

STAKES = (0.05, 0.15, 0.5)  # shares of wealth, for small differences and large ones
SCALE_RATE = 0.02


@kernel
def take_if_calm(watch: Array, loss: float) -> bool:
    """False, and nothing is changed, if this is the loss that shows the model to have got worse."""
    if watch[COUNT] >= FEWEST and watch[USUAL] > 0:
        ratio = min(loss / watch[USUAL], MOST_RATIO)
        excess, shortfall = watch[EXCESS] + ratio - TOLERATED, watch[SHORTFALL] + COLLAPSED - ratio
        if excess >= ALARM or shortfall >= COLLAPSE_ALARM:
            return False
        watch[EXCESS], watch[SHORTFALL], loss = max(excess, 0.0), max(shortfall, 0.0), ratio * watch[USUAL]
    watch[COUNT] += 1
    watch[USUAL] += (loss - watch[USUAL]) / min(watch[COUNT], MEMORY)
    return True


@Direct
@kernel
def has_worsened(packed: bytearray, loss: float) -> bool:
    """After an alarm, the losses that follow become the usual ones."""
    watch = np.frombuffer(packed, np.float64)
    if take_if_calm(watch, loss):
        return False
    watch[BEFORE] = watch[USUAL]
    watch[COUNT] = watch[USUAL] = watch[EXCESS] = watch[SHORTFALL] = 0.0
    return True


class PairedTest(Struct, array_like=True):
    """Bets that the second of two models has the smaller losses, by more than a margin.

    Each pair's difference is scaled by the size of earlier losses, and clipped. While its mean given the past is at
    most 0, the wealth from any one start reaches w with probability at most 1/w. The bets start afresh whenever they
    are behind, so a model that was worse at first is not held to that. Over n pairs the bound is then n/w. With a
    `floor`, the fresh bets start from less: if those starts sum to at most 1, the bound is 1/w for ever.
    """

    count: int = 0
    first: float = 0.0
    second: float = 0.0
    """Each one's recent mean loss."""
    log_wealths: list[float] = []

    def take(
        self,
        first: float,
        second: float,
        margin: float,
        most: float,
        floor: float = 0.0,
        power: float = 1.0,
    ) -> float:
        """Return the logarithm of the wealth. No bet's grows past `most`, so that old gains do not last.

        A `power` below 1 tempers the payoffs, for differences that come in runs. The bounds still hold.
        """
        scale = self.first + self.second
        lead = min(max(((1 - margin) * first - second) / scale, -1.0), 1.0) if scale > 0 else 0.0
        self.log_wealths = [
            min(max(wealth + power * math.log1p(stake * lead), floor), most)
            for stake, wealth in zip(STAKES, self.log_wealths or [floor] * len(STAKES), strict=True)
        ]
        self.count += 1
        rate = max(SCALE_RATE, 1 / self.count)
        self.first += rate * (first - self.first)
        self.second += rate * (second - self.second)
        return max(self.log_wealths) - math.log(len(STAKES))
