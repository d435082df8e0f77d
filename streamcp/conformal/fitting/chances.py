"""Labels that were picked by chance, such as those of a review queue and its audit.

A label that had a chance c of coming stands for 1/c events. Its `share` is that weight over the largest of late, so it
is at most 1. Whatever adds up, such as a tracker's steps, counts each label by its share. Whatever ranks, such as a
window or a monitor, takes it with that probability. Every event then has the same chance of being taken, so those that
are taken are a fair sample of the stream, and the usual guarantees hold for it.
"""

from msgspec import Struct

from streamcp.conformal.compiled import DRAW_SAMPLE, uniform

SPAN = 1000  # labels: the least chance is that of this span and the one before
LEAST_CHANCE = 1e-6


class Weight(Struct, frozen=True):
    chance: float | None = None
    share: float = 1.0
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

    def take(self, chance: float | None, seed: int, seq: int) -> Weight:
        """A label without a chance was sure to come."""
        self.count += 1
        if self.count % SPAN == 0:
            self.least_before, self.least = self.least, 1.0
        self.least = min(self.least, chance or 1.0)
        share = min(self.least, self.least_before) / (chance or 1.0)
        # By the count too, since a library's caller may give many events one seq.
        return Weight(
            chance,
            share,
            share == 1 or uniform(seed, seq + 2**32 * (self.count % 2**30), DRAW_SAMPLE) < share,
        )
