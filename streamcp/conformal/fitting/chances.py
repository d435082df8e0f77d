"""Labels that were picked by chance, such as those of a review queue and its audit.

A label that had a chance c of coming stands for 1/c events. That weight is used in two ways.

Whatever adds up, such as a tracker's steps, counts a label by its `share`: its weight, over that of the label behind a
typical event. On that scale the sums are as noisy as those of an ordinary stream, so the usual rates suit them.

Whatever has a guarantee for exchangeable events, such as a monitor, takes a sample. A label is in it with a
probability of its weight over the largest of late. Every event then has the same chance of being taken, so the
sample is a fair one.
"""

from msgspec import Struct

from streamcp.conformal.compiled import DRAW_SAMPLE, uniform

SPAN = 1000  # labels: the least chance is that of this span and the one before
MEMORY = 20_000  # labels behind the typical weight. If that moved fast, some stretches would count for more
LEAST_CHANCE = 1e-6
MOST_SHARE = 20.0  # one label must not throw a tracker far


class Weight(Struct, frozen=True):
    chance: float | None = None
    share: float = 1.0
    copies: int = 1
    """How many times a calibrator keeps its score."""
    is_sampled: bool = True


WHOLE = Weight()


def checked_chance(chance: float) -> float:
    if not LEAST_CHANCE <= chance <= 1:
        raise ValueError(f"a label's chance must be from {LEAST_CHANCE:f} to 1; got {chance!r}")
    return float(chance)


class Chances(Struct, array_like=True):
    count: int = 0
    least: float = 1.0
    least_before: float = 1.0
    weights: float = 0.0
    squares: float = 0.0

    def take(self, chance: float | None, seed: int, is_adaptive: bool) -> Weight:
        """A label without a chance was sure to come."""
        weight, self.count = 1 / (chance or 1.0), self.count + 1
        if self.count % SPAN == 0:
            self.least_before, self.least = self.least, 1.0
        self.least = min(self.least, chance or 1.0)
        heaviest = 1 / min(self.least, self.least_before)
        # From the labels before, or a heavy one would shrink its own share.
        typical = max(self.squares / self.weights if self.weights else weight, heaviest / MOST_SHARE)
        self.weights += weight - self.weights / MEMORY
        self.squares += weight**2 - self.squares / MEMORY
        share, draw = weight / typical, uniform(seed, self.count, DRAW_SAMPLE)
        is_sampled = draw * heaviest < weight
        return Weight(chance, share, int(share + 1 - draw) if is_adaptive else int(is_sampled), is_sampled)
