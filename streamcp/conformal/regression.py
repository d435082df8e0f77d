"""Prediction intervals around any point prediction."""

import functools
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamcp.conformal import adaptive, checks, cycle, intervals
from streamcp.conformal.calibrator import Calibration, Calibrator
from streamcp.conformal.checks import LARGEST
from streamcp.conformal.compiled import NO_ROOM, Block, grown, pack, unpack
from streamcp.conformal.levels import Levels, kept
from streamcp.conformal.prediction import Batch, Outcome, Prediction, levels_in
from streamcp.conformal.regions import Intervals
from streamcp.conformal.window import capacity_for

_two_floats = struct.Struct("2d").unpack_from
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

    Examples
    --------
    >>> calibrator = RegressionCalibrator(epsilon=0.25, calibration="window")
    >>> for y in (11.0, 8.0, 13.0):
    ...     outcome = calibrator.observe(calibrator.predict_region(10.0), y)
    >>> calibrator.predict_region(20.0).region.intervals
    ((17.0, 23.0),)
    """

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(epsilon, calibration, window, smoothed, seed)
        if calibration == "window":
            self._require_room()
        self._size_tickets()
        self._groups: dict[Any, Block] = {}

    def predict_region(
        self, point: float, /, *, category: Any = None, seq: int | None = None, time: Any = None
    ) -> Prediction[Intervals]:
        """Put intervals around a point prediction. Changes nothing.

        With the event's `time`, a datetime or seconds since 1970, adaptive intervals follow daily and weekly cycles.
        """
        return self._issue(point, category, seq, None, time)

    def observe(self, prediction: Prediction[Intervals], y: float) -> Outcome:
        """Score the intervals that were issued, then learn from the label."""
        return self._settle(prediction, self._checked(prediction, y))

    def _checked(self, prediction: Prediction[Intervals], y: float) -> float:
        self._require_own(prediction, *self._ticket_bytes)
        return y if type(y) is float and abs(y) < LARGEST else checks.number("the label", y)

    def _settle(self, prediction: Prediction[Intervals], y: float) -> Outcome:
        point, category = prediction.point, prediction.category
        group = self._groups.get(category) or self._group_with_room(category, 0)
        mask, rank, delay = intervals.settle.call(
            group.handle, self.window, prediction.ticket, point, y, prediction.seq
        )
        if mask == NO_ROOM:
            self._group_with_room(category, 1, has_times=True)
            return self._settle(prediction, y)
        self.labels_seen += 1
        residual = y - point
        return Outcome(
            prediction.seq,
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
        self, predictions: ArrayLike, labels: ArrayLike, *, delay: int = 0, times: ArrayLike | None = None
    ) -> Batch:
        """Predict and observe a stream in order, with each label `delay` predictions late.

        The numbers equal those of single calls. All labels have been observed on return.
        """
        points, truths = checks.numbers("predictions", predictions), checks.numbers("labels", labels)
        checks.same_length(predictions=points, labels=truths)
        has_times = times is not None
        seconds = checks.times(times) if has_times else np.zeros(len(points))
        checks.same_length(predictions=points, times=seconds)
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
        ticket, seq = bytes(written), self.labels_seen if seq is None else seq
        return Prediction(point, self._regions_in(ticket), warming_up, seq, category, ticket, x)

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
            (states, old, *_), levels = group.arrays(), adaptive.new_levels(epsilons)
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
        states["seed"], states["smoothed"] = self.seed, self.smoothed
        window = np.zeros((2, capacity_for(1, self.window) if self.calibration == "window" else 0))
        return Block(states, _new_levels(self.epsilons), window, np.zeros(0, cycle.CYCLE))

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
