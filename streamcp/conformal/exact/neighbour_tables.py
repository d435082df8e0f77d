"""Each example's k nearest neighbours, of its own label and of the others.

`near[i, side]` holds example i's distances in ascending order, and `links[i, side]` the neighbours' slots. An
exact p-value scores every old example again with the new one among them. The new one can only displace the
farthest neighbour on one side, so with these tables that needs no search. When an example leaves the window,
only those linked to it search again.
"""

import numpy as np

from streamcp.conformal.compiled import Array, inlined, kernel
from streamcp.conformal.exact.ties import NOISE, tied

SAME, OTHER = 0, 1


@kernel
def distances_to(points: Array, count: int, vector: Array) -> Array:
    """Euclidean distances. One that is only rounding noise is 0, as a ratio would magnify it."""
    squares, size = np.zeros(count), 0.0
    for feature in range(len(vector)):
        value = vector[feature]
        size = max(size, abs(value))
        if feature < len(points):
            row = points[feature]
            for i in range(count):
                squares[i] += (row[i] - value) ** 2
        else:
            squares += value**2
    for i in range(count):
        distance = np.sqrt(squares[i])
        squares[i] = distance if distance > NOISE * size else 0.0
    return squares


@inlined
def _ratio(same: float, other: float) -> float:
    return same if same == 0.0 or same == np.inf else same / other


@inlined
def _offer(near: Array, links: Array, i: int, side: int, distance: float, slot: int) -> None:
    """The later offer wins a tie, so that duplicates do not all lean on the next example to be dropped."""
    at = near.shape[2] - 1
    if distance <= near[i, side, at]:
        while at > 0 and distance <= near[i, side, at - 1]:
            near[i, side, at], links[i, side, at] = near[i, side, at - 1], links[i, side, at - 1]
            at -= 1
        near[i, side, at], links[i, side, at] = distance, slot


@kernel
def _search(near: Array, links: Array, labels: Array, i: int, distances: Array, newest: int) -> None:
    near[i], links[i] = np.inf, -1
    count = len(distances)
    for step in range(newest + 1, newest + 1 + count):
        j = step if step < count else step - count
        if j != i:
            _offer(near, links, i, SAME if labels[j] == labels[i] else OTHER, distances[j], j)


@kernel
def admit(near: Array, links: Array, points: Array, labels: Array, slot: int, distances: Array) -> None:
    """Take in the example at `slot`. Those whose neighbour it overwrote search again."""
    count = len(distances)
    for i in range(count):
        if i == slot:
            continue
        bereft = False
        for at in range(near.shape[2]):
            bereft |= links[i, SAME, at] == slot or links[i, OTHER, at] == slot
        if bereft:
            _search(near, links, labels, i, distances_to(points, count, points[:, i].copy()), slot)
        else:
            _offer(near, links, i, SAME if labels[i] == labels[slot] else OTHER, distances[i], slot)
    _search(near, links, labels, slot, distances, slot)


@kernel
def _own_scores(labels: Array, distances: Array, candidates: int, k: int) -> Array:
    # A class's k nearest are all that any other class can need of it.
    near, links = np.full((candidates, 2, k), np.inf), np.zeros((candidates, 2, k), np.int32)
    for i in range(len(distances)):
        _offer(near, links, labels[i], SAME, distances[i], i)
    scores = np.empty(candidates)
    for code in range(candidates):
        for rival in range(candidates):
            if rival != code:
                for at in range(k):
                    _offer(near, links, code, OTHER, near[rival, SAME, at], 0)
        scores[code] = _ratio(near[code, SAME].sum(), near[code, OTHER].sum())
    return scores


@kernel
def rank_candidates(
    near: Array, labels: Array, distances: Array, in_category: Array, candidates: int, by_label: bool
) -> tuple[Array, Array, Array, Array]:
    """For each label code: the new example's score, and its peers that are greater, equal, and in all."""
    k = near.shape[2]
    own = _own_scores(labels, distances, candidates, k)
    greater = np.zeros(candidates, np.int64)
    equal, peers = greater + 1, greater + 1
    for i in range(len(distances)):
        if not in_category[i]:
            continue
        same = other = 0.0
        for at in range(k - 1):
            same += near[i, SAME, at]
            other += near[i, OTHER, at]
        # The new example can only displace the farthest neighbour, on one side or the other.
        last_same, last_other, label = near[i, SAME, k - 1], near[i, OTHER, k - 1], labels[i]
        as_friend = _ratio(same + min(last_same, distances[i]), other + last_other)
        as_rival = _ratio(same + last_same, other + min(last_other, distances[i]))
        for code in range(label if by_label else 0, label + 1 if by_label else candidates):
            score = as_friend if code == label else as_rival
            ties = tied(score, own[code], 0.0)
            peers[code] += 1
            equal[code] += ties
            greater[code] += (score > own[code]) & (not ties)
    return own, greater, equal, peers
