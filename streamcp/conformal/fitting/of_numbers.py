"""Fitting intervals: the order in which the other files act on a calibrator's own, and what each learns from a label.

    spread -> the calibrator's interval -> groups -> the prior -> side, bounds, whole numbers

The calibrator sees each error in units of its stretch. Its tracker is told whether the finished region missed, so
the rate that it holds is the one users see.
"""

import math
import struct
from collections.abc import Sequence
from typing import Any

import msgspec

from streamcp.conformal import checks, intervals
from streamcp.conformal.compiled import DRAW_SAMPLE, Block, uniform
from streamcp.conformal.fitting import borrowing, support
from streamcp.conformal.fitting.chances import Weight
from streamcp.conformal.fitting.distribution import Distribution
from streamcp.conformal.fitting.groups import Groups
from streamcp.conformal.fitting.options import Fit, Given
from streamcp.conformal.fitting.spread import Spread, centre_and_spread
from streamcp.conformal.levels import Levels
from streamcp.conformal.prediction import NO_EXTRAS, Extras, Frame, Outcome, Prediction
from streamcp.conformal.regions import Intervals

Answers = dict[float, float | None]


class Terms(msgspec.Struct, frozen=True):
    """A calibrator's settings."""

    fit: Fit
    side: support.Side
    epsilons: Levels
    is_adaptive: bool
    window: int

    def origin(self, centre: float) -> float:
        """The point that the calibrator is given. Only an adaptive one learns from its level."""
        return centre if self.is_adaptive else 0.0


