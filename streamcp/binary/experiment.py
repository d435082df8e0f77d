"""A binary experiment: one observation, drawn from the positive class P or the negative class Q."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from . import _numeric as num
from ._numeric import Array
from .divergences import Divergence, divergence_of
from .losses import ProperLoss, loss_of


class Experiment:
    """Two distributions over the same cells. A prior is always the probability of the positive class, p.

    Parameters
    ----------
    p, q
        Each cell's probability under the positive class, and under the negative one.

    Examples
    --------
    >>> round(float(Experiment([0.8, 0.2], [0.4, 0.6]).bayes_risk(prior=0.5)), 2)
    0.3
    """

    def __init__(self, p: ArrayLike, q: ArrayLike) -> None:
        self.p, self.q = num.distributions(p, q)

    def __repr__(self) -> str:
        return f"Experiment({self.p.tolist()}, {self.q.tolist()})"

    @classmethod
    def from_samples(
        cls, positives: Iterable[float | str], negatives: Iterable[float | str], bins: int = 10
    ) -> Experiment:
        """The frequencies of two samples, with no correction for their size.

        Text has a cell for each value, in sorted order. So have numbers with at most `bins` distinct
        values; others are cut at the quantiles of the pooled sample, never between equal values.
        """
        if not isinstance(bins, Integral) or bins < 1:
            raise ValueError(f"bins must be a positive whole number, not {bins!r}")
        first, second = list(positives), list(negatives)
        if not first or not second:
            raise ValueError("each sample needs at least one value")
        pooled = first + second
        text = all(isinstance(value, str) for value in pooled)
        if not text and not all(isinstance(x, Real | np.bool_) and not math.isnan(x) for x in pooled):
            raise ValueError("the samples must be all text or all numbers, with none missing")
        _, cells, counts = np.unique(np.array(pooled), return_inverse=True, return_counts=True)
        if not text and len(counts) > bins:
            # Binning by mid-rank keeps a value that fills most of the sample apart from its neighbours.
            ranks = (np.cumsum(counts) - counts / 2) * bins // len(pooled)
            cells = np.unique(ranks, return_inverse=True)[1][cells]
        p, q = (np.bincount(part, minlength=cells.max() + 1) for part in np.split(cells, [len(first)]))
        return cls(p / len(first), q / len(second))

    def divergence(self, divergence: str | Divergence) -> float:
        """The divergence of p from q."""
        return divergence_of(divergence)(self.p, self.q)

    def posterior(self, prior: float = 0.5) -> Array:
        """The probability of the positive class in each cell; the prior in a cell that never occurs."""
        mixture = self._mixture(prior)
        return np.asarray(
            np.divide(prior * self.p, mixture, out=np.full(len(self.p), float(prior)), where=mixture > 0)
        )

    def bayes_risk(self, prior: ArrayLike = 0.5) -> Array:
        """The least probability of naming the wrong class, at one prior or at each of several."""
        pi = num.within(prior, "prior")[..., None]
        return num.result(np.minimum(pi * self.p, (1 - pi) * self.q).sum(axis=-1))

    def risk(self, loss: str | ProperLoss, estimate: ArrayLike, prior: float = 0.5) -> float:
        """The expected loss of an estimate for each cell, or of one estimate for all."""
        if np.shape(estimate) not in ((), self.p.shape):
            raise ValueError(f"give one estimate, or one for each of the {len(self.p)} cells")
        return float(
            num.times(self._mixture(prior), loss_of(loss).risk(self.posterior(prior), estimate)).sum()
        )

    def information(self, loss: str | ProperLoss, prior: float = 0.5) -> float:
        """Statistical information: how far seeing the observation lowers the least risk."""
        regrets = loss_of(loss).regret(self.posterior(prior), prior)
        return float(num.times(self._mixture(prior), regrets).sum())

    def divergence_by_integral(self, divergence: str | Divergence) -> float:
        """The divergence again, as the 0-1 information integrated over priors with the weight γ."""
        d = divergence_of(divergence)
        only_q, only_p = self.q[self.p == 0].sum(), self.p[self.q == 0].sum()
        if (only_q and math.isinf(d.at_zero)) or (only_p and math.isinf(d.slope_at_infinity)):
            return math.inf  # quadrature cannot tell that an integral diverges

        def information(pi: float) -> float:
            # min(pi, 1 - pi) less the Bayes risk, without the cancellation that a large weight would magnify
            lead = pi * self.p - (1 - pi) * self.q
            return float(np.maximum(lead if pi < 0.5 else -lead, 0).sum())

        kinks = np.unique(
            np.append(1 - self.posterior(0.5), 0.5).round(14)
        )  # no information lies beyond these
        smooth = sum(
            num.integrate(lambda pi: information(pi) * d.weight(pi), a, b) for a, b in pairwise(kinks)
        )
        return float(smooth + sum(mass * information(pi) for pi, mass in d.masses.items()))

    def information_by_integral(self, loss: str | ProperLoss, prior: float = 0.5) -> float:
        """The information again, as the cost-weighted information integrated over costs with the weight w."""
        # Costs and priors differ by a change of variable, which the map to a divergence makes.
        return self.divergence_by_integral(loss_of(loss).to_divergence(prior))

    def _mixture(self, prior: float) -> Array:
        pi = float(num.within(prior, "prior"))
        return pi * self.p + (1 - pi) * self.q
