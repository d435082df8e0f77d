"""The Gaussian linear model as an on-line compression model."""

import math
from collections import deque
from typing import Any

from streamcp.conformal import checks
from streamcp.conformal.exact.least_squares import LeastSquares
from streamcp.conformal.exact.predictor import ExactPredictor
from streamcp.conformal.exact.sweep import EVERYTHING, intervals
from streamcp.conformal.exact.ties import NOISE
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals


class GaussianLinear:
    """Labels are linear in the features, with independent Gaussian noise (Shafer and Vovk 2008, section 5.3).

    Given the summary (X, X'y, y'y), the latest label's studentised residual has Student's law, so p-values are
    independent and uniform. The objects need not be exchangeable. Each category has a model of its own.

    Parameters
    ----------
    intercept
        Whether to fit a constant term.

    Examples
    --------
    >>> model = GaussianLinear()
    >>> for y in (1.0, 2.0, 3.0):
    ...     model.add(({}, y), None)
    >>> [round(value, 3) for value in model.rank(({}, 6.0), None, 1.0)]
    [3.464, 0.074]
    """

    def __init__(self, *, intercept: bool = True) -> None:
        self.intercept = bool(intercept)
        self._fits: dict[Any, LeastSquares] = {}
        self._order: deque[Any] = deque()

    def __len__(self) -> int:
        return len(self._order)

    def add(self, example: tuple[Any, Any], category: Any = None) -> None:
        fit = self._fit(category)
        fit.add(example[0] or {}, example[1])
        self._fits[category] = fit
        self._order.append(category)

    def drop_oldest(self) -> None:
        category = self._order.popleft()
        self._fits[category].drop_oldest()
        if not self._fits[category].rows:
            del self._fits[category]

    def law(self, x: dict[Any, Any], category: Any = None) -> tuple[float, float, int, float]:
        """The centre, scale and degrees of freedom of the next label, and the size of the labels so far.

        The scale is infinite if the examples do not determine the centre or leave no degree of freedom.
        """
        fit = self._fit(category)
        point, leverage, rank, _ = fit.project(x)
        freedom = len(fit.rows) - rank
        if freedom < 1 or leverage == math.inf:
            return point, math.inf, freedom, 0.0
        size = float(abs(fit.rows.labels).max())
        deviation = float(fit.factor()[-1, -1]) / math.sqrt(freedom)
        stretch = math.sqrt(1 + leverage)
        return point, deviation * stretch if deviation > NOISE * size else 0.0, freedom, size * stretch

    def rank(self, example: tuple[Any, Any], category: Any, tie_share: float) -> tuple[float, float]:
        """The absolute studentised residual and its p-value. Where the summary fixes the label, all ties."""
        from scipy.special import stdtr

        point, scale, freedom, size = self.law(example[0] or {}, category)
        error = abs(example[1] - point)
        if scale == math.inf or (scale == 0 and error <= NOISE * (size + abs(point))):
            return 0.0, tie_share
        score = error / scale if scale else math.inf
        return score, 2 * float(stdtr(freedom, -score))

    def state(self) -> list[Any]:
        return [list(self._order), [[category, fit.state()] for category, fit in self._fits.items()]]

    def restore(self, state: list[Any]) -> None:
        order, fits = state
        self._order, self._fits = deque(map(_hashable, order)), {}
        for category, saved in fits:
            fit = self._fits[_hashable(category)] = LeastSquares(0.0, self.intercept)
            fit.restore(saved)

    def _fit(self, category: Any) -> LeastSquares:
        return self._fits.get(category) or LeastSquares(0.0, self.intercept)


def _hashable(category: Any) -> Any:
    return tuple(category) if type(category) is list else category


class GaussianRegressor(ExactPredictor):
    """The classical prediction interval of least squares. With no features, it is Fisher's interval.

    If `GaussianLinear` holds, an interval misses with probability exactly ε. That is a stronger assumption
    about the noise than the other predictors make, and in return two labels give a bounded interval at any ε.
    The region is the whole line for an object that the examples say nothing about, such as a new text value.

    Parameters
    ----------
    epsilon
        The error rate, or several.
    intercept
        Whether to fit a constant term.
    window
        How many of the latest examples are kept.
    seed
        Fixes the random draws.

    Examples
    --------
    >>> fisher = GaussianRegressor(0.05)
    >>> for count in [17, 20, 10, 17, 12, 15, 19, 22, 17, 19, 14, 22, 18, 17, 13, 12, 18, 15, 17]:
    ...     fisher.learn_one(None, count)
    >>> region = fisher.predict_region().region
    >>> round(region.lower, 2), round(region.upper, 2)
    (9.4, 23.65)
    """

    _regresses = True

    def __init__(
        self, epsilon: checks.Epsilon = 0.1, *, intercept: bool = True, window: int = 10_000, seed: int = 0
    ) -> None:
        super().__init__(epsilon, window=window, seed=seed)
        self._model = GaussianLinear(intercept=intercept)

    def _predict(self, x: dict[Any, Any], category: Any, seq: int, tie_share: float) -> Prediction[Intervals]:
        from scipy.special import stdtrit

        point, scale, freedom, size = self._model.law(x, category)
        levels = []
        for epsilon in self.epsilons:
            spans = EVERYTHING
            if scale < math.inf:
                radius = -scale * float(stdtrit(freedom, epsilon / 2))
                spans = [(-radius, radius)]
            levels.append(intervals(epsilon, spans, point, size))
        return Prediction(point, tuple(levels), freedom < 1, seq, category, x=x)

    def _rank(self, x: dict[Any, Any], y: Any, category: Any, tie_share: float) -> tuple[float, float]:
        return self._model.rank((x, y), category, tie_share)

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        self._model.add((x, y), category)
        if len(self._model) > self.window:
            self._model.drop_oldest()

    def _options(self) -> list[Any]:
        return [self._model.intercept]

    def _examples_state(self) -> Any:
        return self._model.state()

    def _restore_examples(self, state: Any) -> None:
        self._model.restore(state)
