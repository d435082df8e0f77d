"""Prediction sets from any class probabilities."""

import functools
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from streamcp.binary.losses import LOSSES, ProperLoss
from streamcp.conformal import checks, sets
from streamcp.conformal.calibrator import Calibration, Calibrator
from streamcp.conformal.class_scores import GIVEN, SCORES
from streamcp.conformal.classes import ClassMatcher, UnknownClass, mismatch, plain_match
from streamcp.conformal.compiled import NO_ROOM, Array, Block, grown, pack, unpack
from streamcp.conformal.fitting.borrowing import seeds
from streamcp.conformal.fitting.chances import Weight, checked_chance
from streamcp.conformal.fitting.of_classes import ClassFitting
from streamcp.conformal.fitting.one_by_one import run_one_by_one
from streamcp.conformal.fitting.options import PLAIN, Fit, PriorSource, checked_fit
from streamcp.conformal.levels import Levels, kept
from streamcp.conformal.loss_scores import with_scores
from streamcp.conformal.prediction import Batch, Outcome, Prediction, levels_in
from streamcp.conformal.regions import LabelSet
from streamcp.conformal.score_row import NO_ROW
from streamcp.conformal.window import capacity_for

_UNFITTED = ClassFitting()
MOST_SETS = 64  # ready-made for one list of classes; a few classes make no more than this


class _Candidates:
    """The classes that sets are chosen among, with what is the same for each event that has them."""

    __slots__ = ("classes", "offered", "regions", "rows")

    def __init__(self, offered: tuple[Any, ...], classes: Iterable[Any]) -> None:
        self.offered = offered
        # Sorting keeps the result free of the order in which a model or a producer lists its classes.
        self.classes = tuple(sorted(classes, key=str))
        self.rows = bytes(8 * len(self.classes))
        self.regions: dict[tuple[float, ...], tuple[LabelSet, ...]] = {}

    def sets(self, issued: tuple[float, ...], epsilons: tuple[float, ...]) -> tuple[LabelSet, ...]:
        """`issued` is that column of a ticket."""
        *own, other = map(int, issued)
        regions = tuple(
            LabelSet(
                epsilon,
                tuple([name for name, levels in zip(self.classes, own, strict=True) if levels >> bit & 1]),
                bool(other >> bit & 1),
            )
            for bit, epsilon in enumerate(epsilons)
        )
        if len(self.regions) < MOST_SETS:
            self.regions[issued] = regions
        return regions


@functools.lru_cache(maxsize=64)
def _formats(classes: int) -> tuple[struct.Struct, struct.Struct, struct.Struct]:
    """Of so many probabilities, of their p-values in a ticket, and of its `ISSUED` column."""

    def column(at: int, rows: int) -> struct.Struct:
        return struct.Struct(f"{8 * at}xd{8 * (sets.TICKET_COLUMNS - at - 1)}x" * rows)

    return struct.Struct(f"{classes}d"), column(sets.P_VALUE, classes), column(sets.ISSUED, classes + 1)