class NumberFitting:
    __slots__ = ("_distributions", "_errors", "_groups", "_spread")

    def __init__(self, state: Sequence[Any] = ()) -> None:
        self._spread, self._groups = msgspec.convert(state[:2] or [[], []], tuple[Spread, Groups])
        distributions, errors = state[2:] or ((), ())
        # Each by Mondrian category.
        self._distributions = {category: Distribution(*own) for category, *own in distributions}
        self._errors: dict[Any, list[float]] = dict(errors)  # as a `Loan` takes them

    def state(self) -> list[Any]:
        distributions = [[category, *own.state()] for category, own in self._distributions.items()]
        return [self._spread, self._groups, distributions, list(self._errors.items())]

    def issue(
        self, terms: Terms, group: Block, ticket: bytearray, point: float | None, category: Any, given: Given
    ) -> tuple[tuple[Intervals, ...], Extras, float]:
        """Fill the ticket. Also returns the point, which is the quantiles' middle if there was none."""
        centre, spread, repairs = centre_and_spread(point or 0.0, given)
        point = centre if point is None else point
        origin, stretch = terms.origin(centre), self._spread.stretch(spread, terms.is_adaptive)
        expected, width = intervals.issue_expecting.call(
            group.handle, origin, checks.time(given.time), ticket
        )
        frame = Frame(centre, spread, stretch, centre + stretch * (expected - origin), stretch * width)
        settled, *ends = struct.unpack_from(f"{1 + 2 * len(terms.epsilons)}d", ticket)
        loan = None
        if terms.fit.prior and borrowing.weight(min(terms.epsilons), settled):
            loan = borrowing.Loan(terms.fit.prior, point, self._errors.get(category, (0, 0.0)))
        regions, is_borrowed = [], False
        for at, widening in enumerate(self._groups.widenings(given.groups, terms.epsilons)):
            epsilon, (lower, upper) = terms.epsilons[at], ends[2 * at : 2 * at + 2]
            if upper < math.inf:
                more = min((upper - lower) / 2 * math.expm1(widening), 1e190)
                lower, upper = (
                    centre + stretch * min(max(end - origin, -1e200), 1e200)
                    for end in (lower - more, upper + more)
                )
            if loan and (weight := borrowing.weight(epsilon, settled)):
                tail = epsilon / 2 if terms.side == "both" else epsilon
                low, high = loan.quantile(tail), loan.quantile(1 - tail)
                if math.isfinite(high - low):
                    lower, upper, is_borrowed = (
                        _blended(lower, low, weight),
                        _blended(upper, high, weight),
                        True,
                    )
            regions.append(support.region(epsilon, lower, upper, terms.side, terms.fit))
        quantiles, exceeds = self._answers(terms.fit, frame, category, loan)
        return (
            support.nested(regions),
            Extras(given.groups, is_borrowed, frame, quantiles, exceeds, repairs),
            point,
        )

    def _answers(
        self, fit: Fit, frame: Frame, category: Any, loan: borrowing.Loan | None
    ) -> tuple[Answers, Answers]:
        """The quantiles, and the chances of exceeding. A prior answers until the key can do so in full."""
        if not (fit.quantiles or fit.thresholds):
            return {}, {}
        own, width = self._distributions.get(category) or Distribution(), max(frame.width, 1e-100)
        cuts = [support.cut_for(threshold, fit) for threshold in fit.thresholds]
        found = own.read(fit.quantiles, [(cut - frame.expected) / width for cut in cuts])
        values = [frame.expected + frame.width * score for score in found[: len(fit.quantiles)]]
        chances: list[Any] = found[len(fit.quantiles) :]
        if loan and any(map(math.isnan, found)):
            values = list(map(loan.quantile, fit.quantiles))
            chances = [float(cut < 0) if math.isinf(cut) else loan.exceeds(cut) for cut in cuts]
        labels = [support.nearest(value, fit) if math.isfinite(value) else None for value in values]
        chances = [chance if chance == chance else None for chance in chances]
        return dict(zip(fit.quantiles, labels, strict=True)), dict(zip(fit.thresholds, chances, strict=True))

    def settle(
        self, terms: Terms, group: Block, issued: Prediction[Intervals], seq: int, y: float, weight: Weight
    ) -> Outcome:
        point, regions, extras = issued.point, issued.levels, issued.extras or NO_EXTRAS
        frame = extras.frame or Frame(point, None, 1.0, point, 0.0)
        # No region could hold a label outside the bounds, so the trackers go by the nearest that one could.
        within = min(max(y, terms.fit.bounds[0]), terms.fit.bounds[1])
        mask = sum([(within not in region) << at for at, region in enumerate(regions)])
        origin, error = terms.origin(frame.centre), _limited((within - frame.centre) / frame.stretch)
        rank, delay = intervals.settle_judged.call(
            group.handle, issued.ticket, origin, origin + error, seq, mask, weight.share, weight.copies
        )
        if extras.groups:
            warm = {region.epsilon: within not in region for region in regions if not region.unbounded}
            self._groups.learn(extras.groups, warm, tuple(warm), weight.share, delay)
        if weight.copies:
            self._spread.learn(frame, within, delay)
            self._learn(terms, issued, frame, within, weight.copies)
        return Outcome(
            seq,
            y,
            abs(y - point),
            rank if rank == rank else None,
            tuple([region.epsilon for region in regions if y not in region]),
            issued.warming_up,
            issued.category,
            delay,
            residual=y - point,
            prediction=issued,
            chance=weight.chance,
            skipped=not weight.is_sampled,
            out_of_bounds=within != y,
        )

    def _learn(
        self, terms: Terms, issued: Prediction[Intervals], frame: Frame, y: float, copies: int
    ) -> None:
        fit, category = terms.fit, issued.category
        if (fit.quantiles or fit.thresholds) and frame.width > 0:
            own = self._distributions.get(category) or self._distributions.setdefault(
                category, Distribution()
            )
            # A whole number stands for all the values that round to it, as it does when the answers are read.
            blur = uniform(0, own.seen, DRAW_SAMPLE) - 0.5 if fit.integer else 0.0
            score = _limited((y + blur - frame.expected) / frame.width)
            for _ in range(0 if terms.is_adaptive and own.is_in_burst(score) else copies):
                own.add(score, terms.window)
        if fit.prior and issued.borrowed:
            errors = self._errors.setdefault(category, [0, 0.0])
            errors[0] += 1
            errors[1] += _limited(abs(y - issued.point) / borrowing.usual_error(fit.prior, issued.point))


def _limited(value: float) -> float:
    return min(max(value, -checks.LARGEST), checks.LARGEST)


def _blended(own: float, borrowed: float, weight: float) -> float:
    return own + weight * (borrowed - own) if math.isfinite(own) else borrowed
