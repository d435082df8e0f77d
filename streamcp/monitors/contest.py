"""Whether a challenger's predictions are better or worse than the champion's, on the same events."""

import math
from itertools import pairwise
from typing import Any

from msgspec import Struct, field

from streamcp.conformal import Outcome, Prediction
from streamcp.monitors.alerts import Alert, firing, percent, resolved
from streamcp.monitors.losses import PairedTest

BETTER, WORSE = "challenger_better", "challenger_worse"
FALSE_CALL = 0.005  # the chance of ever calling an equal challenger better, and again of calling it worse
MARGIN = 0.01  # over millions of events, any two models differ
FIRST_BETS = 40  # pairs: fewer cannot show how the differences cluster
MEMORY = 2000  # pairs behind the size of the difference
SPANS = (1, 4, 16, 64, 256)  # pairs, over which the differences' dependence is measured
INDEPENDENT = 1.6  # a smaller inflation of their variance is within its estimate's error
SAFETY = 2.0  # a short history understates it
# The variance of the gap between two moving means, for independent differences of variance 1.
_IF_INDEPENDENT = [1 / (2 * a - 1) + 1 / (2 * b - 1) - 2 / (a + b - 1) for a, b in pairwise(SPANS)]


def loss_of(prediction: Prediction[Any], error: float) -> float:
    """For classes it is the square loss, since the error alone would reward overconfidence."""
    chances = prediction.class_probabilities
    return max(2 * error - 1 + sum([chance * chance for chance in chances]), 0.0) if chances else error


class Dependence(Struct, array_like=True):
    """By how much a mean of successive differences varies more than that of independent ones would.

    Each moving mean is measured against the next longer, so a lasting change of level does not pass for dependence.
    """

    moving: list[float] = field(default_factory=lambda: [0.0] * len(SPANS))
    variances: list[float] = field(default_factory=lambda: [0.0] * (len(SPANS) - 1))

    def take(self, difference: float, count: int) -> None:
        self.moving = [
            mean + (difference - mean) / min(span, count)
            for mean, span in zip(self.moving, SPANS, strict=True)
        ]
        for at, (shorter, longer) in enumerate(pairwise(self.moving)):
            self.variances[at] += ((shorter - longer) ** 2 / _IF_INDEPENDENT[at] - self.variances[at]) / min(
                count, MEMORY
            )

    def inflation(self) -> float:
        """The shortest spans, which are known best, say whether there is any."""
        first, second, *_ = self.variances
        return SAFETY * max(self.variances) / first if second > INDEPENDENT * first > 0 else 1.0


class ChallengerMonitor(Struct):
    """A paired sequential test of two models' losses, which is valid however often it is read.

    A loss is the size of an error, or for classes the square loss. If the challenger is no better given the past, the
    chance of ever calling it better is at most 0.005; and the same for worse. An incident ends once its difference
    has gone.

    Examples
    --------
    >>> from streamcp import RegressionCalibrator
    >>> old, new, monitor = RegressionCalibrator(), RegressionCalibrator(), ChallengerMonitor("new")
    >>> for y in [1.0, -1.0] * 100:
    ...     outcomes = old.observe(old.predict_region(-y), y), new.observe(new.predict_region(0.0), y)
    ...     for alert in monitor.update(*outcomes):
    ...         print(alert.kind, alert.difference)
    challenger_better -0.5
    """

    name: str
    seed: int = 0
    open: Alert | None = None
    count: int = 0
    losses: tuple[float, float] = (0.0, 0.0)
    """The champion's and the challenger's, as recent means."""
    dependence: Dependence = field(default_factory=Dependence)
    tests: list[PairedTest] = field(default_factory=lambda: [PairedTest(), PairedTest()])
    """Of whether the challenger is ahead, and of whether the champion is."""

    def update(self, champion: Outcome, challenger: Outcome) -> list[Alert]:
        """Take both outcomes of one event. Returns a list, usually empty."""
        first, second = (
            loss_of(own.prediction, error) if own.prediction else error
            for own in (champion, challenger)
            for error in [own.score if own.error is None else own.error]
        )
        return [] if challenger.skipped else self.take(first, second, champion.seq)

    def take(self, first: float, second: float, seq: int) -> list[Alert]:
        self.count += 1
        # The kth pair's fresh bet starts from 1/k(k + 1), and those sum to 1.
        bets = max(self.count - FIRST_BETS, 1)
        floor, needed = -math.log(bets * (bets + 1)), -math.log(FALSE_CALL)
        power = (self.count > FIRST_BETS) / self.dependence.inflation()
        if self.open:  # against the side that lost, to be within half the margin
            margins = (0.0, -MARGIN / 2) if self.open.kind == BETTER else (-MARGIN / 2, 0.0)
        else:
            margins = (MARGIN, MARGIN)
        ahead, behind = (
            test.take(*pair, margin, 2 * needed, floor if not self.open else 0.0, power)
            >= needed * (1 + bool(self.open) / 2)
            for test, pair, margin in zip(
                self.tests, ((first, second), (second, first)), margins, strict=True
            )
        )
        rate, (champion, challenger) = 1 / min(self.count, MEMORY), self.losses
        self.losses = champion + rate * (first - champion), challenger + rate * (second - challenger)
        self.dependence.take((first - second) / (first + second) if first + second else 0.0, self.count)
        if self.open:
            news = [resolved(self.open, seq, "back_to_normal")] * (
                behind if self.open.kind == BETTER else ahead
            )
        else:
            news = [self._firing(BETTER if ahead else WORSE, seq)] if ahead or behind else []
        if news:
            self.open, self.tests = None if self.open else news[0], [PairedTest(), PairedTest()]
        return news

    def _firing(self, kind: str, seq: int) -> Alert:
        champion, challenger = self.losses
        pairs = min(self.count, MEMORY)
        if (challenger < champion) != (kind == BETTER):  # the change is too recent to show in those
            champion, challenger, pairs = self.tests[0].first, self.tests[0].second, min(self.count, 100)
        difference = challenger / champion - 1 if champion else None
        by = f", {percent(abs(difference))} {'less' if difference < 0 else 'more'}" if difference else ""
        advice = "To promote it, name it in fields.prediction." if kind == BETTER else "Keep the champion."
        message = (
            f'The challenger "{self.name}" is {kind.removeprefix("challenger_")} than the champion. Over the last '
            f"{pairs:,} labels its mean loss was {challenger:.4g} against {champion:.4g}{by}. {advice}"
        )
        identity = self.seed, kind, self.name, self.count, seq
        return firing(
            kind, identity, seq, max(0, seq - pairs + 1), message, challenger=self.name, difference=difference
        )
