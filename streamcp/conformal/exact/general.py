"""The conformal algorithm, as it is defined."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from streamcp.conformal import checks
from streamcp.conformal.exact.compression import CompressionModel, Measure, WithinCategory
from streamcp.conformal.exact.predictor import ExactPredictor
from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import LabelSet
from streamcp.conformal.tracker import allowed_misses


class GeneralPredictor(ExactPredictor):
    """Try each candidate label, and keep those whose p-value exceeds ε (Shafer and Vovk 2008, section 4).

    If the examples are exchangeable and the label is a candidate, each region misses with probability at
    most ε. With smoothing it is exactly ε, and until the window fills the errors are independent.

    Parameters
    ----------
    measure_or_model
        A measure `A(bag, example)`, where an example is a pair `(x, y)` and the bag is a list of the
        other examples; or an empty `CompressionModel`, whose assumption then replaces exchangeability.
    candidates
        The labels to try. No other is ever in a region.
    epsilon, window, smoothed, seed
        As for `RidgeRegressor`.

    Examples
    --------
    >>> def from_the_mean(bag, example):
    ...     labels = [y for _, y in [*bag, example]]
    ...     return abs(example[1] - sum(labels) / len(labels))
    >>> predictor = GeneralPredictor(from_the_mean, range(10), epsilon=0.2, smoothed=False)
    >>> for y in (4, 5, 5, 6, 3):
    ...     predictor.learn_one({}, y)
    >>> predictor.predict_region().region.labels
    (3, 4, 5, 6, 7)
    """

    def __init__(
        self,
        measure_or_model: Measure | CompressionModel,
        candidates: Iterable[Any],
        epsilon: checks.Epsilon = 0.1,
        *,
        window: int = 10_000,
        smoothed: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(epsilon, window=window, smoothed=smoothed, seed=seed)
        self.candidates = tuple(dict.fromkeys(map(self._checked, candidates)))
        if not self.candidates:
            raise ValueError("candidates must hold at least one label")
        if not isinstance(measure_or_model, CompressionModel):
            measure_or_model = WithinCategory(measure_or_model, by_label=False)
        self.model = measure_or_model
        self._by_label = isinstance(self.model, WithinCategory) and self.model.by_label
        self._examples: deque[tuple[dict[Any, Any], Any, Any]] = deque()

    def _predict(self, x: dict[Any, Any], category: Any, seq: int, tie_share: float) -> Prediction[Any]:
        p_values = {y: self._rank(x, y, category, tie_share)[1] for y in self.candidates}
        regions = tuple(
            LabelSet(epsilon, tuple(y for y, p in p_values.items() if p > epsilon), False)
            for epsilon in self.epsilons
        )
        return Prediction(
            max(p_values, key=p_values.__getitem__),
            regions,
            self._warming_up(category),
            seq,
            category,
            x=x,
            classes=self.candidates,
            class_p_values=tuple(p_values.values()),
        )

    def _rank(self, x: dict[Any, Any], y: Any, category: Any, tie_share: float) -> tuple[float, float]:
        return self.model.rank((x, y), category, tie_share)

    def _learn(self, x: dict[Any, Any], y: Any, category: Any) -> None:
        self.model.add((x, y), category)
        self._examples.append((x, y, category))
        if len(self._examples) > self.window:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        self.model.drop_oldest()
        self._examples.popleft()

    def _warming_up(self, category: Any) -> bool:
        labels = [y for _, y, its_category in self._examples if its_category == category]
        peers = max(map(labels.count, self.candidates)) if self._by_label else len(labels)
        return allowed_misses(min(self.epsilons), peers + 1) == 0

    def _category_of(self, y: Any, category: Any) -> Any:
        if not self._by_label:
            return category
        return y if category is None else f"{category}/{y}"

    def _examples_state(self) -> Any:
        return [[list(x.items()), y, category] for x, y, category in self._examples]

    def _restore_examples(self, state: Any) -> None:
        while self._examples:
            self._drop_oldest()
        for items, y, category in state:
            self._learn(dict(items), y, category)
