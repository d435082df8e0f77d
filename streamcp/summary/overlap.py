"""Noticing errors that overlap in time, which monitors take for change unless `monitor.stride` thins them."""

from array import array

import numpy as np

from streamcp.conformal.compiled import Array

BLOCK = 1024
LONGEST = BLOCK // 4
FEWEST = 200
STRONG, FADED = 0.5, 0.05


class Overlap:
    """The rank autocorrelation of one monitor's errors, summed over blocks. Ranks shrug off outliers."""

    __slots__ = ("_block", "_sums")

    def __init__(self) -> None:
        self._block = array("d")
        self._sums: Array | None = None

    def add(self, error: float) -> None:
        self._block.append(error)
        if len(self._block) == BLOCK:
            self._sums = self._with_block()
            del self._block[:]

    def add_all(self, errors: Array) -> None:
        while len(errors):
            room = BLOCK - len(self._block)
            self._block.frombytes(errors[:room][:-1].tobytes())
            self.add(errors[:room][-1])
            errors = errors[room:]

    def suggestion(self) -> tuple[int, float] | None:
        """If neighbours are strongly correlated: the lag at which that has faded, and their correlation."""
        sums = self._with_block() if len(self._block) >= FEWEST else self._sums
        if sums is None or sums[0] <= 0 or sums[1] < STRONG * sums[0]:
            return None
        faded = np.flatnonzero(sums <= FADED * sums[0])
        return int(faded[0]) if len(faded) else LONGEST, float(sums[1] / sums[0])

    def _with_block(self) -> Array:
        errors = np.array(self._block)
        order = np.argsort(errors)
        ordered, ranks = errors[order], np.empty(len(errors))
        # Ties share their mean rank.
        starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        ties = np.diff(starts, append=len(errors))
        ranks[order] = np.repeat((starts + ties / 2) / len(errors) - 0.5, ties)
        # Padding keeps the end of the block from wrapping round to its start.
        spectrum = np.fft.rfft(ranks, BLOCK + LONGEST)
        sums: Array = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:LONGEST].copy()
        return sums if self._sums is None else sums + self._sums
