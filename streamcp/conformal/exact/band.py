"""Classification by the band that best separates two classes along one feature."""

import math
from typing import Any, Literal

import numpy as np

from streamcp.conformal import checks
from streamcp.conformal.compiled import Array
from streamcp.conformal.exact.classifier import ExactClassifier, Rank
from streamcp.conformal.exact.ties import tied

LOW, HIGH = 0, 1


def separating_band(values: Array, is_high: Array) -> tuple[float, float]:
    """The values a ≤ b with the fewest highs below b and lows above a; then the widest; then the lowest."""
    edges = np.unique(values)
    highs_below = np.searchsorted(np.sort(values[is_high]), edges)
    lows_above = np.count_nonzero(~is_high) - np.searchsorted(np.sort(values[~is_high]), edges, "right")
    # Widening never mends a mistake, so each best band is a best point, stretched while that is free.
    mistakes = highs_below + lows_above
    best = np.flatnonzero(mistakes == mistakes.min())
    starts, ends = edges[best], edges[np.searchsorted(highs_below, highs_below[best], "right") - 1]
    widest, scale = float((ends - starts).max()), float(np.abs(edges).max())
    return next(
        (a, b) for a, b in zip(starts.tolist(), ends.tolist(), strict=True) if tied(b - a, widest, scale)
    )


class SeparatingBandClassifier(ExactClassifier):
    """The one-feature support vector machine of Shafer and Vovk 2008, section 4.3.

    An example scores 0 on its own side of the band, 1 within it, and ∞ on the wrong side. If the examples
    are exchangeable, each set misses with probability at most ε, and exactly ε with smoothing.

    Parameters
    ----------
    low, high
        The label that goes with low values of the feature, and the one that goes with high values.
    mondrian
        With "label", the error rate holds within each label.
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> classifier = SeparatingBandClassifier("cat", "dog", epsilon=0.2, smoothed=False)
    >>> for size, label in ((1, "cat"), (2, "cat"), (7, "dog"), (8, "dog")):
    ...     classifier.learn_one({"size": size}, label)
    >>> classifier.predict_region({"size": 9}).p_values
    {'cat': 0.2, 'dog': 1.0}
    """

    def __init__(
        self,
        low: Any,
        high: Any,
        epsilon: checks.Epsilon = 0.1,
        *,
        mondrian: Literal["label"] | None = None,
        window: int = 10_000,
        smoothed: bool = True,
        seed: int = 0,
    ) -> None:
        if low == high:
            raise ValueError(f"low and high must be different labels; both are {low!r}")
        self.low, self.high = low, high
        super().__init__(
            epsilon, mondrian=mondrian, classes=(low, high), window=window, smoothed=smoothed, seed=seed
        )

    def _checked(self, y: Any) -> Any:
        checks.one_of("the label", y, self.low, self.high)
        return super()._checked(y)

    def _vector(self, x: dict[Any, Any]) -> Array:
        vector = super()._vector(x)
        if len(vector) > 1:
            raise ValueError(f"a separating band takes one feature, always the same; got {list(x)}")
        return vector

    def _compare(self, vector: Array, in_category: Array) -> list[Rank]:
        # Summing over at most one feature reads a missing one as 0.
        values = np.append(self._points[:, : self._count].sum(axis=0), vector.sum())
        ranks = []
        for code in (LOW, HIGH):
            is_high = np.append(self._labels[: self._count], code) == HIGH
            a, b = separating_band(values, is_high)
            right, wrong = (
                np.where(is_high, values >= b, values <= a),
                np.where(is_high, values < a, values > b),
            )
            scores = np.where(right, 0.0, np.where(wrong, math.inf, 1.0))
            ranks.append(self._among_peers(scores[:-1], float(scores[-1]), code, in_category, 0.0))
        return [*ranks, (math.inf, 0, 0, 1)]  # no third label is possible

    def _options(self) -> list[Any]:
        return list(self._declared)
