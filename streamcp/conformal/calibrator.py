"""What the regression and classification calibrators share."""

from typing import Any, Literal

from streamcp.conformal import checks
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.tracker import allowed_misses

Calibration = Literal["adaptive", "window"]
A_PREDICTION = "the prediction that `predict_region` returns"
NOT_OURS = "this prediction was issued by a predictor with other settings"


class Calibrator:
    def __init__(
        self, epsilon: checks.Epsilon, calibration: Calibration, window: int, smoothed: bool, seed: int
    ) -> None:
        checks.one_of("calibration", calibration, "adaptive", "window")
        self.epsilons = checks.levels(epsilon)
        self.calibration = calibration
        self.window = checks.count("window", window)
        self.smoothed = smoothed
        self.seed = checks.seed(seed)
        self.labels_seen = 0

    def _require_room(self) -> None:
        if allowed_misses(smallest := min(self.epsilons), self.window + 1) == 0:
            raise ValueError(
                f"a window of {self.window} scores can never bound a region at epsilon {smallest}: "
                f"raise window to at least {1 / smallest:.0f}"
            )

    def _require_own(self, prediction: Prediction[Any], *ticket_bytes: int) -> None:
        try:
            ticket, levels = prediction.ticket, prediction.levels
        except AttributeError:
            raise checks.wrong_type(A_PREDICTION, prediction) from None
        if (
            len(ticket) not in ticket_bytes
            or len(levels) != len(self.epsilons)
            or levels[0].epsilon != self.epsilons[0]
        ):
            raise ValueError(NOT_OURS)

    @staticmethod
    def _checked_delay(delay: int, events: int) -> int:
        if delay < 0:
            raise ValueError(f"delay cannot be negative; got {delay}")
        return min(delay, events)
