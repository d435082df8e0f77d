"""Conformal prediction of a number from earlier numbers alone."""

from typing import Any

from streamcp.conformal import checks
from streamcp.conformal.exact.ridge import RidgeRegressor, _Fit


class MeanRegressor(RidgeRegressor):
    """Exact regions from each label's distance to the mean of all labels (Shafer and Vovk 2008, section 4.1).

    If the labels are exchangeable, a region misses with probability at most ε, and exactly ε when smoothed.
    Features are ignored: this is least squares with only an intercept.

    Parameters
    ----------
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> mean = MeanRegressor(0.05, smoothed=False)
    >>> for count in [17, 20, 10, 17, 12, 15, 19, 22, 17, 19, 14, 22, 18, 17, 13, 12, 18, 15, 17]:
    ...     mean.learn_one(None, count)
    >>> region = mean.predict_region().region
    >>> round(region.lower, 2), round(region.upper, 2)
    (10.0, 23.78)
    """

    def __init__(
        self, epsilon: checks.Epsilon = 0.1, *, window: int = 10_000, smoothed: bool = True, seed: int = 0
    ) -> None:
        super().__init__(epsilon, penalty=0.0, window=window, smoothed=smoothed, seed=seed)

    def _fit(self, x: dict[Any, Any], category: Any) -> _Fit:
        return super()._fit({}, category)

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        super()._learn({}, y, category)
