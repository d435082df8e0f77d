"""How far a stream is from independent, and so how much less each of its events says.

The detectors' thresholds suit independent events. Real errors come in runs and real inputs wander, and the mean of n
such events varies as much as that of n/τ independent ones. Raising each payoff to the power 1/τ allows for that. By
Jensen's inequality its mean then stays at most 1 on independent events too, so the bound on false alarms holds at
any τ.

τ is measured only when a detector alarms, from the events before the change that it has found. A stream that shows no
dependence keeps τ = 1, and so loses no speed. Otherwise the capital is taken down to what it would have been, and the
detector goes on.
"""

import numpy as np
from scipy.special import fdtrc, ndtri

from streamcp.conformal.compiled import Array

SIGNIFICANCE = 0.0005  # at each of up to a dozen scales
FEWEST_BLOCKS = 4
NOTABLE = 1.3  # an inflation, or a rise in it, that is smaller is within the estimate's own error
FADES_EVERY = 16_384  # events: τ then halves, so that it can fall as well as rise


def inflation(seqs: Array, values: Array, age: int, later: Array | None = None) -> float:
    """τ, for a mean over `age` events. The rows may be any sample of the events, in order.

    At each scale, a one-way analysis of variance gives the correlation within blocks of that many events. Where the
    rows are too few to reach the scale of `age`, the last correlation is taken to hold that far. A short history may
    not show that there is dependence at all, so the values since the change, `later`, can help with that.
    """
    if len(values) < 2 or not (total := float(((values - values.mean()) ** 2).sum())) > 0:
        return 1.0
    is_shown, found, scale, correlation = later is not None and are_linked(values, later), 1.0, 2, 0.0
    while scale <= max(age, 2):
        blocks = (seqs[-1] - seqs) // scale
        starts = np.flatnonzero(np.append(True, blocks[1:] != blocks[:-1]))
        if len(starts) < FEWEST_BLOCKS:
            found = max(found, 1 + (age - 1) * correlation)
            break
        correlation, chance = _within_blocks(values, starts, total)
        is_shown |= chance <= SIGNIFICANCE
        found, scale = max(found, 1 + (scale - 1) * correlation), 2 * scale
    return found if is_shown and found >= NOTABLE else 1.0


def are_linked(*stretches: Array) -> bool:
    """Whether neighbours within them are correlated beyond chance."""
    centred = [(each - each.mean()) / each.std() for each in stretches if len(each) > 2 and each.std() > 1e-9]
    pairs = sum(len(each) - 1 for each in centred)
    return bool(pairs and sum(each[1:] @ each[:-1] for each in centred) > -ndtri(SIGNIFICANCE) * pairs**0.5)


def _within_blocks(values: Array, starts: Array, total: float) -> tuple[float, float]:
    """The correlation, and the chance of one as large among independent values."""
    rows, blocks, sizes = len(values), len(starts), np.diff(starts, append=len(values))
    if rows == blocks:
        return 0.0, 1.0
    between = float((np.add.reduceat(values - values.mean(), starts) ** 2 / sizes).sum())
    ratio = between / (blocks - 1) / max((total - between) / (rows - blocks), 1e-12 * total)
    size = (rows - (sizes**2).sum() / rows) / (blocks - 1)
    return float((ratio - 1) / (ratio + size - 1)), float(fdtrc(blocks - 1, rows - blocks, ratio))


def allow_for(needed: float, capitals: Array, dependences: Array) -> bool:
    """Temper the bets of an alarm, in place. Returns whether that was needed, so that the alarm does not stand."""
    allowed = 1.0 + float(dependences.max())
    if needed <= NOTABLE * allowed:
        return False
    capitals **= allowed / needed
    dependences[:] = needed - 1.0
    return True
