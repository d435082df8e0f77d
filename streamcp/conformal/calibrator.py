"""What the regression and classification calibrators share."""

from typing import Any, Literal

import msgspec

from streamcp.conformal import checks
from streamcp.conformal.fitting.chances import WHOLE, Chances, Weight
from streamcp.conformal.fitting.options import PLAIN, Fit
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.tracker import allowed_misses

Calibration = Literal["adaptive", "window"]
A_PREDICTION = "the prediction that `predict_region` returns"
NOT_OURS = "this prediction was issued by a predictor with other settings"


class Calibrator:
    _new_fitting: Any
    _score_name = "residual"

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
        self._fit = PLAIN
        self._fitting: Any = None  # made when it first has something to learn
        self._chances: Chances | None = None
        self._is_late = False  # whether predictions without a `seq` have been seen to wait for their labels

    def _seq_of(self, prediction: Prediction[Any]) -> int:
        """All that were issued between two labels have one default `seq`, so their outcomes go by the labels' order."""
        if prediction.is_numbered or prediction.seq == self.labels_seen:
            return prediction.seq
        self._is_late = True
        return self.labels_seen

    def _weigh(self, chance: float | None) -> Weight:
        if chance is None and self._chances is None:
            return WHOLE
        self._chances = self._chances or Chances()
        return self._chances.take(chance, self.seed, self.calibration == "adaptive")

    def _refit(self, fit: Fit) -> None:
        if fit.prior and fit.prior.score != self._score_name:
            raise ValueError(
                f'prior: it has scores of the kind "{fit.prior.score}", and these are "{self._score_name}"'
            )
        self._fit = fit

    def _fitting_state(self) -> Any:
        """None unless some option has been in use."""
        return (
            [self._chances, self._fitting and self._fitting.state()]
            if self._chances or self._fitting
            else None
        )

    def _restore_fitting(self, state: Any) -> None:
        self._chances = msgspec.convert(state[0], Chances | None)
        self._fitting = state[1] and self._new_fitting(state[1])

    def _require_room(self, *more: float) -> None:
        if allowed_misses(smallest := min((*self.epsilons, *more)), self.window + 1) == 0:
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
