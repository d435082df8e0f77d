"""Moving what is kept for each ε to other levels."""

import math
from typing import Any

import numpy as np
from msgspec import structs

from streamcp.conformal.compiled import Array
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals, LabelSet

Levels = tuple[float, ...]


def kept(old: Levels, new: Levels) -> list[tuple[int, int]]:
    """Each level that is in both, as its old place and its new one."""
    return [(old.index(epsilon), at) for at, epsilon in enumerate(new) if epsilon in old]


def moved_bits(masks: Array, old: Levels, new: Levels, added: bool) -> Array:
    """Masks with a bit for each level. `added` is the bit of a new one."""
    moved = np.full(len(masks), sum(added << at for at, epsilon in enumerate(new) if epsilon not in old))
    for was, at in kept(old, new):
        moved |= (masks.astype(np.int64) >> was & 1) << at
    return moved


def with_levels(prediction: Prediction[Any], new: Levels, classifies: bool) -> Prediction[Any]:
    """A level that it was not issued at gets an unbounded region, and is warming up."""
    issued = prediction.regions
    regions = [
        issued.get(epsilon)
        or (
            LabelSet(epsilon, prediction.classes, True)
            if classifies
            else Intervals(epsilon, ((-math.inf, math.inf),), True)
        )
        for epsilon in new
    ]
    is_cold = not issued.keys() >= set(new) or (
        prediction.warming_up and any(region.unbounded for region in regions)
    )
    return structs.replace(prediction, levels=tuple(regions), warming_up=is_cold)
