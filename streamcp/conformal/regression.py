"""Prediction intervals around any point prediction."""

import functools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamcp.conformal import adaptive, checks, cycle, intervals
from streamcp.conformal.calibrator import Calibration, Calibrator
from streamcp.conformal.checks import LARGEST
from streamcp.conformal.compiled import NO_ROOM, Block, grown, pack, unpack
from streamcp.conformal.fitting.chances import checked_chance
from streamcp.conformal.fitting.of_numbers import NumberFitting, Terms
from streamcp.conformal.fitting.one_by_one import run_one_by_one
from streamcp.conformal.fitting.options import PLAIN, Given, PriorSource, checked_fit
from streamcp.conformal.fitting.support import SIGNS, Side
from streamcp.conformal.levels import Levels, kept
from streamcp.conformal.prediction import Batch, Outcome, Prediction, levels_in
from streamcp.conformal.regions import Intervals
from streamcp.conformal.window import capacity_for

_two_floats = struct.Struct("2d").unpack_from
_UNFITTED = NumberFitting()
_new_levels = functools.lru_cache(maxsize=64)(adaptive.new_levels)


class RegressionCalibrator(Calibrator):
    """Turn point predictions, made by any model anywhere, into intervals.

    With `calibration="window"`, each interval misses with probability at most ε if the errors are
    exchangeable. With `"adaptive"`, the long-run share of misses tends to at most ε on any stream
    whose labels all arrive; that says nothing about a single event. See docs/guarantees.md.

    Parameters
    ----------
    epsilon
        The error rate, or several.
    calibration
        "adaptive" follows drift. "window" is the textbook method.
    window
        How many scores the "window" method keeps.
    smoothed
        Whether p-values break ties at random.
    seed
        Fixes the random draws.
    bounds
        The least and the greatest label, such as (0, math.inf). Regions stay within them.
    integer
        Whether labels are whole numbers. The ends of regions then are too.
    side
        "upper" or "lower" for a region with that end alone.
    quantiles
        Shares, such as [0.05, 0.5], for `Prediction.quantiles`.
    thresholds
        Values for `Prediction.exceeds`.
    groups
        Fields within each of whose values the error rate is to hold, all at once.
    prior
        A file from `streamcp replay --save-prior`, which gives regions until there are labels enough.

    Examples
    --------
    >>> calibrator = RegressionCalibrator(epsilon=0.25, calibration="window")
    >>> for y in (11.0, 8.0, 13.0):
    ...     outcome = calibrator.observe(calibrator.predict_region(10.0), y)
    >>> calibrator.predict_region(20.0).region.intervals
    ((17.0, 23.0),)
    """

    _new_fitting = NumberFitting

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        seed: int = 0,
        bounds: Sequence[float | None] | None = None,
        integer: bool = False,
        side: Side = "both",
        quantiles: Sequence[float] = (),
        thresholds: Sequence[float] = (),
        groups: Sequence[str] = (),
        prior: PriorSource = None,
    ) -> None:
        super().__init__(epsilon, calibration, window, smoothed, seed)
        if calibration == "window":
            self._require_room()
        checks.one_of("side", side, *SIGNS)
        self._side = side
        self._refit(
            checked_fit(
                calibration,
                bounds=bounds,
                integer=integer,
                quantiles=quantiles,
                thresholds=thresholds,
                groups=groups,
                prior=prior,
            )
        )
        self._size_tickets()
        self._groups: dict[Any, Block] = {}

    def predict_region(
        self,
        point: float | None = None,
        /,
        *,
        category: Any = None,
        seq: int | None = None,
        time: Any = None,
        lower: float | None = None,
        upper: float | None = None,
        scale: float | None = None,
        groups: Mapping[Any, Any] | None = None,
    ) -> Prediction[Intervals]:
        """Put intervals around a point prediction. Changes nothing.

        With the event's `time`, a datetime or seconds since 1970, adaptive intervals follow daily and weekly cycles.
        `lower` and `upper` are the model's own quantiles, with which the point is optional. Or `scale` is its own
        measure of spread. `groups` has the event's value of each field that the calibrator was given.
        """
        if lower is upper is scale is None and groups is None and not self._is_fitted:
            return self._issue(point, category, seq, None, time)  # type: ignore[arg-type]
        return self._issue_fitted(point, category, seq, None, self._given(time, lower, upper, scale, groups))

    def _given(
        self, time: Any, lower: Any, upper: Any, scale: Any, groups: Mapping[Any, Any] | None
    ) -> Given:
        named = {"lower": lower, "upper": upper, "scale": scale}
        low, high, spread = (
            None if checks.is_missing(value) else checks.number(name, value) for name, value in named.items()
        )
        if spread is not None and not (low is high is None):
            raise ValueError("give lower and upper, or scale, but not both")
        return Given(time, low, high, spread, self._fit.groups_of(groups))

    def observe(self, prediction: Prediction[Intervals], y: float, *, chance: float | None = None) -> Outcome:
        """Score the intervals that were issued, then learn from the label.

        If only some events get a label, `chance` is that with which this one was picked.
        """
        return self._settle(
            prediction, self._checked(prediction, y), None if chance is None else checked_chance(chance)
        )

    def _checked(self, prediction: Prediction[Intervals], y: float) -> float:
        self._require_own(prediction, *self._ticket_bytes)
        return y if type(y) is float and abs(y) < LARGEST else checks.number("the label", y)

    def _settle(self, prediction: Prediction[Intervals], y: float, chance: float | None = None) -> Outcome:
        if prediction.extras or chance or self._chances:
            return self._settle_fitted(prediction, y, chance)
        point, category, seq = prediction.point, prediction.category, self._seq_of(prediction)
        group = self._groups.get(category) or self._group_with_room(category, 0)
        mask, rank, delay = intervals.settle.call(group.handle, self.window, prediction.ticket, point, y, seq)
        if mask == NO_ROOM:
            self._group_with_room(category, 1, has_times=True)
            return self._settle(prediction, y)
        self.labels_seen += 1
        residual = y - point
        return Outcome(
            seq,
            y,
            abs(residual),
            rank if rank == rank else None,
            levels_in(mask, self.epsilons) if mask else (),
            prediction.warming_up,
            category,
            delay,
            residual,
            None,
            (),
            prediction,
        )

    def run(
        self,
        predictions: ArrayLike,
        labels: ArrayLike,
        *,
        delay: int = 0,
        times: ArrayLike | None = None,
        **columns: Any,
    ) -> Batch:
        """Predict and observe a stream in order, with each label `delay` predictions late.

        The numbers equal those of single calls. All labels have been observed on return. `lower`, `upper`, `scale`
        and `groups` have an item for each event, as `predict_region` takes it.
        """
        points, truths = checks.numbers("predictions", predictions), checks.numbers("labels", labels)
        checks.same_length(predictions=points, labels=truths)
        has_times = times is not None
        seconds = checks.times(times) if has_times else np.zeros(len(points))
        checks.same_length(predictions=points, times=seconds)
        if columns or self._is_fitted:
            own = {name: list(column) for name, column in columns.items()}
            checks.same_length(predictions=points, **own)

            def predict(at: int) -> Prediction[Intervals]:
                time = seconds[at] if has_times else None
                return self.predict_region(
                    points[at],
                    seq=first + at,
                    time=time,
                    **{name: column[at] for name, column in own.items()},
                )

            first = self.labels_seen
            return run_one_by_one(self, predict, truths.tolist(), self._checked_delay(delay, len(points)))
        tickets = np.empty((self._checked_delay(delay, len(points)) + 1, self._ticket_bytes[has_times] // 8))
        group, first_seq = self._group_with_room(None, len(points), has_times), self.labels_seen
        bounds, warming_up, missed, ranks, delays = intervals.run(
            group.handle, points, truths, seconds, tickets, first_seq
        )
        self.labels_seen += len(points)
        residuals = truths - points
        scores = np.abs(residuals)
        return Batch(
            *(self.epsilons, first_seq, warming_up, missed, scores, ranks, scores, delays),
            lower=bounds[:, 0::2],
            upper=bounds[:, 1::2],
            residuals=residuals,
        )

    def _issue(
        self, point: float, category: Any, seq: int | None, x: dict[Any, Any] | None, time: Any
    ) -> Prediction[Intervals]:
        if not (type(point) is float and abs(point) < LARGEST):
            point = checks.number("the prediction", point)
        if category is not None:
            category = checks.category(category)
        group = self._groups.get(category) or self._new_group()
        written = bytearray(self._ticket_bytes[time is not None])
        warming_up = intervals.issue.call(
            group.handle, point, 0.0 if time is None else checks.time(time), written
        )
        ticket, number = bytes(written), self.labels_seen if seq is None else seq
        regions = self._regions_in(ticket)
        return Prediction(
            point, regions, warming_up, number, category, ticket, x, (), (), (), b"", None, seq is not None
        )

    @property
    def _is_fitted(self) -> bool:
        return self._fit is not PLAIN or self._side != "both"

    def _issue_fitted(
        self, point: float | None, category: Any, seq: int | None, x: dict[Any, Any] | None, given: Given
    ) -> Prediction[Intervals]:
        if point is not None:
            point = checks.number("the prediction", point)
        elif given.lower is given.upper is None:
            raise ValueError("give a prediction, or the model's lower and upper quantiles")
        category = checks.category(category)
        group = self._groups.get(category) or self._new_group()
        ticket = bytearray(self._ticket_bytes[given.time is not None])
        fitting: NumberFitting = self._fitting or _UNFITTED
        regions, extras, point = fitting.issue(self._terms, group, ticket, point, category, given)
        warming_up = any(region.unbounded for region in regions)
        number = self.labels_seen if seq is None else seq
        return Prediction(
            point,
            regions,
            warming_up,
            number,
            category,
            bytes(ticket),
            x,
            extras=extras,
            is_numbered=seq is not None,
        )

    def _settle_fitted(self, prediction: Prediction[Intervals], y: float, chance: float | None) -> Outcome:
        self._fitting, weight = self._fitting or NumberFitting(), self._weigh(chance)
        has_time = len(prediction.ticket) > self._ticket_bytes[False]
        group = self._group_with_room(prediction.category, 1, has_time)
        outcome: Outcome = self._fitting.settle(
            self._terms, group, prediction, self._seq_of(prediction), y, weight
        )
        self.labels_seen += 1
        return outcome

    @property
    def _terms(self) -> Terms:
        return Terms(self._fit, self._side, self.epsilons, self.calibration == "adaptive", self.window)

    def _regions_in(self, ticket: bytes) -> tuple[Intervals, ...]:
        regions: tuple[Intervals, ...] = ()
        at = 8
        for epsilon in self.epsilons:
            bounds = _two_floats(ticket, at)
            regions += (Intervals(epsilon, (bounds,), bounds[1] == math.inf),)
            at += 16
        return regions

    def _relevel(self, epsilons: Levels) -> None:
        """A window's scores serve any level. An adaptive level has none to start from, so it warms up."""
        for group in self._groups.values():
            (states, old, *_), levels = group.arrays(), adaptive.new_levels(epsilons, SIGNS[self._side])
            levels["since"] = states["settled"][0]
            for was, at in kept(self.epsilons, epsilons):
                levels[at] = old[was]
            group.replace({intervals.LEVELS: levels})
        self.epsilons = epsilons
        self._size_tickets()

    def _size_tickets(self) -> None:
        """Without a time, and with one."""
        size = functools.partial(intervals.ticket_size, len(self.epsilons), self.calibration == "adaptive")
        self._ticket_bytes = 8 * size(False), 8 * size(True)

    def _new_group(self) -> Block:
        states = np.zeros(1, intervals.STATE)
        states["seed"], states["smoothed"], states["side"] = self.seed, self.smoothed, SIGNS[self._side]
        window = np.zeros((2, capacity_for(1, self.window) if self.calibration == "window" else 0))
        return Block(states, _new_levels(self.epsilons, SIGNS[self._side]), window, np.zeros(0, cycle.CYCLE))

    def _group_with_room(self, category: Any, extra: int, has_times: bool = False) -> Block:
        group = self._groups.get(category)
        if group is None:
            group = self._groups[category] = self._new_group()
        if self.calibration == "window":
            states, _, window, _ = group.arrays()
            if (capacity := capacity_for(int(states["settled"][0]) + extra, self.window)) > window.shape[1]:
                group.replace({intervals.WINDOW: grown(window, 2, capacity)})
        elif has_times and not len(group[intervals.CYCLES]):
            group.replace({intervals.CYCLES: np.zeros(1, cycle.CYCLE)})
        return group

    def _state(self) -> Any:
        groups = [[category, *map(pack, group.arrays())] for category, group in self._groups.items()]
        return [sum(int(group[intervals.STATES]["settled"][0]) for group in self._groups.values()), groups]

    def _restore(self, state: Any) -> None:
        self.labels_seen, groups = state
        dtypes = (intervals.STATE, adaptive.LEVEL, "f8", cycle.CYCLE)
        self._groups = {category: Block(*map(unpack, arrays, dtypes)) for category, *arrays in groups}
