"""What a predictor issues, and what becomes of it when the label comes."""

from typing import Any, Generic, TypeVar

from msgspec import Struct

from streamcp.conformal.compiled import Array
from streamcp.conformal.regions import Intervals, LabelSet

Region = TypeVar("Region", Intervals, LabelSet)


class Frame(Struct, frozen=True, array_like=True, gc=False):
    """How an interval was placed, for its label to be measured in the same way."""

    centre: float
    spread: float | None
    stretch: float
    expected: float
    width: float


class Extras(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What `fitting/` adds to a prediction."""

    groups: tuple[str, ...] = ()
    borrowed: bool = False
    frame: Frame | None = None
    quantiles: dict[float, float | None] = {}
    exceeds: dict[float, float | None] = {}
    repairs: tuple[str, ...] = ()
    probabilities: tuple[float, ...] | None = None
    forecasts: bytes = b""
    automated: bool | None = None


NO_EXTRAS = Extras()


class Prediction(Struct, Generic[Region], frozen=True, array_like=True):
    """A point prediction with one region for each ε. Keep it until its label comes.

    Examples
    --------
    >>> from streamcp import RegressionCalibrator
    >>> prediction = RegressionCalibrator(epsilon=0.1).predict_region(10.0)
    >>> prediction.point, prediction.warming_up, prediction.region.upper
    (10.0, True, inf)
    """

    point: Any
    levels: tuple[Region, ...]
    """The regions, in the order in which the ε were given."""
    warming_up: bool
    """True while too few labels have come for a bounded region at some ε."""
    seq: int
    category: Any = None
    ticket: bytes = b""
    """What the predictor needs to score this prediction later. Opaque."""
    x: dict[Any, Any] | None = None
    classes: tuple[Any, ...] = ()
    class_p_values: tuple[float, ...] = ()
    class_probabilities: tuple[float, ...] = ()
    memo: bytes = b""
    """What a built-in model wants back with the label. Opaque."""
    extras: Extras | None = None
    is_numbered: bool = True
    """False if it was given no `seq`, so that many may share theirs."""

    def __repr__(self) -> str:
        shown = f"point={self.point!r}, regions={self.regions}, warming_up={self.warming_up}, seq={self.seq}"
        return f"Prediction({shown})"

    @property
    def region(self) -> Region:
        """The region at the first ε."""
        return self.levels[0]

    @property
    def regions(self) -> dict[float, Region]:
        return {region.epsilon: region for region in self.levels}

    @property
    def p_values(self) -> dict[Any, float]:
        return dict(zip(self.classes, self.class_p_values))  # noqa: B905 (a keyword slows the call)

    @property
    def quantiles(self) -> dict[float, float | None]:
        """Of the label, at the shares that were asked for. None while too few labels have come."""
        return dict((self.extras or NO_EXTRAS).quantiles)

    @property
    def exceeds(self) -> dict[float, float | None]:
        """The chance of a label above each threshold."""
        return dict((self.extras or NO_EXTRAS).exceeds)

    @property
    def probabilities(self) -> dict[Any, float]:
        """By class: calibrated if that was asked for, and otherwise the model's own."""
        return dict(
            zip(
                self.classes,
                (self.extras or NO_EXTRAS).probabilities or self.class_probabilities,
                strict=False,
            )
        )

    @property
    def automated(self) -> bool:
        """Whether the likeliest class may be acted on without review."""
        return bool(self.extras and self.extras.automated)

    @property
    def borrowed(self) -> bool:
        """Whether the regions rest on a prior."""
        return bool(self.extras and self.extras.borrowed)

    @property
    def repairs(self) -> tuple[str, ...]:
        """What was wrong with a served spread, such as "quantiles_crossed"."""
        return (self.extras or NO_EXTRAS).repairs

    @property
    def credibility(self) -> float | None:
        """The largest p-value. When it is low, no class fits this example."""
        return max(self.class_p_values) if self.class_p_values else None

    @property
    def confidence(self) -> float | None:
        """One minus the second largest p-value."""
        if not self.class_p_values:
            return None
        return 1.0 - sorted((0.0, *self.class_p_values))[-2]


class Outcome(Struct, frozen=True):
    """How an issued prediction fared against its label.

    Examples
    --------
    >>> from streamcp import RegressionCalibrator
    >>> calibrator = RegressionCalibrator()
    >>> outcome = calibrator.observe(calibrator.predict_region(10.0), 8.0)
    >>> outcome.score, outcome.residual, outcome.missed
    (2.0, -2.0, ())
    """

    seq: int
    y: Any
    score: float
    """The nonconformity score."""
    p_value: float | None = None
    """The score's rank among those known when the label came, if the calibrator keeps them."""
    missed: tuple[float, ...] = ()
    """The ε whose issued region did not hold the label."""
    warming_up: bool = False
    category: Any = None
    delay: float = 0.0
    """How many labels, of late, have been settling between a prediction and its own label."""
    residual: float | None = None
    """Label minus point prediction, for regression."""
    error: float | None = None
    """What the monitors rank, where that is not the score."""
    rescued: tuple[float, ...] = ()
    """The ε whose set held the label only because an empty set was given the likeliest class."""
    prediction: Prediction[Any] | None = None
    cold: tuple[float, ...] = ()
    """In warm-up: the ε that had too few labels, where that is not just those with unbounded regions."""
    chance: float | None = None
    """With which the event was picked for labelling."""
    skipped: bool = False
    """Whether the monitors pass over it, so that what they see is a fair sample of all events."""
    promised: float | None = None
    """The error rate of its class, where that has its own."""
    out_of_bounds: bool = False

    @property
    def warm_regions(self) -> tuple[Any, ...]:
        """For each ε, the region that was issued, or None if that level was still warming up."""
        regions = self.prediction.levels if self.prediction else ()
        if not self.warming_up:
            return regions
        cold = self.cold or [region.epsilon for region in regions if region.unbounded]
        return tuple([region if cold and region.epsilon not in cold else None for region in regions])


class Batch(Struct, frozen=True):
    """A calibrator's results over arrays: a row for each event, and a column for each ε.

    Examples
    --------
    >>> from streamcp import RegressionCalibrator
    >>> batch = RegressionCalibrator(0.5, calibration="window").run([10, 10, 10], [12, 11, 15])
    >>> batch.upper[:, 0].tolist(), batch.missed[:, 0].tolist()
    ([inf, 12.0, 12.0], [False, False, True])
    """

    epsilon: tuple[float, ...]
    first_seq: int
    warming_up: Array
    missed: Array
    scores: Array
    p_values: Array
    """NaN where the calibrator keeps no scores."""
    errors: Array
    delays: Array
    """`Outcome.delay` for each event."""
    lower: Array | None = None
    upper: Array | None = None
    residuals: Array | None = None
    sets: Array | None = None
    """For classification: whether each class is in the set, by event, ε and class."""
    rescued: Array | None = None
    categories: tuple[Any, ...] | None = None
    """`Outcome.category` for each event, under Mondrian calibration by label."""
    outcomes: tuple[Outcome, ...] | None = None
    """Each with its prediction, if the calibrator has options that fit regions to a decision."""


def levels_in(mask: int, epsilons: tuple[float, ...]) -> tuple[float, ...]:
    return tuple([epsilon for bit, epsilon in enumerate(epsilons) if mask >> bit & 1])
