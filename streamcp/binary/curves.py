"""Two views of what tests can achieve: ROC curves, and risk against the cost of a false positive."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ._numeric import Array
from .experiment import Experiment


@dataclass(frozen=True, eq=False)
class RocCurve:
    """Rates of false and true positives, rising from (0, 0) to (1, 1) and joined by straight lines.

    Examples
    --------
    >>> RocCurve.from_estimates([0.1, 0.4, 0.35, 0.8], labels=[0, 0, 1, 1]).area
    0.75
    """

    fp: Array
    tp: Array

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> RocCurve:
        """The Neyman–Pearson curve: that of the likelihood ratio, which no test beats."""
        p, q = np.asarray(experiment.p), np.asarray(experiment.q)
        # The angle orders cells as p/q does, without dividing by zero.
        return cls._ranked(np.arctan2(p, q), p, q)

    @classmethod
    def from_estimates(cls, estimates: ArrayLike, labels: ArrayLike) -> RocCurve:
        """The curve of any score that is higher for label 1. Tied scores share one segment."""
        scores, positive = _labelled(estimates, labels)
        if positive.min() == positive.max():
            raise ValueError("a ROC curve needs both labels")
        return cls._ranked(scores, positive, 1 - positive)

    @classmethod
    def from_bayes_risk(cls, bayes_risk: Callable[[float], float], fp: ArrayLike) -> RocCurve:
        """The Neyman–Pearson curve, at the rates `fp`, of a concave 0-1 Bayes risk of the prior."""

        def ceiling(rate: float, log_prior: float) -> float:
            prior = float(np.exp(log_prior))
            return 1 + ((1 - prior) * rate - float(bayes_risk(prior))) / prior

        rates = np.union1d(_unit(fp, "rates"), [0, 1])
        # One valley is all that the search needs, and the logarithm reaches the small priors.
        power = [_minimum(partial(ceiling, rate), -25.0, 0.0) for rate in rates]
        return cls(np.r_[0.0, rates], np.r_[0.0, np.clip(power, 0, 1)])

    @classmethod
    def _ranked(cls, scores: Array, positive: Array, negative: Array) -> RocCurve:
        _, group = np.unique(-scores, return_inverse=True)
        fp, tp = (np.r_[0.0, np.cumsum(np.bincount(group, mass))] for mass in (negative, positive))
        return cls(fp / fp[-1], tp / tp[-1])

    @property
    def area(self) -> float:
        """The chance that a positive outranks a negative, with ties counting half."""
        return float(np.diff(self.fp) @ (self.tp[1:] + self.tp[:-1]) / 2)

    def power(self, fp: ArrayLike) -> Array:
        """The rate of true positives at each rate of false ones; the top, where the curve is vertical."""
        rate = _unit(fp, "rates")
        left = np.searchsorted(self.fp, rate, side="right") - 1
        run, rise = np.diff(self.fp, append=2.0), np.diff(self.tp, append=1.0)
        return np.asarray(self.tp[left] + (rate - self.fp[left]) / run[left] * rise[left])[()]

    def bayes_risk(self, prior: ArrayLike) -> Array:
        """The least 0-1 risk of any test on the curve, for each prior."""
        return 2 * self.risk(0.5, prior)

    def risk(self, cost: ArrayLike, prior: ArrayLike) -> Array:
        """The least cost-weighted risk of any test on the curve; costs and priors broadcast."""
        c, pi = np.broadcast_arrays(_unit(cost, "costs"), _unit(prior, "priors"))
        least = [
            np.min((1 - share) * price * self.fp + share * (1 - price) * (1 - self.tp))
            for price, share in zip(c.flat, pi.flat, strict=True)
        ]
        return np.reshape(least, c.shape)[()]


@dataclass(frozen=True, eq=False)
class RiskCurves:
    """Risk at each cost c, where a false positive costs c and a false negative 1 - c.

    `estimator` decides "positive" when the estimate is at least c, `bayes` decides as well as
    possible, and `prior_only` ignores the observation.

    Examples
    --------
    >>> curves = RiskCurves.from_estimates([0.1, 0.4, 0.35, 0.8], labels=[0, 0, 1, 1], costs=[0.5])
    >>> curves.estimator.tolist(), curves.prior_only.tolist()
    ([0.125], [0.25])
    """

    costs: Array
    estimator: Array
    bayes: Array
    prior_only: Array
    prior: float

    @classmethod
    def from_experiment(
        cls, experiment: Experiment, prior: float, costs: ArrayLike, estimates: ArrayLike | None = None
    ) -> RiskCurves:
        """The curves for one estimate per cell; by default the true posterior."""
        _unit(prior, "priors")
        positive, negative = prior * np.asarray(experiment.p), (1 - prior) * np.asarray(experiment.q)
        mixture = positive + negative
        posterior = positive / np.where(mixture > 0, mixture, 1)
        chosen = posterior if estimates is None else _unit(estimates, "estimates")
        if chosen.shape != posterior.shape:
            raise ValueError("give one estimate for each cell")
        return cls._weighed(costs, prior, chosen, posterior, positive, negative)

    @classmethod
    def from_estimates(cls, estimates: ArrayLike, labels: ArrayLike, costs: ArrayLike) -> RiskCurves:
        """The curves on a sample. `bayes` is the best order-keeping recalibration, in hindsight."""
        scores, positive = _labelled(_unit(estimates, "estimates"), labels)
        n = len(scores)
        return cls._weighed(costs, float(positive.mean()), scores, scores, positive / n, (1 - positive) / n)

    @classmethod
    def _weighed(
        cls, costs: ArrayLike, prior: float, estimates: Array, ranking: Array, ones: Array, zeros: Array
    ) -> RiskCurves:
        def errors(scores: Array) -> tuple[Array, Array, Array]:
            cuts, group = np.unique(scores, return_inverse=True)
            missed, cleared = (np.r_[0.0, np.cumsum(np.bincount(group, mass))] for mass in (ones, zeros))
            return cuts, cleared[-1] - cleared, missed

        c = _unit(costs, "costs").ravel()
        cuts, alarms, misses = errors(estimates)
        below = np.searchsorted(cuts, c)
        estimator = c * alarms[below] + (1 - c) * misses[below]
        _, alarms, misses = errors(ranking)
        bayes = np.array([np.min(price * alarms + (1 - price) * misses) for price in c])
        return cls(c, estimator, bayes, np.minimum((1 - prior) * c, prior * (1 - c)), prior)

    def roc_lines(self, fp: ArrayLike) -> Array:
        """For each cost (a row), the true-positive rates at `fp` that would give the estimator's risk."""
        c = self.costs[:, None]
        if self.prior == 0 or (c == 1).any():
            raise ValueError("where misses cost nothing, a risk says nothing about true positives")
        alarms = (1 - self.prior) * c * _unit(fp, "rates").ravel()
        return 1 + (alarms - self.estimator[:, None]) / (self.prior * (1 - c))


