"""A plain test martingale over conformal p-values."""

import math

import numpy as np

from streamcp.conformal.compiled import OwnsArrays

_EXPONENTS = np.array([0.1, 0.3, 0.5, 0.7, 0.85, 0.95])


class ConformalMartingale(OwnsArrays):
    """Rejects exchangeability by mistake with probability at most `alpha`, however long it runs.

    It splits its capital among the bets k·p^(k − 1), which gain on small p-values. The guarantee is Ville's
    inequality. It needs each p-value to be uniform, or larger, given the earlier ones: an exact predictor's
    are, with prompt labels and until its window is full. Quiet events drain the capital, so the later a
    change comes, the longer it takes to find. `ValidityMonitor` does not age like that.

    Parameters
    ----------
    alpha
        The greatest chance of ever rejecting by mistake.

    Examples
    --------
    >>> martingale = ConformalMartingale(alpha=0.05)
    >>> [martingale.update(p) for p in (0.6, 0.01, 0.002, 0.9)]
    [False, False, True, True]
    """

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise ValueError(f"alpha is a probability between 0 and 1; got {alpha!r}")
        self.alpha = alpha
        self.rejected = False
        self._log_capitals = np.full(len(_EXPONENTS), -math.log(len(_EXPONENTS)))

    @property
    def log_capital(self) -> float:
        """The natural logarithm of the capital, which starts at 1."""
        return float(np.logaddexp.reduce(self._log_capitals))

    def update(self, p_value: float) -> bool:
        """Return whether the capital has ever reached 1/alpha."""
        if p_value is None or not 0 <= p_value <= 1:
            raise ValueError(f"a p-value lies between 0 and 1; got {p_value!r}")
        self._log_capitals += np.log(_EXPONENTS) + (_EXPONENTS - 1) * math.log(max(p_value, 1e-300))
        self.rejected |= self.log_capital >= -math.log(self.alpha)
        return self.rejected
