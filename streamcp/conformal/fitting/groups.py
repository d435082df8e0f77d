"""The error rate within overlapping groups: each value of each field has a θ, and an event takes the sum of its own.

A label moves the θ of every group that it is in, as `tracker.py` moves the one of all events. That is gradient descent
on the quantile loss, with the groups as features (Ramalingam, Kiyani and Roth, 2025). So no label is split off, and an
event in a rare combination of groups still gets what each of them has learnt.
"""

from collections.abc import Sequence

from msgspec import Struct

from streamcp.conformal.levels import Levels

# A group's excess of misses is its θ over the step, so a young group needs a long one. Later it only adds jitter.
FIRST_STEP, LAST_STEP, YOUNG = 0.1, 0.005, 500
STEP_DELAY = 100.0  # the delay that halves a step, since a group's events may all come together
COMMON_MEMORY = 25  # labels
FLOOR, CEILING = -3.0, 15.0  # of one θ: sixteen fields must not overflow


class Groups(Struct, array_like=True):
    labels: dict[str, float] = {}
    thetas: dict[str, dict[float, float]] = {}
    common: dict[float, float] = {}
    """The recent excess of misses over all events."""

    def widenings(self, groups: Sequence[str], epsilons: Levels) -> list[float]:
        known = [self.thetas[group] for group in groups if group in self.thetas]
        return [sum([own.get(epsilon, 0.0) for own in known], 0.0) for epsilon in epsilons]

    def learn(
        self, groups: Sequence[str], missed: dict[float, bool], rates: Levels, share: float, delay: float
    ) -> None:
        """`missed` has the levels that are past their warm-up, and `rates` what each of them promised."""
        if not (groups and missed):
            return
        steps = []
        for group in groups:
            count = self.labels[group] = self.labels.get(group, 0.0) + share
            step = LAST_STEP + (FIRST_STEP - LAST_STEP) * YOUNG / (YOUNG + count)
            steps.append(share * step / (1 + delay / STEP_DELAY))
        for (epsilon, is_miss), rate in zip(missed.items(), rates, strict=True):
            # What all events share would be corrected once for each field, and with late labels that swings.
            common = self.common.get(epsilon, 0.0)
            excess = is_miss - rate - common * (1 - 1 / len(groups))
            self.common[epsilon] = common + min(share / COMMON_MEMORY, 1.0) * (is_miss - rate - common)
            for group, step in zip(groups, steps, strict=True):
                own = self.thetas.setdefault(group, {})
                own[epsilon] = min(max(own.get(epsilon, 0.0) + step * excess, FLOOR), CEILING)
