"""Signs that an error rate covers too little of its stream, which a worker and a replay's verdict share.

The main one is that the predictions that get a label are unlike those that do not. Both kinds are
 taken from one cohort of consecutive predictions, once its labels have had time to come. So
drift and late labels, which move them alike, show no difference.
"""

import zlib
from array import array
from typing import Any

import numpy as np

from streamcp.conformal import Prediction
from streamcp.conformal.compiled import Array
from streamcp.monitors.explain.two_samples import total_variation

COHORT = 500
ENOUGH_LABELS = 100  # fewer cannot show a difference, so sparse labels are pooled over cohorts
MOST_COHORTS = 20
STRAYS = 10  # so many predictions without a label, among labelled ones, start no cohort
# How far the labelled predictions must be from all of them, in total variation, by its lower confidence bound.
PLAINLY = 0.1
Traits = tuple[float, float]


def material_share(epsilons: tuple[float, ...]) -> float:
    """The share of records that could hide a breach: were all misses, the rate would be half as high again."""
    return min(max(min(epsilons) / 2, 0.01), 0.05)


def one_class_message(labels: int, name: str) -> str:
    return (
        f'All {labels:,} labels are "{name:.60}", so the error rate is that of one class. If records leave the other '
        "out, give its value in fields.absent; if silence means the other, set labels.wait and labels.default; "
        "if it is called NA, say so in model.negative."
    )


def traits_of(prediction: Prediction[Any]) -> Traits:
    """What a review queue might pick by: the point; or the likeliest class, and how sure the model is."""
    if not prediction.classes:
        return prediction.point or 0.0, 0.0
    code = zlib.crc32(str(prediction.point).encode(errors="replace")) & 0xFFFFFF  # a float32 holds it exactly
    return code, max(prediction.class_probabilities or prediction.class_p_values)


def selection_effect(labelled: Array, unlabelled: Array, unlabelled_share: float) -> float:
    """A lower bound on the total variation between the labelled predictions' traits and those of all."""
    if not (len(labelled) and len(unlabelled)):
        return 0.0
    sides = zip(labelled.T, unlabelled.T, strict=True)
    return unlabelled_share * max(total_variation(one, other, ordered=True)[1] for one, other in sides)


def selection_message(labelled_share: float) -> str:
    return (
        f"Labels come for {labelled_share:.0%} of predictions, and those plainly differ from the rest, so the error "
        "rate says little about the stream as a whole. Label a random sample."
    )


class SelectionWatch:
    """`is_selective` changes after two verdicts in a row, since one outage can make a cohort look one-sided."""

    __slots__ = (
        "_against",
        "_cohorts",
        "_delay",
        "_labelled",
        "_pooled",
        "_start",
        "_strays",
        "_traits",
        "is_selective",
        "labelled_share",
    )

    def __init__(self) -> None:
        self._start, self._delay = 0, -1  # no delay is known until a label has come
        self._traits, self._labelled = array("f"), bytearray()
        self._pooled = (array("f"), array("f"))
        self._cohorts = self._against = self._strays = 0
        self.is_selective, self.labelled_share = False, 1.0

    @property
    def is_idle(self) -> bool:
        return not (self._labelled or self._cohorts or self._against or self.is_selective)

    def issued(self, prediction: Prediction[Any]) -> bool:
        """Return whether `is_selective` has changed."""
        if self.is_idle and self._strays < STRAYS:
            self._strays += 1
            return False
        if not self._labelled:
            self._start, self._strays = prediction.seq, 0
        if len(self._labelled) < COHORT:
            self._traits.extend(traits_of(prediction))
            self._labelled.append(False)
            return False
        return self._delay >= 0 and prediction.seq >= self._start + COHORT + 2 * self._delay and self._close()

    def labelled(self, seq: int, now: int) -> None:
        self._delay = max(self._delay, now - seq - 1, 0)
        if 0 <= seq - self._start < len(self._labelled):
            self._labelled[seq - self._start] = True

    def _close(self) -> bool:
        traits, flags = np.array(self._traits).reshape(-1, 2), np.array(self._labelled, bool)
        self._traits, self._labelled, self._delay = array("f"), bytearray(), self._delay // 2
        if not flags.any():  # silence has its own alert
            return False
        self._cohorts += 1
        self._pooled[0].frombytes(traits[flags].tobytes())
        # Where labels are sparse, a fifth of the others is plenty.
        self._pooled[1].frombytes(traits[~flags][:: 1 if flags.sum() >= ENOUGH_LABELS else 5].tobytes())
        labelled, unlabelled = (np.array(side).reshape(-1, 2) for side in self._pooled)
        if len(labelled) < ENOUGH_LABELS and self._cohorts < MOST_COHORTS:
            return False
        self.labelled_share = len(labelled) / (COHORT * self._cohorts)
        self._pooled, self._cohorts = (array("f"), array("f")), 0
        found = selection_effect(labelled, unlabelled, 1 - self.labelled_share) >= PLAINLY
        self._against = self._against + 1 if found != self.is_selective else 0
        if self._against < 2:
            return False
        self.is_selective, self._against = found, 0
        return True

    def state(self) -> Any:
        counts = [self._start, self._delay, self._cohorts, self._against, self._strays]
        arrays = (bytes(self._labelled), *(values.tobytes() for values in (self._traits, *self._pooled)))
        return [counts, self.is_selective, self.labelled_share, *arrays]

    def restore(self, state: Any) -> None:
        counts, self.is_selective, self.labelled_share, labelled, *values = state
        self._start, self._delay, self._cohorts, self._against, self._strays = counts
        self._labelled, self._traits = bytearray(labelled), array("f", values[0])
        self._pooled = (array("f", values[1]), array("f", values[2]))