def _minimum(function: Callable[[float], float], low: float, high: float) -> float:
    """The least value of a function with one valley, by golden-section search."""
    at_ends = min(function(low), function(high))
    golden = (math.sqrt(5) - 1) / 2
    left, right = high - golden * (high - low), low + golden * (high - low)
    at_left, at_right = function(left), function(right)
    for _ in range(48):
        if at_left < at_right:
            high, right, at_right = right, left, at_left
            left = high - golden * (high - low)
            at_left = function(left)
        else:
            low, left, at_left = left, right, at_right
            right = low + golden * (high - low)
            at_right = function(right)
    return min(at_ends, at_left, at_right)


def _unit(values: ArrayLike, what: str) -> Array:
    array = np.asarray(values, dtype=float)
    if not ((array >= 0) & (array <= 1)).all():
        raise ValueError(f"{what} must lie in [0, 1]")
    return array


def _labelled(estimates: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    scores, positive = np.asarray(estimates, dtype=float), np.asarray(labels, dtype=float)
    if scores.ndim != 1 or scores.shape != positive.shape or not scores.size:
        raise ValueError("give one label for each estimate, and at least one of each")
    if np.isnan(scores).any() or not np.isin(positive, (0, 1)).all():
        raise ValueError("estimates must be numbers, and labels 0 or 1")
    return scores, positive
