"""Flagging anomalies at a stated rate of false alarms, from any detector's scores and without labels.

A score's p-value is its rank in a reference of earlier ones. If every score joined that, anomalies would soon fill its
top and hide each other. If no flagged score did, the top would wear away and false alarms would grow without end.

So scores join all together or not at all. Once the reference is full, they wait in quarantine while a CUSUM of the
flags is above 0. When it returns to 0, they all join. If it finds that flags come far too often, they are all dropped,
and the reference stays frozen until flags are rare again.

A frozen reference must still follow a real change. Anomalies stand apart, and leave the p-values of the other events
uniform, while a change moves those too. So a whole window of scores in which the unflagged ones have risen, or most
are flagged, becomes the new reference.

A detector that goes on learning moves its own scores, in bursts that look just like anomalies. So it learns for a
`training` spell at the start and after each such change, and is then left as it is. The reference slides freely until
it holds only that detector's scores.
"""

import bisect
import math
from collections import deque
from typing import Any

from msgspec import Struct

from streamcp.conformal import checks
from streamcp.conformal.calibrator import Calibration, Calibrator
from streamcp.conformal.compiled import DRAW_TIE, uniform
from streamcp.conformal.tracker import allowed_misses

TOO_OFTEN = 3.0  # times the odds of ε: a reference of 1,000 scores is itself off by up to two
FREEZE = math.log(10_000)  # the evidence for that. It is counted to twice this, so a lull does not thaw it
BY_CHANCE = (
    2.5  # times ε: a whole window with no more flags thaws it, or an unlucky reference would stay for ever
)
RISEN = 0.6  # the share of unflagged scores above the reference's median that shows a change


class Flag(Struct, frozen=True):
    """What became of one score."""

    score: float
    p_value: float
    flagged: bool
    warming_up: bool
    """True while the reference is too small for any score to be flagged."""


class AnomalyCalibrator(Calibrator):
    """Turn anomaly scores, where larger is stranger, into flags with a false-alarm rate of ε.

    With `calibration="window"`, a normal event is flagged with probability at most ε if its score and those in the
    window are exchangeable. "adaptive" also keeps runs of anomalies out of the window, if the first `window` scores
    after `training` events are normal. See docs/guarantees.md.

    Examples
    --------
    >>> calibrator = AnomalyCalibrator(epsilon=0.25, smoothed=False)
    >>> for score in (0.2, 0.1, 0.3):
    ...     calibrator.learn(calibrator.judge(score))
    >>> calibrator.judge(0.9)
    Flag(score=0.9, p_value=0.25, flagged=True, warming_up=False)
    """

    def __init__(
        self,
        epsilon: float = 0.01,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        seed: int = 0,
        training: int = 0,
    ) -> None:
        super().__init__(epsilon, calibration, window, smoothed, seed)
        if len(self.epsilons) > 1:
            raise ValueError(f"epsilon is one rate of false alarms; got {epsilon!r}")
        self._require_room()
        self._training, self._since = training, 0
        self.frozen = False
        """Whether flags have been coming far more often than ε, so that the reference takes no scores."""
        self._reference: deque[float] = deque()
        self._sorted: list[float] = []
        self._waiting: list[float] = []
        self._flags = self._high = 0  # among those that wait
        self._evidence = 0.0

    def judge(self, score: float, /) -> Flag:
        """Changes nothing."""
        score, scores, epsilon = checks.number("the score", score), self._sorted, self.epsilons[0]
        above = len(scores) - bisect.bisect_right(scores, score)
        equal = 1 + len(scores) - above - bisect.bisect_left(scores, score)
        tie_share = uniform(self.seed, self.labels_seen, DRAW_TIE) if self.smoothed else 1.0
        p_value = (above + tie_share * equal) / (len(scores) + 1)
        warming_up = allowed_misses(epsilon, len(scores) + 1) == 0
        return Flag(score, p_value, p_value <= epsilon and not warming_up, warming_up)

    @property
    def is_training(self) -> bool:
        """Whether a detector is to learn from the next event."""
        return self.calibration == "window" or self.labels_seen < self._since + self._training

    @property
    def quarantined(self) -> tuple[int, int]:
        """How many flags there are among how many scores that wait to join the reference."""
        return self._flags, len(self._waiting)

    @property
    def _is_guarded(self) -> bool:
        return (
            self.calibration == "adaptive" and self.labels_seen > self._since + self._training + self.window
        )

    def learn(self, flag: Flag) -> None:
        """Call once for each event, in order."""
        self.labels_seen += 1
        self._waiting.append(flag.score)
        self._flags += flag.flagged
        self._high += not flag.flagged and flag.p_value < (1 + self.epsilons[0]) / 2
        if self._is_guarded:
            gain = math.log((TOO_OFTEN if flag.flagged else 1.0) / (1 + (TOO_OFTEN - 1) * self.epsilons[0]))
            self._evidence = min(max(self._evidence + gain, 0.0), 2 * FREEZE)
            self.frozen |= self._evidence >= FREEZE
        if self._evidence == 0 or len(self._waiting) >= self.window:
            unflagged = len(self._waiting) - self._flags
            has_changed = self._evidence > 0 and (self._high > RISEN * unflagged or self._flags > unflagged)
            if self._flags <= BY_CHANCE * self.epsilons[0] * len(self._waiting):
                self.frozen, self._evidence = self.frozen and len(self._waiting) < self.window, 0.0
            if has_changed or not self.frozen:
                self._admit()
            if has_changed:
                self._since = self.labels_seen
            if has_changed or self._evidence == 0:
                self.frozen, self._evidence = False, 0.0
            self._waiting, self._flags, self._high = [], 0, 0

    def _admit(self) -> None:
        for score in self._waiting:
            if len(self._reference) == self.window:
                del self._sorted[bisect.bisect_left(self._sorted, self._reference.popleft())]
            self._reference.append(score)
            bisect.insort(self._sorted, score)

    def _state(self) -> Any:
        own = [self._evidence, list(self._reference), self._waiting, self._flags, self._high]
        return [self.labels_seen, self._since, self.frozen, *own]

    def _restore(self, state: Any) -> None:
        self.labels_seen, self._since, self.frozen, *own = state
        self._evidence, reference, self._waiting, self._flags, self._high = own
        self._reference, self._sorted = deque(reference), sorted(reference)
