"""Proper losses for probability estimates, and the maps between losses and divergences."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from . import _numeric as num
from ._numeric import Array, Function
from .divergences import Divergence, divergence_of


def _matching_prior(cost: float, prior: float) -> tuple[float, float]:
    """The prior at which 0-1 loss decides as this cost does at `prior`, and the ratio of their risks.

    The map is its own inverse, so it also gives the cost that matches a prior.
    """
    scale = (1 - cost) * prior + cost * (1 - prior)
    return (1 - cost) * prior / scale, scale


class ProperLoss:
    """A loss whose expectation is least when the estimate is the true probability of label 1.

    Build one with a class method, which derives everything from one definition. The constructor trusts its
    closed forms.

    Parameters
    ----------
    loss_0, loss_1
        The loss of an estimate when the label is 0, and when it is 1.
    weight
        w(c): how much the cost-weighted loss at each cost c counts in this one.
    masses
        The weight's point masses, {c: mass}.
    name
        What it is called when printed.

    Examples
    --------
    >>> square = ProperLoss.from_weight(lambda c: 2)
    >>> round(float(square.loss(label=1, estimate=0.7)), 2)
    0.09
    """

    def __init__(
        self,
        loss_0: Function,
        loss_1: Function,
        weight: Function,
        *,
        masses: Mapping[float, float] | None = None,
        name: str = "custom",
    ) -> None:
        self.name = name
        self.masses = dict(masses or {})
        self._loss_0, self._loss_1, self._weight = loss_0, loss_1, weight
        self._recipe: tuple[Callable[..., ProperLoss], tuple[Any, ...]] | None = None

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Closures cannot be pickled, so a loss is stored as the call that made it."""
        if LOSSES.get(self.name) is self:
            return loss_of, (self.name,)
        return self._recipe or super().__reduce_ex__(protocol)

    def _made_by(self, maker: Callable[..., ProperLoss], *arguments: Any) -> ProperLoss:
        self._recipe = maker, arguments
        return self

    def __repr__(self) -> str:
        return f"<ProperLoss {self.name}>"

    @classmethod
    def cost_weighted(cls, c: float) -> ProperLoss:
        """Say positive when the estimate is at least c; a false positive costs c, a false negative 1 - c."""
        c = float(num.within(c, "c"))
        return cls(
            lambda h: c * (h >= c),
            lambda h: (1 - c) * (h < c),
            lambda _: 0,
            masses={c: 1} if 0 < c < 1 else None,
            name=f"cost_weighted({c:g})",
        )._made_by(cls.cost_weighted, c)

    @classmethod
    def from_weight(cls, w: Function) -> ProperLoss:
        """The mixture of the cost-weighted losses with density w(c), by quadrature."""
        if not (num.apply(w, np.linspace(0.01, 0.99, 99)) >= 0).all():
            raise ValueError("the weight must not be negative")

        def side(density: Function) -> Function:
            """The integral of c * density(c) from 0; the other label is its mirror image."""

            def in_log_odds(u: float) -> float:
                c = math.exp(u) / (1 + math.exp(u))
                return float(c * density(c) * c * (1 - c))

            def from_half(h: float) -> float:  # log odds tame a weight that explodes at the ends
                return num.integrate(in_log_odds, 0, math.log(h / (1 - h)))

            if math.isinf(num.limit(np.vectorize(from_half), num.SLOPE_PROBES)):
                raise ValueError("the weight grows so fast near 0 or 1 that every loss is infinite")
            half = num.integrate(lambda c: c * density(c), 0, 0.5)
            inner = np.vectorize(lambda h: max(half + from_half(h), 0.0), otypes=[float])
            worst = cache(lambda: num.limit(inner, 1 - num.SLOPE_PROBES))
            return lambda h: num.with_ends(inner, h, {0: lambda: 0.0, 1: worst})

        loss_0, mirrored = side(w), side(lambda c: w(1 - c))
        return cls(loss_0, lambda h: mirrored(np.asarray(1 - h)), w)._made_by(cls.from_weight, w)

    @classmethod
    def from_bayes_risk(cls, bayes_risk: Function) -> ProperLoss:
        """The loss whose least risk is this smooth concave function: its tangents, read at 0 and 1."""
        grid = np.linspace(0.01, 0.99, 99)
        if not num.is_convex(grid, -num.apply(bayes_risk, grid)):
            raise ValueError("the Bayes risk must be finite and concave between 0 and 1")

        def derivative(h: Array, order: int) -> Array:
            return num.differentiate(bayes_risk, h, np.minimum(h, 1 - h), order)

        def side(label: int) -> Function:
            def tangent(h: Array) -> Array:
                return num.apply(bayes_risk, h) + (label - h) * derivative(h, 1)

            near = abs(label - np.array([2.0**-36, 2.0**-44, 2.0**-52]))
            ends = {
                float(label): lambda: num.limit(bayes_risk, near, -math.inf),
                1.0 - label: lambda: num.limit(tangent, abs(1 - label - num.SLOPE_PROBES)),
            }
            return lambda h: num.with_ends(tangent, h, ends)

        return cls(side(0), side(1), lambda c: -derivative(c, 2))._made_by(cls.from_bayes_risk, bayes_risk)

    @classmethod
    def from_divergence(cls, divergence: str | Divergence, prior: float = 0.5) -> ProperLoss:
        """A loss whose statistical information at this prior is the divergence. It may be negative."""
        d, pi = divergence_of(divergence), float(num.within(prior, "prior", ends=False))

        def ratio(h: Array) -> Array:
            return (1 - pi) * h / (pi * (1 - h))

        def loss_0(h: Array) -> Array:
            ends = {0: lambda: -d.at_zero, math.inf: lambda: float(d.conjugate(d.slope_at_infinity))}
            return num.with_ends(lambda t: t * d.derivative(t) - d.f(t), ratio(h), ends) / (1 - pi)

        def weight(c: float) -> Array:
            match, scale = _matching_prior(c, pi)
            return pi * (1 - pi) * d.weight(match) / scale**3

        costs = {_matching_prior(match, pi)[0]: mass for match, mass in d.masses.items()}
        masses = {c: mass / _matching_prior(c, pi)[1] for c, mass in costs.items()}
        loss = cls(loss_0, lambda h: -d.derivative(ratio(h)) / pi, weight, masses=masses, name=f"of {d.name}")
        return loss._made_by(cls.from_divergence, divergence, prior)

    def to_divergence(self, prior: float = 0.5) -> Divergence:
        """The divergence that equals this loss's statistical information at this prior."""
        pi = float(num.within(prior, "prior", ends=False))
        blind = float(self.bayes_risk(pi))

        def mixture(t: Array) -> Array:
            return pi * t + (1 - pi)

        def posterior(t: Array) -> Array:
            return pi * t / mixture(t)

        matches = [(*_matching_prior(c, pi), mass) for c, mass in self.masses.items()]
        return Divergence(
            lambda t: blind - mixture(t) * self.bayes_risk(posterior(t)),
            blind - (1 - pi) * float(self.bayes_risk(0)),
            -pi * float(self.bayes_risk(1)),
            derivative=lambda t: -pi * self.loss(1, posterior(t)),
            curvature=lambda t: (pi * (1 - pi)) ** 2 * self.weight(posterior(t)) / mixture(t) ** 3,
            masses={match: scale * mass for match, scale, mass in matches},
            name=f"of {self.name}",
        )

    def loss(self, label: ArrayLike, estimate: ArrayLike) -> Array:
        """The loss on a label, 0 or 1, of an estimate of the probability of 1."""
        if not np.isin(label, (0, 1)).all():
            raise ValueError("a label must be 0 or 1")
        return self.risk(label, estimate)

    def risk(self, eta: ArrayLike, estimate: ArrayLike) -> Array:
        """The expected loss of an estimate when label 1 has probability eta."""
        eta, h = num.within(eta, "eta"), num.within(estimate, "estimate")
        on_0, on_1 = num.apply(self._loss_0, h), num.apply(self._loss_1, h)
        return num.result(num.times(1 - eta, on_0) + num.times(eta, on_1))

    def bayes_risk(self, eta: ArrayLike) -> Array:
        """The least risk at eta, which the honest estimate attains."""
        return self.risk(eta, eta)

    def regret(self, eta: ArrayLike, estimate: ArrayLike) -> Array:
        """The risk beyond the least: the Bregman divergence of minus the Bayes risk."""
        risk, least = self.risk(eta, estimate), self.bayes_risk(eta)
        with np.errstate(invalid="ignore"):  # both can be infinite at an end
            return num.result(np.where(risk <= least, 0.0, risk - least))

    def weight(self, c: ArrayLike) -> Array:
        """w(c): how much the decision at cost c counts, apart from the point `masses`."""
        return num.result(num.apply(self._weight, num.within(c, "c")))


_STANDARD = (
    ProperLoss(lambda h: h**2, lambda h: (1 - h) ** 2, lambda _: 2, name="square"),
    ProperLoss(lambda h: -np.log1p(-h), lambda h: -np.log(h), lambda c: 1 / (c * (1 - c)), name="log"),
    ProperLoss(
        lambda h: np.sqrt(h / (1 - h)),
        lambda h: np.sqrt((1 - h) / h),
        lambda c: (c * (1 - c)) ** -1.5 / 2,
        name="boosting",
    ),
    ProperLoss(lambda h: h >= 0.5, lambda h: h < 0.5, lambda _: 0, masses={0.5: 2}, name="zero_one"),
)
LOSSES: dict[str, ProperLoss] = {loss.name: loss for loss in _STANDARD}


def loss_of(loss: str | ProperLoss) -> ProperLoss:
    """The loss of that name, or the object itself."""
    if isinstance(loss, ProperLoss):
        return loss
    if isinstance(loss, str) and loss in LOSSES:
        return LOSSES[loss]
    raise ValueError(f"unknown loss {loss!r}; give a ProperLoss or one of {', '.join(LOSSES)}")
