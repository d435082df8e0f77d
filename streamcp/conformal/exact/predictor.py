"""What all exact predictors share."""

import math
import zlib
from typing import Any

import msgspec

from streamcp.conformal import checks
from streamcp.conformal.calibrator import A_PREDICTION, NOT_OURS
from streamcp.conformal.compiled import DRAW_TIE, OwnsArrays, uniform
from streamcp.conformal.prediction import Outcome, Prediction
from streamcp.conformal.tracker import allowed_misses, track_delay

FORMAT = 1


def _features(x: dict[Any, Any] | None) -> dict[Any, Any]:
    return {} if x is None else checks.features(x)


class ExactPredictor(OwnsArrays):
    """A subclass makes regions from its latest `window` examples, and keeps them as plain data."""

    def __init__(
        self, epsilon: checks.Epsilon = 0.1, *, window: int = 10_000, smoothed: bool = True, seed: int = 0
    ) -> None:
        self.epsilons = checks.levels(epsilon)
        self.window = checks.count("window", window)
        self.smoothed = smoothed
        self.seed = checks.seed(seed)
        self.labels_seen = 0
        self._delay, self._prompt_run = 0.0, 0

    def predict_region(
        self, x: dict[Any, Any] | None = None, /, *, category: Any = None, seq: int | None = None
    ) -> Prediction[Any]:
        """Predict, and change nothing. With `category`, the error rate holds within each of its values."""
        seq = self.labels_seen if seq is None else seq
        prediction = self._predict(_features(x), checks.category(category), seq, self._tie_share(seq))
        return msgspec.structs.replace(prediction, ticket=self.labels_seen.to_bytes(8))

    def p_value(
        self, x: dict[Any, Any] | None, y: Any, /, *, category: Any = None, seq: int | None = None
    ) -> float:
        """How well a label would conform to the examples known now. Changes nothing."""
        tie_share = self._tie_share(self.labels_seen if seq is None else seq)
        return self._rank(_features(x), self._checked(y), checks.category(category), tie_share)[1]

    def observe(self, prediction: Prediction[Any], y: Any) -> Outcome:
        """Judge the regions that were issued, rank the example among those known now, and learn it."""
        if not isinstance(prediction, Prediction):
            raise checks.wrong_type(A_PREDICTION, prediction)
        x, y, category = prediction.x or {}, self._checked(y), prediction.category
        if len(prediction.ticket) != 8 or tuple(prediction.regions) != self.epsilons:
            raise ValueError(NOT_OURS)
        score, p_value = self._rank(x, y, category, self._tie_share(prediction.seq))
        self._learn(x, y, category)
        known, group = int.from_bytes(prediction.ticket), self._category_of(y, category)
        late, peers = max(0, self.labels_seen - known), min(known, self.window) + 1
        is_counted = prediction.warming_up and group is None  # a category's own count is not kept
        self.labels_seen += 1
        self._delay, self._prompt_run = track_delay(self._delay, self._prompt_run, late, self.labels_seen)
        return Outcome(
            prediction.seq,
            y,
            score,
            p_value,
            tuple([region.epsilon for region in prediction.levels if y not in region]),
            prediction.warming_up,
            group,
            max(self._delay, self._window_as_delay()),
            y - prediction.point if self._regresses else None,
            # Raw scores shrink as the history grows, which a monitor would take for change.
            error=1.0 - p_value,
            prediction=prediction,
            cold=tuple([at for at in self.epsilons if not allowed_misses(at, peers)]) if is_counted else (),
        )

    def learn_one(self, x: dict[Any, Any] | None, y: Any, /, *, category: Any = None) -> None:
        """Learn an example without predicting it."""
        self._learn(_features(x), self._checked(y), checks.category(category))
        self.labels_seen += 1

    def snapshot(self) -> bytes:
        """All that has been learnt, as plain data. Labels and categories must be text, numbers or booleans."""
        body = zlib.compress(msgspec.msgpack.encode([self._identity(), self._state()]), 1)
        return bytes([FORMAT]) + body

    def restore(self, snapshot: bytes) -> None:
        """Go on from the snapshot of a predictor of the same class and settings."""
        try:
            if snapshot[:1] != bytes([FORMAT]):
                raise ValueError("its format is unknown")
            identity, state = msgspec.msgpack.decode(zlib.decompress(snapshot[1:]))
        except (ValueError, zlib.error) as error:
            raise ValueError(
                f"this is not an exact predictor's snapshot, or it is damaged: {error}"
            ) from None
        if identity != self._identity():
            raise ValueError(f"the snapshot is of {identity}, and this is {self._identity()}")
        self._restore(state)

    def _tie_share(self, seq: int) -> float:
        return uniform(self.seed, seq, DRAW_TIE) if self.smoothed else 1.0

    def _window_as_delay(self) -> float:
        """A full window's errors are dependent. This is the delay whose tolerance is 2·√(ε(1 − ε)/window)."""
        if self.labels_seen <= self.window:
            return 0.0
        growth = math.sqrt(1000 / self.window)
        return 20 * max(growth, growth**4)

    def _identity(self) -> list[Any]:
        return [type(self).__name__, self.window, *self._options()]

    def _state(self) -> Any:
        return [self.labels_seen, self._delay, self._prompt_run, self._examples_state()]

    def _restore(self, state: Any) -> None:
        self.labels_seen, self._delay, self._prompt_run, examples = state
        self._restore_examples(examples)

    # What a subclass supplies.

    _regresses = False

    def _checked(self, y: Any) -> Any:
        return checks.number("the label", y) if self._regresses else checks.label(y)

    def _category_of(self, y: Any, category: Any) -> Any:
        """The group within which an example is ranked, as an outcome names it."""
        return category

    def _options(self) -> list[Any]:
        """The settings that stored examples depend on."""
        return []

    def _predict(self, x: dict[Any, Any], category: Any, seq: int, tie_share: float) -> Prediction[Any]:
        """The prediction must carry `x`, `category` and `seq`."""
        raise NotImplementedError

    def _rank(self, x: dict[Any, Any], y: Any, category: Any, tie_share: float) -> tuple[float, float]:
        """The example's score and p-value, were it added now."""
        raise NotImplementedError

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        """Add an example, and drop the oldest past `window`. If it raises, it has changed nothing."""
        raise NotImplementedError

    def _examples_state(self) -> Any:
        raise NotImplementedError

    def _restore_examples(self, state: Any) -> None:
        raise NotImplementedError
