"""A forecaster from the user's factory, such as river's `HoltWinters`: one step of its series is one of a key's events.

It must learn every step once and in order, and labels come late, out of order or never. So it is taught a label
once the horizon allows, and a step whose label has been overtaken is filled with its own forecast. It is then asked
for as many steps as lie between the last that it has learnt and the event.
"""

from typing import Any

from streamcp.conformal import Prediction, checks
from streamcp.engine.models.users_model import UsersModel, guarded, last_step
from streamcp.errors import Refused
from streamcp.features import Features
from streamcp.settings import Settings

MOST_STEPS = 1000  # beyond the horizon, to forecast or to fill: each takes a call of the model's


class Forecaster(UsersModel):
    __slots__ = ("_horizon", "_last", "_next", "_now", "_waiting")

    def __init__(self, settings: Settings, inner: Any, code: Any) -> None:
        super().__init__(settings, inner, code)
        self._horizon = settings.model.horizon
        self._next: int | None = None  # the seq that it learns next
        self._now = 0  # the seq that it will be asked about next
        self._last = 0.0  # the label that it learnt last
        self._waiting: dict[int, tuple[dict[str, Any], float]] = {}  # examples within the horizon

    def _require_fit(self, settings: Settings) -> None:
        if not hasattr(last_step(self.inner), "learn_one"):
            raise Refused(f"model.kind: {settings.model.kind} gave a forecaster without learn_one")

    def predict(self, features: Features, seq: int) -> tuple[float, bytes]:
        point = 0.0 if self._next is None else self._forecasts(self._next, seq + 1, features.as_dict())[-1]
        self._now = seq + 1
        return point, b""

    def _forecasts(self, start: int, end: int, x: dict[str, Any]) -> list[float]:
        """A step whose own features are not known takes `x`."""
        seqs = range(max(start, end - self._horizon - MOST_STEPS), max(end, start + 1))
        xs = [dict(self._waiting[seq][0] if seq in self._waiting else x) for seq in seqs]
        return guarded("forecasting", self._asked, xs)  # type: ignore[no-any-return]

    def _asked(self, xs: list[dict[str, Any]]) -> list[float]:
        try:
            points = self.inner.forecast(horizon=len(xs), xs=xs)
        except IndexError:  # river's have no forecast until they have seen a whole season
            return [self._last] * len(xs)
        return [checks.number("the forecast", points[step]) for step in range(len(xs))]

    def learn(self, features: Features, y: float, issued: Prediction[Any]) -> None:
        if self._next is None or issued.seq >= self._next:
            self._waiting[issued.seq] = features.as_dict(), y
        while self._waiting and (seq := min(self._waiting)) <= self._now - self._horizon:
            x, label = self._waiting.pop(seq)
            for filled in (
                () if self._next is None or self._next == seq else self._forecasts(self._next, seq, x)
            ):
                guarded("learning", self._taught, x, filled)
            self._next = seq
            guarded("learning", self._taught, x, label)
            self._next = seq + 1

    def _taught(self, x: dict[str, Any], y: float) -> None:
        self.inner.learn_one(x=dict(x), y=y)
        self._last = y

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return super().parts(secret) | {
            "model": [self._next, self._now, self._last, list(self._waiting.items())]
        }

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        super().load(parts, secret)
        if "model" in parts:
            self._next, self._now, self._last, waiting = parts.pop("model")
            self._waiting = {seq: (x, y) for seq, (x, y) in waiting}
