"""Nonconformity scores from class probabilities. Larger is stranger.

"probability" is one minus the class's own. "adaptive_set" is the total probability of the likelier classes,
plus a random share of its own, which spreads misses more evenly over easy and hard examples. The choice
changes the sets, and not their guarantee.
"""

from streamcp.conformal.compiled import Array, inlined

SCORES = ("probability", "adaptive_set")
# A proper loss is any Python code, so its scores are worked out beforehand and given to the kernels.
PROBABILITY, ADAPTIVE_SET, GIVEN = range(len(SCORES) + 1)


@inlined
def class_score(kind: int, probabilities: Array, own: float, share: float) -> float:
    """Score a class whose probability is `own`."""
    if kind == PROBABILITY:
        return 1.0 - own
    likelier = 0.0
    for probability in probabilities:
        if probability > own:
            likelier += probability
    return likelier + share * own
