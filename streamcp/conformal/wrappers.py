"""River estimators that put a conformal region around another river model's predictions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from river import base

from streamcp.binary.losses import ProperLoss
from streamcp.conformal import checks
from streamcp.conformal.calibrator import Calibration
from streamcp.conformal.classes import UnknownClass, mismatch
from streamcp.conformal.classification import ClassificationCalibrator
from streamcp.conformal.fitting.chances import checked_chance
from streamcp.conformal.fitting.options import PriorSource
from streamcp.conformal.fitting.support import Side
from streamcp.conformal.prediction import Outcome, Prediction
from streamcp.conformal.regions import Intervals, LabelSet
from streamcp.conformal.regression import RegressionCalibrator


class ConformalRegressor(base.Wrapper[base.Regressor], base.Regressor):
    """Prediction intervals around any river regressor.

    Each label is scored against the interval that was issued for it, however late it comes.
    `RegressionCalibrator` states the guarantees (Shafer and Vovk, 2008).

    Parameters
    ----------
    model
        A river regressor.
    epsilon
        The error rate, or several. Regions for smaller ones hold those for larger ones.
    calibration
        "adaptive" follows drift. "window" is the textbook method.
    window
        How many scores the "window" method keeps.
    smoothed
        Whether p-values break ties at random.
    mondrian
        A feature within each of whose values the error rate is to hold.
    seed
        Fixes the random draws.
    lower, upper
        River regressors of a low and a high quantile. They learn beside `model`, and shape its intervals.
    bounds, integer, side, quantiles, thresholds, groups, prior
        As for `RegressionCalibrator`. The groups are features.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> model = ConformalRegressor(preprocessing.StandardScaler() | linear_model.LinearRegression())
    >>> misses = [model.observe(model.predict_region(x), y).missed for x, y in datasets.TrumpApproval()]
    >>> round(sum(map(bool, misses)) / len(misses), 1)
    0.1
    """

    def __init__(
        self,
        model: base.Regressor,
        epsilon: checks.Epsilon = 0.1,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        mondrian: str | None = None,
        seed: int = 0,
        lower: base.Regressor | None = None,
        upper: base.Regressor | None = None,
        bounds: Sequence[float | None] | None = None,
        integer: bool = False,
        side: Side = "both",
        quantiles: Sequence[float] | None = None,
        thresholds: Sequence[float] | None = None,
        groups: Sequence[str] | None = None,
        prior: PriorSource = None,
    ) -> None:
        if mondrian == "label":
            raise ValueError('mondrian="label" needs classes; for regression, name a feature')
        self.model = model
        self.epsilon = epsilon
        self.calibration = calibration
        self.window = window
        self.smoothed = smoothed
        self.mondrian = mondrian
        self.seed = seed
        self.lower, self.upper = lower, upper
        self.bounds, self.integer, self.side, self.groups, self.prior = bounds, integer, side, groups, prior
        self.quantiles, self.thresholds = quantiles, thresholds
        self._calibrator = RegressionCalibrator(
            epsilon,
            calibration=calibration,
            window=window,
            smoothed=smoothed,
            seed=seed or 0,
            bounds=bounds,
            integer=integer,
            side=side,
            quantiles=quantiles or (),
            thresholds=thresholds or (),
            groups=groups or (),
            prior=prior,
        )
        self._is_plain = lower is upper is None and not self._calibrator._is_fitted

    @property
    def _wrapped_model(self) -> base.Regressor:
        return self.model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"model": preprocessing.StandardScaler() | linear_model.LinearRegression()}

    def predict_region(
        self,
        x: dict[Any, Any],
        *,
        category: Any = None,
        seq: int | None = None,
        time: Any = None,
        **kwargs: Any,
    ) -> Prediction[Intervals]:
        """Predict, and change nothing. `seq` numbers the event for its random draw.

        With the event's `time`, a datetime or seconds since 1970, adaptive intervals follow daily and weekly cycles.
        """
        x = checks.features(x)
        if category is None and self.mondrian is not None:
            category = x.get(self.mondrian)
        # A model may change what it is given. A call that spreads even an empty dict is slower than a plain one.
        point = self.model.predict_one(x.copy(), **kwargs) if kwargs else self.model.predict_one(x.copy())
        # Some river models answer None until they have learnt.
        point, calibrator = 0.0 if point is None else point, self._calibrator
        if self._is_plain:
            return calibrator._issue(point, category, seq, x, time)
        lower, upper = (
            None if model is None else model.predict_one(x.copy()) for model in (self.lower, self.upper)
        )
        given = calibrator._given(time, lower, upper, None, x if self.groups else None)
        return calibrator._issue_fitted(point, category, seq, x, given)

    def observe(
        self, prediction: Prediction[Intervals], y: float, *, chance: float | None = None, **kwargs: Any
    ) -> Outcome:
        """Score what was issued and learn from it. Call once for each prediction, in any order.

        If only some events get a label, `chance` is that with which this one was picked.
        """
        chance = None if chance is None else checked_chance(chance)
        y = self._calibrator._checked(prediction, y)
        # The model goes first, so that one that raises leaves the calibrator as it was.
        if kwargs:
            self.model.learn_one((prediction.x or {}).copy(), y, **kwargs)
        else:
            self.model.learn_one((prediction.x or {}).copy(), y)
        for model in () if self._is_plain else (self.lower, self.upper):
            if model is not None:
                model.learn_one((prediction.x or {}).copy(), y)
        return self._calibrator._settle(prediction, y, chance)

    def learn_one(
        self, x: dict[Any, Any], y: Any, *, category: Any = None, time: Any = None, **kwargs: Any
    ) -> None:
        """Predict and observe in one step. With late labels, keep the prediction and call `observe`."""
        self.observe(self.predict_region(x, category=category, time=time), y, **kwargs)

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False, **kwargs: Any) -> Any:
        prediction = self.predict_region(x, **kwargs)
        if not with_interval:
            return prediction.point
        from river.conf import Interval

        return Interval(lower=prediction.region.lower, upper=prediction.region.upper)


class ConformalClassifier(base.Wrapper[base.Classifier], base.Classifier):
    """Prediction sets around any river classifier that gives probabilities.

    `ClassificationCalibrator` states the guarantees (Shafer and Vovk, 2008).

    Parameters
    ----------
    model
        A river classifier.
    epsilon
        The error rate, or several. Sets for smaller ones hold those for larger ones.
    calibration
        "adaptive" follows drift. "window" is the textbook method.
    window
        How many scores are kept.
    smoothed
        Whether p-values break ties at random.
    score
        "probability" gives the smallest sets; "adaptive_set" spreads errors more evenly over examples.
        A `ProperLoss`, or the name of one, scores each class by the loss if it were the label.
    mondrian
        "label", or a feature: the error rate then holds within each of its values.
    allow_empty
        Whether to issue an empty set as it is, in place of the likeliest class.
    seed
        Fixes the random draws.
    groups, prior, probabilities, class_epsilon, automate
        As for `ClassificationCalibrator`. The groups are features.

    Examples
    --------
    >>> from river import datasets, linear_model, preprocessing
    >>> model = ConformalClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    >>> for x, y in datasets.Phishing():
    ...     model.learn_one(x, y)
    >>> model.predict_region(x).region.labels
    (False,)
    """

    def __init__(
        self,
        model: base.Classifier,
        epsilon: checks.Epsilon = 0.1,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        score: str | ProperLoss = "probability",
        mondrian: str | None = None,
        allow_empty: bool = False,
        seed: int = 0,
        groups: Sequence[str] | None = None,
        prior: PriorSource = None,
        probabilities: bool = False,
        class_epsilon: Mapping[Any, float] | None = None,
        automate: float | None = None,
    ) -> None:
        self.model = model
        self.epsilon = epsilon
        self.calibration = calibration
        self.window = window
        self.smoothed = smoothed
        self.score = score
        self.mondrian = mondrian
        self.allow_empty = allow_empty
        self.seed = seed
        self.groups, self.prior, self.probabilities = groups, prior, probabilities
        self.class_epsilon, self.automate = class_epsilon, automate
        by_label: Literal["label"] | None = "label" if mondrian == "label" else None
        self._calibrator = ClassificationCalibrator(
            epsilon,
            calibration=calibration,
            window=window,
            smoothed=smoothed,
            score=score,
            mondrian=by_label,
            allow_empty=allow_empty,
            seed=seed or 0,
            groups=groups or (),
            prior=prior,
            probabilities=probabilities,
            class_epsilon=class_epsilon,
            automate=automate,
        )

    @property
    def _wrapped_model(self) -> base.Classifier:
        return self.model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"model": preprocessing.StandardScaler() | linear_model.LogisticRegression()}

    def predict_region(
        self, x: dict[Any, Any], *, category: Any = None, seq: int | None = None, **kwargs: Any
    ) -> Prediction[LabelSet]:
        """Predict, and change nothing. `seq` numbers the event for its random draw."""
        x = checks.features(x)
        if category is None and self.mondrian not in (None, "label"):
            category = x.get(self.mondrian)
        probabilities = checks.probabilities(self.model.predict_proba_one(x.copy(), **kwargs))
        groups = self._calibrator._fit.groups_of(x) if self.groups else ()
        return self._calibrator._issue(probabilities, category, seq, x, b"", groups)

    def observe(
        self, prediction: Prediction[LabelSet], y: Any, *, chance: float | None = None, **kwargs: Any
    ) -> Outcome:
        """Score what was issued and learn from it. Call once for each prediction, in any order.

        If only some events get a label, `chance` is that with which this one was picked.
        """
        chance = None if chance is None else checked_chance(chance)
        calibrator, label = self._calibrator, y
        calibrator._check(prediction, y)
        # river's two-class linear models know only False and True, and take any other label for one of them.
        is_odd = y not in (False, True) and set(prediction.classes) == {False, True}
        if is_odd and not getattr(self.model, "_multiclass", True):
            y = calibrator._matcher.match(prediction, label, calibrator._classes)
            if y is label:
                raise UnknownClass(mismatch([*calibrator._classes, label], prediction.classes))
        self.model.learn_one((prediction.x or {}).copy(), y, **kwargs)
        if y is not label:
            calibrator._matcher.note(prediction, label, y, calibrator._classes)
        return calibrator._settle(prediction, y, chance)

    def learn_one(self, x: dict[Any, Any], y: Any, *, category: Any = None, **kwargs: Any) -> None:
        """Predict and observe in one step. With late labels, keep the prediction and call `observe`."""
        self.observe(self.predict_region(x, category=category), y, **kwargs)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        if self.probabilities:
            return self.predict_region(x, **kwargs).probabilities
        return self.model.predict_proba_one(checks.features(x), **kwargs)

    def predict_one(self, x: dict[Any, Any], with_interval: bool = False, **kwargs: Any) -> Any:
        """The likeliest class, or with `with_interval=True` the set of classes."""
        if with_interval:
            return self.predict_region(x, **kwargs).region
        return self.model.predict_one(checks.features(x), **kwargs)
