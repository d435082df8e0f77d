"""The anchor bag: exact p-values against all earlier scores, in constant memory and free of units.

A detector needs each score's rank among all earlier ones, and cannot keep them all. So the first 255 scores
become `anchors`, largest first, and cut the line into 256 gaps. Each has a random number that breaks ties.
Later scores only add to their gap's count. `counts` holds those as a Fenwick tree, which sums the gaps before
any one in a few steps. Both arrays have a row for each bag, and the caller keeps the bag's size.

A new score finds its gap by binary search. A gap that has counted c scores has c + 1 places, and the score
takes a random one. Its p-value is the share of all places that come before, so a large score has a small one.

If the scores are exchangeable, the true rank is uniform over all places, and the order within a gap has never
been looked at. A random place serves as well as the true one, so the p-values are independent and uniform.
The price is power: a change that moves scores only within their gaps is not seen.
"""

import numpy as np

from streamcp.conformal.compiled import Array, grown, inlined

GAPS = 256  # more would take more memory, and in simulations found a change no sooner
ANCHOR = np.dtype([("score", "f8"), ("tie", "f4")])
FULL = 2**32 - 1  # a count would overflow, so the bag starts again
NO_COUNTS = np.zeros((0, GAPS), np.uint32)


def with_room(anchors: Array, counts: Array, bags: int, capacity: int) -> tuple[Array, Array]:
    """Each array has a row for each bag. Young bags count nothing yet, which keeps a young key small."""
    if capacity < GAPS:
        return grown(anchors, bags, capacity), NO_COUNTS
    return grown(anchors, bags, GAPS), grown(counts, bags, GAPS)


@inlined
def rank_and_add(
    anchors: Array, counts: Array, bag: int, size: int, score: float, tie_draw: float, place_draw: float
) -> float:
    """Return the p-value of a score that joins a bag of `size` others."""
    tie = np.float32(tie_draw)
    gap, end = 0, min(size, GAPS - 1)
    while gap < end:
        middle = (gap + end) // 2
        anchor = anchors[bag, middle]
        if anchor.score > score or (anchor.score == score and anchor.tie > tie):
            gap = middle + 1
        else:
            end = middle
    if size < GAPS - 1:
        for index in range(size, gap, -1):
            moved, source = anchors[bag, index], anchors[bag, index - 1]
            moved.score, moved.tie = source.score, source.tie
        anchors[bag, gap].score, anchors[bag, gap].tie = score, tie
        return (gap + place_draw) / (size + 1)
    if size == GAPS - 1:
        for index in range(GAPS):
            counts[bag, index] = 0
    above = _count_below(counts, bag, gap)
    within = _count_below(counts, bag, gap + 1) - above
    node = gap + 1
    while node <= GAPS:
        counts[bag, node - 1] += 1
        node += node & -node
    return (gap + above + place_draw * (within + 1)) / (size + 1)


@inlined
def _count_below(counts: Array, bag: int, gap: int) -> int:
    total = 0
    while gap > 0:
        total += int(np.int64(counts[bag, gap - 1]))
        gap -= gap & -gap
    return total
