"""The error rate within overlapping groups: each value of each field has a θ, and an event takes the sum of its own.

A label moves the θ of every group that it is in, as `tracker.py` moves the one of all events. That is gradient descent
on the quantile loss, with the groups as features (Ramalingam, Kiyani and Roth, 2025). So no label is split off, and an
event in a rare combination of groups still gets what each of them has learnt.
"""

from collections.abc import Sequence

from msgspec import Struct

from streamcp.conformal.levels import Levels

# A group's excess of misses is its θ over the step, so a young group needs a long one. Later it only adds jitter.
FIRST_STEP, LAST_STEP, YOUNG = 0.05, 0.01, 1000
STEP_DELAY = 50.0  # the delay that halves a step, since a group's events may all come together
FLOOR, CEILING = -3.0, 15.0  # of one θ: sixteen fields must not overflow


class Groups(Struct, array_like=True):
    labels: dict[str, float] = {}
    thetas: dict[str, dict[float, float]] = {}

    def widenings(self, groups: Sequence[str], epsilons: Levels) -> list[float]:
        known = [self.thetas[group] for group in groups if group in self.thetas]
        return [sum([own.get(epsilon, 0.0) for own in known], 0.0) for epsilon in epsilons]

    def learn(
        self, groups: Sequence[str], missed: dict[float, bool], rates: Levels, share: float, delay: float
    ) -> None:
        """`missed` has the levels that are past their warm-up, and `rates` what each of them promised."""
        for group in groups if missed else ():
            count = self.labels[group] = self.labels.get(group, 0.0) + share
            step = (
                share
                * (LAST_STEP + (FIRST_STEP - LAST_STEP) * YOUNG / (YOUNG + count))
                / (1 + delay / STEP_DELAY)
            )
            own = self.thetas.setdefault(group, {})
            for (epsilon, is_miss), rate in zip(missed.items(), rates, strict=True):
                own[epsilon] = min(max(own.get(epsilon, 0.0) + step * (is_miss - rate), FLOOR), CEILING)
