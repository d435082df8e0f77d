"""Curves, information and costs, from the labels counted in each bin of probability."""

from typing import Any

import numpy as np

from streamcp.binary.bounds import regret_bound
from streamcp.binary.losses import LOSSES
from streamcp.conformal.compiled import Array
from streamcp.settings.sections import Costs

_TAIL = np.array([float(f"{digit}e-{power}") for power in (6, 5, 4, 3) for digit in (1, 2, 5)])
COSTS = np.concatenate([_TAIL, np.arange(1, 100) / 100, (1 - _TAIL[::-1]).round(6)])
ROC_STEPS = 200


class Binned:
    """`counts` has a row of negatives and a row of positives. Bin i + 1 starts at `edges[i]`."""

    def __init__(self, edges: Array, counts: Array) -> None:
        self._edges, self._counts = edges, counts
        self._events = int(counts.sum())
        self.prior = int(counts[1].sum()) / self._events
        self._below = np.concatenate([np.zeros((2, 1)), counts.cumsum(axis=1)], axis=1)
        self._pools = _isotonic(counts)

    def information(self, loss: str) -> float:
        """How far below the prior's loss the recalibrated probabilities get."""
        return max(
            0.0, _least_loss(loss, self._pools.sum(axis=1, keepdims=True)) - _least_loss(loss, self._pools)
        )

    def auc(self) -> float | None:
        if not 0 < self.prior < 1:
            return None
        negatives, positives = self._counts / self._below[:, -1:]
        return float(positives @ (negatives.cumsum() - negatives / 2))

    def roc(self) -> dict[str, list[float]] | None:
        if not 0 < self.prior < 1:
            return None
        rates = (1 - self._below / self._below[:, -1:])[:, ::-1]
        # Points are evenly spread along the curve, so that a steep start keeps its detail.
        along = np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, ROC_STEPS + 1))
        false, true = np.unique(rates[:, np.concatenate([along, np.maximum(along - 1, 0)])], axis=1)
        return {"false_positive_rate": false.tolist(), "true_positive_rate": true.tolist()}

    def risk_curve(self) -> dict[str, list[float]]:
        names = ("model", "prior", "recalibrated")
        curves = zip(*map(self._risks, COSTS.tolist()), strict=True)
        return {"cost": COSTS.tolist()} | dict(zip(names, map(list, curves), strict=True))

    def decisions(self, costs: Costs, log_loss: float) -> dict[str, Any] | None:
        if (threshold := costs.threshold) is None:
            return None
        scale, cut = (costs.false_positive or 0.0) + (costs.false_negative or 0.0), self._cut(threshold)
        realised, prior, best = self._risks(threshold)
        # A pool across the threshold would hide wrong decisions from the log loss, and break the bound.
        pools = np.concatenate([_isotonic(self._counts[:, :cut]), _isotonic(self._counts[:, cut:])], axis=1)
        log_regret = max(0.0, log_loss - _least_loss("log", pools))
        false_positives, false_negatives = self._mistakes(threshold)
        return {
            "threshold": threshold,
            "false_positives": false_positives,
            "false_negatives": false_negatives,
            "mean_cost": scale * realised,
            "prior_cost": scale * prior,
            "recalibrated_cost": scale * best,
            "log_loss_regret": log_regret,
            "regret_bound": scale * regret_bound("log", threshold, log_regret),
        }

    def _cut(self, threshold: float) -> int:
        return int(np.searchsorted(self._edges, threshold, side="right"))

    def _mistakes(self, threshold: float) -> tuple[int, int]:
        negatives, positives = self._below[:, self._cut(threshold)]
        return int(self._below[0, -1] - negatives), int(positives)

    def _risks(self, cost: float) -> tuple[float, float, float]:
        """Of the model, the prior and the recalibration, if mistakes cost `cost` and 1 - `cost`."""
        false_positives, false_negatives = self._mistakes(cost)
        best = np.minimum(cost * self._pools[0], (1 - cost) * self._pools[1]).sum()
        return (
            (cost * false_positives + (1 - cost) * false_negatives) / self._events,
            min(cost * (1 - self.prior), (1 - cost) * self.prior),
            float(best) / self._events,
        )


def _isotonic(counts: Array) -> Array:
    """Pool neighbouring bins until the share of positives rises from each pool to the next."""
    pools: list[tuple[int, int]] = []
    for negatives, positives in counts[:, counts.any(axis=0)].T.tolist():
        while pools and pools[-1][1] * negatives >= positives * pools[-1][0]:
            last = pools.pop()
            negatives, positives = negatives + last[0], positives + last[1]
        pools.append((negatives, positives))
    return np.array(pools, np.int64).reshape(-1, 2).T


def _least_loss(loss: str, pools: Array) -> float:
    """The mean loss when each pool is given its own share of positives."""
    sizes = pools.sum(axis=0)
    return float(np.average(LOSSES[loss].bayes_risk(pools[1] / sizes), weights=sizes))
