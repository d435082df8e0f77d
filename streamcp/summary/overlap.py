"""Noticing errors that overlap in time, which make the monitors slower."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from streamcp.conformal import score_row
from streamcp.conformal.compiled import Array
from streamcp.engine.results import Results
from streamcp.settings import Settings

BLOCK = 1024
LONGEST = BLOCK // 4
FEWEST = 200
MOST_MEASURED = 1000  # monitors: each takes up to 10 kB, and this many are enough for a hint
STRONG, FADED = 0.5, 0.05


class Overlap:
    """The rank autocorrelation of one monitor's errors, summed over blocks. Ranks shrug off outliers."""

    __slots__ = ("_block", "_sums")

    def __init__(self) -> None:
        self._block = array("d")
        self._sums: Array | None = None

    def add(self, errors: Iterable[float]) -> None:
        block = self._block
        block.extend(errors)
        while len(block) >= BLOCK:
            self._sums = self._with_block()
            del block[:BLOCK]

    def suggestion(self) -> tuple[int, float] | None:
        """If neighbours are strongly correlated: the lag at which that has faded, and their correlation."""
        sums = self._with_block() if len(self._block) >= FEWEST else self._sums
        if sums is None or sums[0] <= 0 or sums[1] < STRONG * sums[0]:
            return None
        faded = np.flatnonzero(sums <= FADED * sums[0])
        return int(faded[0]) if len(faded) else LONGEST, float(sums[1] / sums[0])

    def _with_block(self) -> Array:
        errors = np.array(self._block[:BLOCK])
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


class Overlaps:
    """Each key and Mondrian category has its own monitor, which sees only its own errors."""

    def __init__(self, settings: Settings) -> None:
        self._column = score_row.ERROR if settings.classifies else score_row.RESIDUAL
        self._is_split = bool(settings.fields.key or settings.conformal.mondrian)
        self._of: dict[tuple[str | None, Any], Overlap] = {}

    def add(self, results: Results) -> None:
        scores = results.scores()
        is_warm = scores[:, score_row.WARMING_UP] == 0
        errors, grouped = scores[is_warm, self._column].tolist(), defaultdict(list)
        if self._is_split:
            monitors = zip(results.outcome_keys, results.categories, strict=True)
            for monitor, error in zip(compress(monitors, is_warm.tolist()), errors, strict=True):
                grouped[monitor].append(error)
        else:
            grouped[None, None] = errors
        for monitor, own in grouped.items():
            if monitor in self._of or len(self._of) < MOST_MEASURED:
                (self._of.get(monitor) or self._of.setdefault(monitor, Overlap())).add(own)

    def stride_hint(self) -> dict[str, Any] | None:
        """One stride serves all keys, so the key that needs the longest decides."""
        found = [(hint, key) for (key, _), errors in self._of.items() if (hint := errors.suggestion())]
        if not found:
            return None
        (stride, correlation), key = max(found, key=lambda item: (item[0], item[1] or ""))
        keys = len({key for _, key in found})
        return {"stride": stride, "key": key, "autocorrelation": round(correlation, 3), "keys": keys}
