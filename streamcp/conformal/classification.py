"""Prediction sets from any class probabilities."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from streamcp.binary.losses import LOSSES, ProperLoss
from streamcp.conformal import checks, sets
from streamcp.conformal.calibrator import Calibration, Calibrator
from streamcp.conformal.class_scores import GIVEN, SCORES
from streamcp.conformal.classes import ClassMatcher, UnknownClass, mismatch, plain_match
from streamcp.conformal.compiled import Array, grown, pack, unpack
from streamcp.conformal.loss_scores import with_scores
from streamcp.conformal.prediction import Batch, Outcome, Prediction, levels_in
from streamcp.conformal.regions import LabelSet
from streamcp.conformal.window import capacity_for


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
    ) -> None:
        super().__init__(epsilon, calibration, window, smoothed, seed)
        self._require_room()
        if not isinstance(score, ProperLoss):
            checks.one_of("score", score, *SCORES, *LOSSES)
        kind = SCORES.index(score) if score in SCORES else GIVEN
        self._loss = score if kind == GIVEN else None
        checks.one_of("mondrian", mondrian, "label", None)
        self._by_label = mondrian == "label"
        flags = (smoothed, calibration == "adaptive", self._by_label, not allow_empty)
        self._options = np.array([(self.seed, kind, *flags)], sets.OPTIONS)
        self._epsilons = np.array(self.epsilons)
        self._classes: dict[Any, int] = {}
        self._matcher = ClassMatcher()
        self._groups: dict[Any, list[Array]] = {}

    def predict_region(
        self, probabilities: Mapping[Any, float], /, *, category: Any = None, seq: int | None = None
    ) -> Prediction[LabelSet]:
        """Choose sets among the classes given and those seen as labels. Changes nothing."""
        if not hasattr(probabilities, "keys"):
            raise checks.wrong_type("probabilities by class, such as {True: 0.7, False: 0.3}", probabilities)
        return self._issue(checks.probabilities(probabilities), category, seq, None)

    def observe(self, prediction: Prediction[LabelSet], y: Any) -> Outcome:
        """Score the sets that were issued, then learn from the label.

        A label that plainly spells one of the classes, as True does "1", counts as that class. Labels that
        keep failing to match raise `ValueError`.
        """
        self._check(prediction, y)
        matched = self._matcher.match(prediction, y, self._classes)
        self._matcher.note(prediction, y, matched, self._classes)
        return self._settle(prediction, matched)

    def _settle(self, prediction: Prediction[LabelSet], y: Any) -> Outcome:
        classes = prediction.classes
        at = classes.index(y) if y in classes else len(classes)
        number = self._classes.setdefault(y, len(self._classes))
        row = number if self._by_label else 0
        trackers, windows = self._group_with_room(prediction.category, 1)
        missed, rescued, rank, score, cold, delay = sets.settle(
            self._options, self._epsilons, trackers, windows, row, prediction.ticket, at, prediction.seq
        )
        self.labels_seen += 1
        category = prediction.category
        if self._by_label:
            category = y if category is None else f"{category}/{y}"
        return Outcome(
            prediction.seq,
            y,
            score,
            rank,
            levels_in(missed, self.epsilons) if missed else (),
            cold > 0,
            category,
            delay,
            error=1.0 - prediction.class_probabilities[at] if at < len(classes) else 1.0,
            rescued=levels_in(rescued, self.epsilons) if rescued else (),
            prediction=prediction,
            cold=levels_in(cold, self.epsilons) if cold else (),
        )

    def run(
        self, probabilities: ArrayLike, labels: Sequence[Any], *, classes: Sequence[Any] = (), delay: int = 0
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
        for name in columns:
            self._classes.setdefault(name, len(self._classes))
        trackers, windows = self._group_with_room(None, len(table))
        rows = self._rows(names, len(trackers))
        issued, entries, ranks, delays = sets.run(
            self._options, self._epsilons, trackers, windows, rows, inputs, truths, late, first_seq
        )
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
        self, probabilities: Mapping[Any, float], category: Any, seq: int | None, x: dict[Any, Any] | None
    ) -> Prediction[LabelSet]:
        # Sorting keeps the result free of the order in which a model or a producer lists its classes.
        classes = tuple(sorted({**self._classes, **probabilities}, key=str))
        chances = tuple([probabilities.get(name, 0.0) for name in classes])
        seq = self.labels_seen if seq is None else seq
        category = checks.category(category)
        trackers, windows = self._groups.get(category) or self._new_group()
        rows = self._rows(classes, len(trackers))
        inputs = np.array(chances)
        if self._loss is not None:
            inputs = with_scores(self._loss, classes, inputs)
        ticket = sets.issue(self._options, self._epsilons, trackers, windows, rows, inputs, seq)
        *entries, other = ticket.tolist()
        regions = [
            LabelSet(
                epsilon,
                tuple(
                    [
                        name
                        for name, entry in zip(classes, entries, strict=True)
                        if int(entry[sets.ISSUED]) >> bit & 1
                    ]
                ),
                bool(int(other[sets.ISSUED]) >> bit & 1),
            )
            for bit, epsilon in enumerate(self.epsilons)
        ]
        return Prediction(
            classes[chances.index(max(chances))] if classes else None,
            tuple(regions),
            other[sets.ALL_COLD] > 0,
            seq,
            category,
            ticket.tobytes(),
            x,
            classes,
            tuple([entry[sets.P_VALUE] for entry in entries]),
            chances,
        )

    def _check(self, prediction: Prediction[LabelSet], y: Any) -> None:
        checks.label(y)
        classes = len(getattr(prediction, "classes", ()))
        self._require_own(prediction, 8 * sets.TICKET_COLUMNS * (classes + 1))

    def _rows(self, classes: tuple[Any, ...], known: int) -> Array:
        if not self._by_label:
            return np.zeros(len(classes), np.int64)
        rows = [self._classes.get(name, known) for name in classes]
        return np.array([row if row < known else -1 for row in rows], np.int64)

    def _new_group(self) -> list[Array]:
        return [
            np.zeros((1, sets.THETAS + len(self.epsilons))),
            np.zeros((1, 2, capacity_for(1, self.window))),
        ]

    def _group_with_room(self, category: Any, extra: int) -> list[Array]:
        group = self._groups.get(category)
        if group is None:
            group = self._groups[category] = self._new_group()
        trackers, windows = group
        rows, capacity = len(self._classes) if self._by_label else 1, windows.shape[2]
        if capacity < self.window:
            capacity = max(capacity, capacity_for(int(trackers[:, sets.SETTLED].max()) + extra, self.window))
        if (rows, 2, capacity) != windows.shape:
            group[:] = grown(trackers, rows, trackers.shape[1]), grown(windows, rows, 2, capacity)
        return group

    def _state(self) -> Any:
        groups = [[category, *map(pack, group)] for category, group in self._groups.items()]
        return [self.labels_seen, list(self._classes), groups, *self._matcher.state()]

    def _restore(self, state: Any) -> None:
        self.labels_seen, classes, groups, *matcher = state
        self._matcher = ClassMatcher(*matcher)
        self._classes = {name: row for row, name in enumerate(classes)}
        self._groups = {category: [unpack(array, "f8") for array in arrays] for category, *arrays in groups}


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
