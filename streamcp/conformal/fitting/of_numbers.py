"""Fitting intervals: the order in which the other files act on a calibrator's own, and what each learns from a label.

    spread -> the calibrator's interval -> groups -> the prior -> side, bounds, whole numbers

The calibrator's tracker is told whether the finished region missed, so the rate that it holds is the one users see.
"""

import math
from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.conformal.fitting import borrowing, support
from streamcp.conformal.fitting.distribution import Distribution
from streamcp.conformal.fitting.groups import Groups
from streamcp.conformal.fitting.options import Fit
from streamcp.conformal.fitting.spread import Spread
from streamcp.conformal.levels import Levels
from streamcp.conformal.prediction import Extras, Frame, Prediction
from streamcp.conformal.regions import Intervals

Answers = dict[float, float | None]


class NumberFitting:
    __slots__ = ("_distributions", "_errors", "groups", "spread")

    def __init__(self, state: Sequence[Any] = ()) -> None:
        self.spread, self.groups = msgspec.convert(state[:2] or [[], []], tuple[Spread, Groups])
        distributions, errors = state[2:] or ((), ())
        # Each by Mondrian category.
        self._distributions = {category: Distribution(*own) for category, *own in distributions}
        self._errors: dict[Any, list[float]] = dict(errors)  # as a `Loan` takes them

    def state(self) -> list[Any]:
        distributions = [[category, *own.state()] for category, own in self._distributions.items()]
        return [self.spread, self.groups, distributions, list(self._errors.items())]

    def loan(
        self, fit: Fit, point: float, category: Any, settled: int, epsilons: Levels
    ) -> borrowing.Loan | None:
        if fit.prior is None or not borrowing.weight(min(epsilons), settled):
            return None
        return borrowing.Loan(fit.prior, point, self._errors.get(category, (0, 0.0)))

    def regions(
        self,
        fit: Fit,
        side: support.Side,
        epsilons: Levels,
        ends: Sequence[float],
        groups: tuple[str, ...],
        loan: borrowing.Loan | None,
        settled: int,
    ) -> tuple[tuple[Intervals, ...], bool]:
        """From the calibrator's own `ends`. Also returns whether any is borrowed."""
        regions, is_borrowed = [], False
        for at, (epsilon, widening) in enumerate(
            zip(epsilons, self.groups.widenings(groups, epsilons), strict=True)
        ):
            lower, upper = ends[2 * at], ends[2 * at + 1]
            if widening and upper < math.inf:
                more = min((upper - lower) / 2 * math.expm1(widening), 1e300)
                lower, upper = lower - more, upper + more
            if loan and (weight := borrowing.weight(epsilon, settled)):
                tail = epsilon / 2 if side == "both" else epsilon
                low, high = loan.quantile(tail), loan.quantile(1 - tail)
                if math.isfinite(high - low):
                    lower, upper, is_borrowed = (
                        _blended(lower, low, weight),
                        _blended(upper, high, weight),
                        True,
                    )
            regions.append(support.region(epsilon, lower, upper, side, fit))
        return support.nested(regions), is_borrowed

    def distribution(
        self, fit: Fit, frame: Frame, category: Any, loan: borrowing.Loan | None
    ) -> tuple[Answers, Answers]:
        """The quantiles, and the chances of exceeding. A prior answers until the key can do so in full."""
        if not (fit.quantiles or fit.thresholds):
            return {}, {}
        own, width = self._distributions.get(category) or Distribution(), max(frame.width, 1e-100)
        cuts = [support.cut_for(threshold, fit) for threshold in fit.thresholds]
        found: list[Any] = own.read(fit.quantiles, [(cut - frame.expected) / width for cut in cuts])
        values, chances = (
            [frame.expected + frame.width * score for score in found[: len(fit.quantiles)]],
            found[len(fit.quantiles) :],
        )
        if loan and any(map(math.isnan, found)):
            values = list(map(loan.quantile, fit.quantiles))
            chances = [float(cut < 0) if math.isinf(cut) else loan.exceeds(cut) for cut in cuts]
        return (
            {
                share: support.nearest(value, fit) if math.isfinite(value) else None
                for share, value in zip(fit.quantiles, values, strict=True)
            },
            {
                threshold: chance if chance == chance else None
                for threshold, chance in zip(fit.thresholds, chances, strict=True)
            },
        )

    def learn(
        self, fit: Fit, prediction: Prediction[Intervals], extras: Extras, y: float, window: int, delay: float
    ) -> None:
        """From a label that was sampled."""
        category = prediction.category
        if frame := extras.frame:
            self.spread.learn(frame, y, delay)
            if (fit.quantiles or fit.thresholds) and frame.width > 0:
                own = self._distributions.get(category) or self._distributions.setdefault(
                    category, Distribution()
                )
                own.add(min(max((y - frame.expected) / frame.width, -1e100), 1e100), window)
        if fit.prior and extras.borrowed:
            errors = self._errors.setdefault(category, [0, 0.0])
            errors[0] += 1
            errors[1] += min(
                abs(y - prediction.point) / borrowing.usual_error(fit.prior, prediction.point), 1e100
            )


def _blended(own: float, borrowed: float, weight: float) -> float:
    return own + weight * (borrowed - own) if math.isfinite(own) else borrowed