class ClassificationCalibrator(Calibrator):
    """Turn class probabilities, made by any model anywhere, into sets of classes.

    The guarantees are those of `RegressionCalibrator`.

    Parameters
    ----------
    epsilon
        The error rate, or several.
    calibration
        "adaptive" follows drift. "window" is the textbook method.
    window
        How many scores are kept.
    smoothed
        Whether p-values break ties at random.
    score
        "probability", "adaptive_set", or a proper loss or its name.
    mondrian
        With "label", the guarantees hold within each class.
    allow_empty
        Whether to issue an empty set as it is. Otherwise it gets the likeliest class, which can only lower
        the error rate.
    seed
        Fixes the random draws.
    groups
        Fields within each of whose values the error rate is to hold, all at once.
    prior
        A file from `streamcp replay --save-prior`, which gives regions until there are labels enough.
    probabilities
        Whether to calibrate `Prediction.probabilities`.
    class_epsilon
        Its own error rate for a class, such as {"fraud": 0.02}. The rate then holds within each class.
    automate
        The error rate of the likeliest class among events that `Prediction.automated` marks.

    Examples
    --------
    >>> calibrator = ClassificationCalibrator(epsilon=0.25, calibration="window", smoothed=False)
    >>> for cat in (0.9, 0.7, 0.8, 0.6):
    ...     prediction = calibrator.predict_region({"cat": cat, "dog": 1 - cat})
    ...     outcome = calibrator.observe(prediction, "cat")
    >>> prediction = calibrator.predict_region({"cat": 0.75, "dog": 0.25})
    >>> prediction.region.labels, prediction.p_values
    (('cat',), {'cat': 0.6, 'dog': 0.2})
    """

    _new_fitting = ClassFitting

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        calibration: Calibration = "adaptive",
        window: int = 1000,
        smoothed: bool = True,
        score: str | ProperLoss = "probability",
        mondrian: Literal["label"] | None = None,
        allow_empty: bool = False,
        seed: int = 0,
        groups: Sequence[str] = (),
        prior: PriorSource = None,
        probabilities: bool = False,
        class_epsilon: Mapping[Any, float] | None = None,
        automate: float | None = None,
    ) -> None:
        super().__init__(epsilon, calibration, window, smoothed, seed)
        self._class_epsilon = {name: checks.levels(rate)[0] for name, rate in (class_epsilon or {}).items()}
        if self._class_epsilon and len(self.epsilons) > 1:
            raise ValueError("class_epsilon takes one epsilon, which is that of the other classes")
        self._require_room(*self._class_epsilon.values())
        if not isinstance(score, ProperLoss):
            checks.one_of("score", score, *SCORES, *LOSSES)
        kind = SCORES.index(score) if score in SCORES else GIVEN
        self._loss = score if kind == GIVEN else None
        checks.one_of("mondrian", mondrian, "label", None)
        self._by_label = mondrian == "label" or bool(self._class_epsilon)
        self._score_name = score if isinstance(score, str) else score.name
        self._refit(
            checked_fit(
                calibration, groups=groups, prior=prior, probabilities=probabilities, automate=automate
            )
        )
        flags = (smoothed, calibration == "adaptive", self._by_label, not allow_empty)
        self._options = (self.seed, kind, *flags)
        self._classes: dict[Any, int] = {}
        self._matcher = ClassMatcher()
        self._groups: dict[Any, Block] = {}
        self._candidates: _Candidates | None = None  # the latest

    def predict_region(
        self,
        probabilities: Mapping[Any, float],
        /,
        *,
        category: Any = None,
        seq: int | None = None,
        groups: Mapping[Any, Any] | None = None,
    ) -> Prediction[LabelSet]:
        """Choose sets among the classes given and those seen as labels. Changes nothing.

        `groups` has the event's value of each field that the calibrator was given.
        """
        if not hasattr(probabilities, "keys"):
            raise checks.wrong_type("probabilities by class, such as {True: 0.7, False: 0.3}", probabilities)
        return self._issue(
            checks.probabilities(probabilities), category, seq, None, b"", self._fit.groups_of(groups)
        )

    def observe(self, prediction: Prediction[LabelSet], y: Any, *, chance: float | None = None) -> Outcome:
        """Score the sets that were issued, then learn from the label.

        A label that plainly spells one of the classes, as True does "1", counts as that class. Labels that
        keep failing to match raise `ValueError`. If only some events get a label, `chance` is that with which this
        one was picked.
        """
        chance = None if chance is None else checked_chance(chance)
        self._check(prediction, y)
        matched = self._matcher.match(prediction, y, self._classes)
        self._matcher.note(prediction, y, matched, self._classes)
        return self._settle(prediction, matched, chance)

    def _score(
        self, prediction: Prediction[LabelSet], y: Any, row: bytearray, weight: Weight
    ) -> tuple[int, int, float, float, int, float]:
        """Learn from a matched label. Fills the score row, and returns what `sets.settle` does."""
        classes, number = prediction.classes, self._classes.get(y)
        at = classes.index(y) if y in classes else len(classes)
        number = self._number_of(y) if number is None else number
        group = self._groups.get(prediction.category) or self._group_with_room(prediction.category, 1)
        error = 1.0 - prediction.class_probabilities[at] if at < len(classes) else 1.0
        found = sets.settle.call(
            group.handle,
            self.window,
            len(self._classes),
            number,
            prediction.ticket,
            at,
            error,
            self._seq_of(prediction),
            weight.share,
            weight.copies,
            row,
        )
        if found[0] == NO_ROOM:
            self._group_with_room(prediction.category, max(weight.copies, 1))
            return self._score(prediction, y, row, weight)
        self.labels_seen += 1
        if extras := prediction.extras:
            fitting, (missed, _, _, _, cold, delay) = self._own_fitting(), found
            warm = {
                epsilon: missed >> bit & 1 > 0
                for bit, epsilon in enumerate(self.epsilons)
                if not cold >> bit & 1
            }
            fitting.groups.learn(
                extras.groups,
                warm,
                tuple([self._promised(y) or epsilon for epsilon in warm]),
                weight.share,
                delay,
            )
            fitting.learn(self._fit, prediction, extras, y, weight, delay)
        return found

    def _refit(self, fit: Fit) -> None:
        if fit.prior and self._by_label:
            raise ValueError(
                'prior: it is pooled over classes, so it cannot serve mondrian = "label" or class_epsilon'
            )
        super()._refit(fit)

    def _own_fitting(self) -> ClassFitting:
        fitting = self._fitting = self._fitting or ClassFitting()
        return fitting

    def _promised(self, y: Any) -> float | None:
        """The class's own error rate, if it has one."""
        own = self._class_epsilon
        return own.get(y) or own.get(plain_match(y, own)) if own else None

    def _category_of(self, prediction: Prediction[LabelSet], y: Any) -> Any:
        if not self._by_label:
            return prediction.category
        return y if prediction.category is None else f"{prediction.category}/{y}"

    def _settle(self, prediction: Prediction[LabelSet], y: Any, chance: float | None = None) -> Outcome:
        weight, seq = self._weigh(chance), self._seq_of(prediction)
        missed, rescued, rank, score, cold, delay = self._score(prediction, y, NO_ROW, weight)
        classes = prediction.classes
        return Outcome(
            seq,
            y,
            score,
            rank,
            levels_in(missed, self.epsilons) if missed else (),
            cold > 0,
            self._category_of(prediction, y),
            delay,
            error=1.0 - prediction.class_probabilities[classes.index(y)] if y in classes else 1.0,
            rescued=levels_in(rescued, self.epsilons) if rescued else (),
            prediction=prediction,
            cold=levels_in(cold, self.epsilons) if cold else (),
            chance=chance,
            skipped=not weight.is_sampled,
            promised=self._promised(y),
        )

    def run(
        self,
        probabilities: ArrayLike,
        labels: Sequence[Any],
        *,
        classes: Sequence[Any] = (),
        delay: int = 0,
        groups: Sequence[Mapping[Any, Any]] | None = None,
    ) -> Batch:
        """Predict and observe a stream in order, with each label `delay` predictions late.

        `probabilities` has a column for each of `classes`, which default to a DataFrame's column names, or else
        to 0, 1, 2 and so on.
        """
        table = checks.numbers("probabilities", probabilities, dimensions=2)
        headings = list(getattr(probabilities, "columns", ()))
        columns = _columns_by_class(headings, list(classes), set(labels), table.shape[1])
        labels = _matched(labels, columns)
        if ((table < 0) | (table > 1)).any():
            raise ValueError("probabilities must lie between 0 and 1")
        checks.total(table.sum(axis=1).max(initial=0.0))
        # Single calls sort the classes, and that order settles ties for the likeliest.
        names = tuple(sorted(columns, key=str))
        places, order = {name: at for at, name in enumerate(names)}, [columns[name] for name in names]
        table = np.ascontiguousarray(table[:, order])
        truths = np.array([places[label] for label in labels], np.int64)
        checks.same_length(probabilities=table, labels=truths)
        inputs = table if self._loss is None else with_scores(self._loss, names, table)
        late, first_seq = self._checked_delay(delay, len(table)), self.labels_seen
        if groups is not None or self._fit is not PLAIN or self._class_epsilon:
            values = [None] * len(table) if groups is None else list(groups)
            checks.same_length(probabilities=table, groups=values)

            def predict(at: int) -> Prediction[LabelSet]:
                return self.predict_region(
                    dict(zip(names, table[at], strict=True)), seq=first_seq + at, groups=values[at]
                )

            return run_one_by_one(self, predict, labels, late, list(columns))
        for name in columns:
            self._number_of(name)
        group = self._group_with_room(None, len(table))
        rows = self._rows(names, group)
        issued, entries, ranks, delays = sets.run(group.handle, rows, inputs, truths, late, first_seq)
        self.labels_seen += len(table)
        bits, events = 1 << np.arange(len(self.epsilons)), np.arange(len(table))
        members = issued[:, None, :] & bits[:, None] > 0
        held = members[events, :, truths]
        chosen = entries[:, [sets.CHOSEN]].astype(np.int64) & bits > 0
        return Batch(
            *(self.epsilons, first_seq, entries[:, sets.COLD] > 0, ~held, entries[:, sets.SCORE], ranks),
            errors=1.0 - table[events, truths],
            delays=delays,
            sets=members[:, :, np.argsort(order)],
            rescued=held & ~chosen,
            categories=tuple([names[at] for at in truths.tolist()]) if self._by_label else None,
        )

    def _issue(
        self,
        probabilities: Mapping[Any, float],
        category: Any,
        seq: int | None,
        x: dict[Any, Any] | None,
        memo: bytes = b"",
        groups: tuple[str, ...] = (),
    ) -> Prediction[LabelSet]:
        candidates, offered = self._candidates, tuple(probabilities)
        offered += tuple(map(type, offered))  # True equals 1, and is another name
        if candidates is None or offered != candidates.offered:
            candidates = self._candidates = _Candidates(offered, {**self._classes, **probabilities})
        classes = candidates.classes
        chances = tuple([probabilities.get(name, 0.0) for name in classes])
        is_numbered, seq = seq is not None, self.labels_seen if seq is None else seq
        # Predicting changes nothing, so only its contents can tell an event from the others that wait.
        draw = (
            seq + (zlib.crc32(ascii((chances, x)).encode()) << 30)
            if (self._is_late or not seq) and not is_numbered
            else seq
        )
        if category is not None:
            category = checks.category(category)
        group = self._groups.get(category) or self._new_group()
        packed, p_values, issued_column = _formats(len(classes))
        rows = self._rows(classes, group).tobytes() if self._by_label else candidates.rows
        if self._loss is None:
            inputs = packed.pack(*chances)
        else:
            inputs = with_scores(self._loss, classes, np.array(chances)).tobytes()
        ticket = bytearray(issued_column.size)
        extras, widenings = None, b""
        if self._fit is not PLAIN:
            fitting = self._fitting or _UNFITTED
            extras = fitting.extras(self._fit, classes, chances, groups, self._is_borrowed(category, group))
            widenings = np.array(fitting.groups.widenings(groups, self.epsilons)).tobytes()
        warming_up = sets.issue.call(group.handle, rows, inputs, widenings, draw, ticket)
        issued = issued_column.unpack(ticket)
        return Prediction(
            classes[chances.index(max(chances))] if classes else None,
            candidates.regions.get(issued) or candidates.sets(issued, self.epsilons),
            warming_up,
            seq,
            category,
            bytes(ticket),
            x,
            classes,
            p_values.unpack_from(ticket),
            chances,
            memo,
            extras,
            is_numbered,
        )

    def _is_borrowed(self, category: Any, group: Block) -> bool:
        """While a prior's scores outnumber the key's own."""
        if category not in self._groups:
            return bool(group[sets.TRACKERS][0, sets.SETTLED])
        seeded = self._fitting.seeded.get(category) if self._fitting else None
        return bool(seeded and group[sets.TRACKERS][0, sets.SETTLED] < 2 * seeded)

    def _check(self, prediction: Prediction[LabelSet], y: Any) -> None:
        checks.label(y)
        classes = len(getattr(prediction, "classes", ()))
        self._require_own(prediction, 8 * sets.TICKET_COLUMNS * (classes + 1))

    def _number_of(self, name: Any) -> int:
        self._candidates = None
        return self._classes.setdefault(name, len(self._classes))

    def _rows(self, classes: tuple[Any, ...], group: Block) -> Array:
        if not self._by_label:
            return np.zeros(len(classes), np.int64)
        known = len(group[sets.TRACKERS])
        rows = [self._classes.get(name, known) for name in classes]
        return np.array([row if row < known else -1 for row in rows], np.int64)

    def _group(self, trackers: Array, windows: Array) -> Block:
        return Block(
            np.array([self._options], sets.OPTIONS), self._promises(len(trackers)), trackers, windows
        )

    def _promises(self, rows: int) -> Array:
        promises = np.array([self.epsilons] * rows)
        for name, row in self._classes.items() if self._class_epsilon else ():
            promises[row : row + 1] = self._promised(name) or self.epsilons[0]
        return promises

    def _new_group(self) -> Block:
        trackers = np.zeros((1, sets.THETAS + len(self.epsilons)))
        if self._fit.prior is None:
            return self._group(trackers, np.zeros((1, 2, capacity_for(1, self.window))))
        scores = seeds(self._fit.prior, min(self.epsilons), self.window)
        trackers[0, sets.SETTLED] = len(scores)
        return self._group(
            trackers,
            grown(np.array([[np.sort(scores), scores]]), 1, 2, capacity_for(len(scores) + 1, self.window)),
        )

    def _group_with_room(self, category: Any, extra: int) -> Block:
        group = self._groups.get(category)
        if group is None:
            group = self._groups[category] = self._new_group()
            if self._fit.prior:
                self._own_fitting().seeded[category] = int(group[sets.TRACKERS][0, sets.SETTLED])
        trackers, windows = group[sets.TRACKERS], group[sets.WINDOWS]
        rows, capacity = len(self._classes) if self._by_label else 1, windows.shape[2]
        if capacity < self.window:
            capacity = max(capacity, capacity_for(int(trackers[:, sets.SETTLED].max()) + extra, self.window))
        if (rows, 2, capacity) != windows.shape:
            trackers, windows = grown(trackers, rows, trackers.shape[1]), grown(windows, rows, 2, capacity)
            group.replace(
                {sets.PROMISES: self._promises(rows), sets.TRACKERS: trackers, sets.WINDOWS: windows}
            )
        return group

    def _relevel(self, epsilons: Levels) -> None:
        """The scores that are kept serve any level."""
        for group in self._groups.values():
            old = group[sets.TRACKERS]
            trackers = grown(old[:, : sets.THETAS], len(old), sets.THETAS + len(epsilons))
            for was, at in kept(self.epsilons, epsilons):
                trackers[:, sets.THETAS + at] = old[:, sets.THETAS + was]
            group.replace({sets.TRACKERS: trackers})
        self.epsilons, self._candidates = epsilons, None
        for group in self._groups.values():
            group.replace({sets.PROMISES: self._promises(len(group[sets.TRACKERS]))})

    def _state(self) -> Any:
        groups = [
            [category, pack(group[sets.TRACKERS]), pack(group[sets.WINDOWS])]
            for category, group in self._groups.items()
        ]
        return [self.labels_seen, list(self._classes), groups, *self._matcher.state()]

    def _restore(self, state: Any) -> None:
        self.labels_seen, classes, groups, *matcher = state
        self._matcher, self._candidates = ClassMatcher(*matcher), None
        self._classes = {name: row for row, name in enumerate(classes)}
        self._groups = {
            category: self._group(*(unpack(array, "f8") for array in arrays)) for category, *arrays in groups
        }


def _columns_by_class(
    headings: list[Any], classes: list[Any], labels: set[Any], width: int
) -> dict[Any, int]:
    """Headings name the classes if they can. Others, such as "p0" and "p1", leave that to the order."""
    named = [plain_match(heading, classes or labels) for heading in headings]
    if classes and named and None not in named:
        classes = named
    elif not classes:
        classes = headings if any(name is not None for name in named) else list(range(width))
    if len(set(classes)) != width:
        raise ValueError(f"probabilities need one column for each class; got {width} for {len(set(classes))}")
    return {name: at for at, name in enumerate(classes)}


def _matched(labels: Sequence[Any], classes: dict[Any, int]) -> list[Any]:
    matches = {label: label if label in classes else plain_match(label, classes) for label in set(labels)}
    if None in matches.values() or len(set(matches.values())) < len(matches):
        raise UnknownClass(f"each label must be a class, but {mismatch(sorted(matches, key=str), classes)}")
    return [matches[label] for label in labels]
