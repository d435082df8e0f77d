"""One page for a fault that many keys share, though none may have the labels to show it alone.

A *pass* is as many outcomes as there are keys, within bounds. Keys miss together, as when the weather moves them
all, so the misses of a pass are not binomial. They are taken as beta-binomial with mean ε, and a correlation that
is learnt from earlier passes outside incidents. The latest pass, sliding, pages when its misses are far in that
law's tail. So do a third of a pass, for a short fault, and four passes, for a mild one. Each span has its own
correlation.

The tail starts at one in a thousand, and thins as passes go by, so that a busy fleet is not paged more for being busy.
It is never nearer than the binomial's at the monitor's budget, which bounds the false alarms if misses are independent.
Otherwise they are only measured.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from scipy.special import betaln, gammaln

from streamcp.conformal import Outcome, checks
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert, KeyRate, percent

KIND = "under_coverage"
HIT, MISS, COLD = range(3)  # what became of an outcome. A cold one's region was still warming up
FEWEST_KEYS = 5  # with misses: fewer are not a fleet, and have their own monitors
SHORTEST, LONGEST = 48, 2400  # outcomes in a pass
SPANS = (4, 12, 48)  # in looks
SHORTEST_SPAN = 24  # outcomes: in fewer, a few keys' own runs of misses would pass for the fleet's
LOOKS = 12  # in each pass
# The correlation's prior, its weight, and the spans it remembers.
FIRST_CORRELATION, FIRST_PASSES, MEMORY = 0.1, 4, 1000
WIDEST_TAIL, TAIL_PER_PASS = 1e-3, 0.01  # after n passes the tail is 0.01/n
BUDGET_SHARE = 0.1
MATERIAL, RECOVERED = 2.0, 1.5  # odds of a miss, over ε's: to page, and to end
RECOVERED_MISSES = 9  # a page ends on a pass, or on as many outcomes as would hold so many misses
MOST_NAMED = 10


def most_misses(outcomes: int, rate: float, correlation: float, tail: float) -> int:
    """The least count that the beta-binomial law exceeds with probability at most `tail`.

    >>> most_misses(100, 0.1, 0.0, 0.001), most_misses(100, 0.1, 0.1, 0.001)
    (20, 58)
    """
    misses, strength = np.arange(outcomes + 1), 1 / max(correlation, 1e-7) - 1
    ways = gammaln(outcomes + 1) - gammaln(misses + 1) - gammaln(outcomes - misses + 1)
    a, b = rate * strength, (1 - rate) * strength
    chances = np.exp(ways + betaln(misses + a, outcomes - misses + b) - betaln(a, b))
    return int((np.cumsum(chances[::-1]) > tail).sum()) - 1


class _Span(Struct, array_like=True):
    seen: int = 0
    total: float = 0.0
    """Of the correlations that they showed."""
    most: int = 0
    """The misses that it may have. 0 if it is not watched."""


class _State(Struct, array_like=True):
    keys: list[str | None] = []
    codes: bytearray = bytearray()
    """Both of the latest outcomes."""
    count: int = 0
    size: int = SHORTEST
    pass_start: int = 0
    calm_since: int = 0
    passes: int = 0
    spans: list[_Span] = msgspec.field(default_factory=lambda: [_Span() for _ in SPANS])
    open: Alert | None = None


class FleetMonitor:
    """Alert once when the regions of many keys miss too often together.

    It takes the outcomes of all keys, in the order in which their labels come. Its alerts have `scope="fleet"`.

    Parameters
    ----------
    epsilon
        The promised error rate. Of several, it watches the largest.
    events_between_false_alarms, tolerance
        As for `ValidityMonitor`.

    Examples
    --------
    >>> fleet = FleetMonitor(epsilon=0.1)
    >>> outcomes = [Outcome(seq, 0.0, 1.0, missed=(0.1,) * (seq % 10 == 0 or seq > 5000)) for seq in range(5100)]
    >>> [(a.status, a.scope) for each in outcomes for a in fleet.update(f"shop {each.seq % 97}", each)]
    [('firing', 'fleet')]
    """

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        events_between_false_alarms: float = 1_000_000,
        tolerance: float = 0.0,
    ) -> None:
        self._own = _State()
        self._tune(epsilon, events_between_false_alarms, tolerance)

    def _tune(self, epsilon: checks.Epsilon, events_between_false_alarms: float, tolerance: float) -> None:
        self.epsilon, self._budget = max(checks.levels(epsilon)), events_between_false_alarms
        self._rate = min(self.epsilon + tolerance, 0.999)

    @property
    def open_incidents(self) -> list[Alert]:
        return [self._own.open] if self._own.open else []

    def update(self, key: str | None, outcome: Outcome) -> list[Alert]:
        """Take one key's outcome. Returns a list, usually empty."""
        is_cold = outcome.warming_up and not any(outcome.warm_regions)
        code = COLD if is_cold else MISS if self.epsilon in outcome.missed else HIT
        return [alert for _, alert in self._take([key], bytes([code]))]

    def _take(self, keys: Sequence[str | None], codes: bytes) -> list[tuple[int, Alert]]:
        """Each alert after the index of the outcome that brought it. How outcomes are cut into calls changes none."""
        own, taken, news = self._own, 0, []
        while taken < len(keys):
            step = own.size // LOOKS
            end = min(len(keys), taken + step - (own.count - own.pass_start) % step)
            own.keys += keys[taken:end]
            own.codes += codes[taken:end]
            own.count, taken = own.count + end - taken, end
            if (own.count - own.pass_start) % step == 0:
                news += [(end - 1, alert) for alert in self._look()]
                self._learn()
                if own.count - own.pass_start == own.size:
                    self._end_pass()
        return news

    def _tally(self, outcomes: int) -> tuple[int, int]:
        """The misses among so many of the latest, and how many of those were warm."""
        codes = self._own.codes[-outcomes:]
        return codes.count(MISS), len(codes) - codes.count(COLD)

    def _times(self, odds: float) -> float:
        return odds * self._rate / (1 + (odds - 1) * self._rate)

    def _look(self) -> list[Alert]:
        own = self._own
        if own.open:
            misses, warm = self._tally(
                lately := min(max(own.size, int(RECOVERED_MISSES / self.epsilon)), len(own.codes))
            )
            if own.count - own.open.seq < lately or not warm or misses > self._times(RECOVERED) * warm:
                return []
            closed, own.open, own.calm_since = own.open, None, own.count
            return [alerts.resolved(closed, own.count - 1, "back_to_normal", misses / warm)]
        for looks, span in zip(SPANS, own.spans, strict=True):
            length = min(looks * own.size // LOOKS, own.count - own.calm_since)
            if span.most and own.codes.count(MISS, -length) > span.most and (alert := self._page(length)):
                own.open = alert
                return [alert]
        return []

    def _learn(self) -> None:
        own = self._own
        done = LOOKS * own.passes + (own.count - own.pass_start) * LOOKS // own.size
        for looks, span in (
            zip(SPANS, own.spans, strict=True) if done % SPANS[0] == 0 and not own.open else ()
        ):
            if done % looks == 0 and own.count - own.calm_since >= (length := looks * own.size // LOOKS):
                misses, warm = self._tally(length)
                if 2 * warm > length:
                    inflation = (misses - self.epsilon * warm) ** 2 / (
                        warm * self.epsilon * (1 - self.epsilon)
                    )
                    span.total += (inflation - 1) / (warm - 1) - span.total * (span.seen >= MEMORY) / MEMORY
                    span.seen = min(span.seen + 1, MEMORY)

    def _end_pass(self) -> None:
        own = self._own
        own.passes, own.pass_start, kept = own.passes + 1, own.count, SPANS[-1] * own.size // LOOKS
        del own.keys[:-kept], own.codes[:-kept]
        size, old = min(max(len(set(own.keys)) // LOOKS * LOOKS, SHORTEST), LONGEST), own.size
        # Working out the bounds takes longer than a small pass does, and they move slowly.
        if own.passes % (1 + own.passes // 16 if own.passes < 1024 else 64) == 0 or abs(size - old) > old / 4:
            own.size = size
            self._set_bounds()

    def _set_bounds(self) -> None:
        own = self._own
        by_budget = BUDGET_SHARE / len(SPANS) * (own.size // LOOKS) / self._budget
        tail = max(min(WIDEST_TAIL, TAIL_PER_PASS / own.passes), by_budget)
        for looks, span in zip(SPANS, own.spans, strict=True):
            length = looks * own.size // LOOKS
            correlation = min(
                (span.total + FIRST_CORRELATION * FIRST_PASSES) / (span.seen + FIRST_PASSES), 0.9
            )
            bounds = (
                most_misses(length, self._rate, correlation, tail),
                most_misses(length, self._rate, 0.0, by_budget),
            )
            span.most = max(*bounds, math.ceil(self._times(MATERIAL) * length)) * (length >= SHORTEST_SPAN)

    def _page(self, length: int) -> Alert | None:
        """None if the misses are those of a few keys."""
        own = self._own
        keys, codes = own.keys[-length:], own.codes[-length:]
        missed = Counter(compress(keys, [code == MISS for code in codes]))
        labels = Counter(compress(keys, [code != COLD for code in codes]))
        ranked = sorted(missed, key=lambda key: (self.epsilon * labels[key] - missed[key], key or ""))
        others = [
            sum(each.values()) - sum(each[key] for key in ranked[: FEWEST_KEYS - 1])
            for each in (missed, labels)
        ]
        if len(missed) < FEWEST_KEYS or others[0] < self._times(MATERIAL) * others[1]:
            return None
        rate, latest = missed.total() / labels.total(), dict(zip(own.keys, own.codes, strict=True))
        unbounded = list(latest.values()).count(COLD) / len(latest)
        worst = tuple(KeyRate(key, missed[key] / labels[key], labels[key]) for key in ranked[:MOST_NAMED])
        named = ", ".join(f"{each.key!s:.60} ({missed[each.key]} of {each.labels})" for each in worst[:3])
        message = (
            f"Many keys are missing together: {percent(rate)} of the last {labels.total():,} labels, against "
            f"{percent(self.epsilon)}, in {len(missed):,} of {len(labels):,} keys. The worst are {named}. Treat all "
            "regions as too narrow, and look for a cause that the keys share, such as a release or an upstream feed."
        ) + f" {percent(unbounded)} of the keys have unbounded regions, which cannot miss." * (unbounded > 0)
        facts = {"epsilon": self.epsilon, "error_rate": rate, "keys": worst, "unbounded_share": unbounded}
        identity = KIND, "fleet", own.count, ranked[0]
        return alerts.firing(
            KIND, identity, own.count - 1, own.count - len(keys), message, scope="fleet", **facts
        )

    def _state(self) -> Any:
        return self._own

    def _restore(self, state: Any) -> None:
        self._own = msgspec.convert(state, _State)
