"""A window of the latest scores, kept in sorted and in arrival order.

A window is an array of two rows, with `seen`, the number of scores ever added. The sorted row gives a rank by
binary search. The other is a ring, which says what score leaves next. Adding to a full window shifts only the
scores between the one that leaves and the one that comes.
"""

import numpy as np

from streamcp.conformal.compiled import Array, inlined

SORTED, ARRIVED = 0, 1
FIRST_CAPACITY = 16


@inlined
def p_value(window: Array, seen: int, score: float, tie_share: float) -> float:
    """(greater + tie_share·equal)/n, where the new score counts itself among the equal."""
    kept = min(seen, window.shape[1])
    scores = window[SORTED, :kept]
    above = np.searchsorted(scores, score, side="right")
    equal = 1 + above - np.searchsorted(scores, score, side="left")
    return float((kept - above + tie_share * equal) / (kept + 1))


@inlined
def add_score(window: Array, seen: int, score: float) -> None:
    capacity = window.shape[1]
    scores = window[SORTED]
    slot = seen % capacity
    hole = seen if seen < capacity else int(np.searchsorted(scores, window[ARRIVED, slot]))
    window[ARRIVED, slot] = score
    place = int(np.searchsorted(scores[: min(seen, capacity)], score))
    if place > hole:
        place -= 1
        for index in range(np.uint64(hole), np.uint64(place)):
            scores[index] = scores[index + np.uint64(1)]
    else:
        for index in range(hole, place, -1):
            scores[np.uint64(index)] = scores[np.uint64(index - 1)]
    scores[place] = score


def capacity_for(count: int, limit: int) -> int:
    """Arrays grow in four steps to each doubling, so that a young key stays small."""
    step = max(FIRST_CAPACITY, (1 << (count - 1).bit_length()) // 8)
    return min(limit, max(1, -(-count // step)) * step)
