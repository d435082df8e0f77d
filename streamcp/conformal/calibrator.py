"""What the regression and classification calibrators share."""

from typing import Literal

from streamcp.conformal import checks
from streamcp.conformal.tracker import allowed_misses

Calibration = Literal["adaptive", "window"]
NOT_OURS = "this prediction was issued by a predictor with other settings"


class Calibrator:
    def __init__(
        self, epsilon: checks.Epsilon, calibration: Calibration, window: int, smoothed: bool, seed: int
    ) -> None:
        checks.one_of("calibration", calibration, "adaptive", "window")
        if not isinstance(window, int) or window < 1:
            raise ValueError(f"window must be a whole number of scores, at least 1; got {window!r}")
        self.epsilons = checks.levels(epsilon)
        self.calibration = calibration
        self.window = window
        self.smoothed = smoothed
        self.seed = seed % 2**63
        self.labels_seen = 0

    def _require_room(self) -> None:
        if allowed_misses(smallest := min(self.epsilons), self.window + 1) == 0:
            raise ValueError(
                f"a window of {self.window} scores can never bound a region at epsilon {smallest}: "
                f"raise window to at least {1 / smallest:.0f}"
            )

    @staticmethod
    def _checked_delay(delay: int, events: int) -> int:
        if delay < 0:
            raise ValueError(f"delay cannot be negative; got {delay}")
        return min(delay, events)
