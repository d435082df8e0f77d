"""Whether an alarm on outcomes stands, given how the stream's errors clustered before it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.monitors import dependence
from streamcp.monitors.detectors.bets import BIAS, GROSS_BETS, OVER, UNDER
from streamcp.monitors.detectors.outcome_bets import GROSS, IN_PAGE
from streamcp.monitors.explain.two_samples import normal_scores

FEWEST_BEFORE = 30  # outcomes: with fewer, neither a change in the errors nor their dependence can be told
YOUNG, OUTLASTS = 40, 2  # in delays: the history that shows how misses cluster, and a lapse that needs none
SHOWS_LINKS = 60  # outcomes: among so many, errors that overlap are all but sure to be found linked
# Taken off τ for a page. Real misses always cluster a little, and to allow for that in full
# would hide faults that adaptive regions soon end. The price is some pages in 100,000 outcomes.
PAGE_DISCOUNT = 0.5
# Of τ − 1, for the other kinds. The estimate takes the worst scale, and in full it would hide errors that have doubled
# for good. The price is a warning or so in 10,000 outcomes.
WARNING_SHARE = 0.4
BIAS_SHARE = 0.7  # a run of errors on one side is just what correlated errors give
DWARFS = 10.0  # times the larger errors before
ALMOST_ALL = 0.995


class Past(NamedTuple):
    """A ring of the latest outcomes, and the count of all that there have been."""

    history: Array
    total: int

    def latest(self, count: int) -> Array:
        return self.before(0, self.total - count)[1]

    def before(self, age: int, start: int = 0) -> tuple[Array, Array]:
        """The outcomes from the count `start` to the change, after their counts."""
        counts = np.arange(max(start, self.total - len(self.history), 0), self.total - age)
        return counts, self.history[counts % len(self.history)]


def is_gross(detector: Any) -> bool:
    return bool(detector["best_bet"] == GROSS_BETS[detector["kind"]])


def is_too_soon(detector: Any, past: Past, delay: float) -> bool:
    """For a page on a stream with late labels and correlated errors, which is too young to show how misses cluster.

    The lapse must then outlast the labels in flight, or its errors must dwarf all before. With no history to speak
    of, as after a promotion, the lapse itself must be long enough to show whether its errors are correlated.
    """
    age = int(detector["change_age"])
    if past.total > YOUNG * delay or age > OUTLASTS * delay:
        return False
    before, after = past.before(age)[1]["value"], past.latest(age)["value"]
    if len(before) >= FEWEST_BEFORE and np.median(np.abs(after)) > DWARFS * np.quantile(np.abs(before), 0.75):
        return False
    return (len(before) < OUTLASTS * delay and age < SHOWS_LINKS) or dependence.are_linked(
        *(normal_scores(each) for each in (before, after) if len(each))
    )


def survives_dependence(detector: Any, past: Past, ranking: Array) -> bool:
    """If it does not, the detector's bets are tempered. `ranking` has the detectors of the errors' ranks."""
    kind, age, gross = int(detector["kind"]), int(detector["change_age"]), int(GROSS_BETS[detector["kind"]])
    needed = max(
        (
            dependence.inflation(at, values, age, later)
            for at, values, later in _usual(detector, past, ranking)
        ),
        default=1.0,
    )
    needed = (
        needed - PAGE_DISCOUNT
        if kind == UNDER
        else 1 + (needed - 1) * (BIAS_SHARE if kind == BIAS else WARNING_SHARE)
    )
    bets = slice(None) if gross < 0 else slice(gross, None) if is_gross(detector) else slice(gross)
    return not dependence.allow_for(needed, detector["capital"][bets], detector["dependence"][bets])


def _usual(detector: Any, past: Past, ranking: Array) -> Iterator[tuple[Array, Array, Array | None]]:
    """What the winning bet watches, before the change and after its counts; and for errors, since the change."""
    kind, age = int(detector["kind"]), int(detector["change_age"])
    if kind <= OVER or is_gross(detector):
        counts, events = past.before(age)
        marks: Any = events["missed" if kind == UNDER else "unfilled"] >> int(detector["level"]) & 1
        marks = marks if kind <= OVER else 1
        marks = marks & (events["judged"] & GROSS > 0) if is_gross(detector) else marks
        judged = 1 << kind if kind <= OVER else 0
        is_usual = events["judged"] & (IN_PAGE | judged) == judged
        yield counts[is_usual], marks[is_usual].astype(float), None
        # Gross errors may be too rare to show their own runs. Unless these are of a new size, the rest speak for them.
        sizes = np.abs(events["value"]), np.abs(past.latest(age)["value"])
        if kind <= OVER or not len(events) or np.median(sizes[1]) > np.quantile(sizes[0], ALMOST_ALL):
            return
    # An earlier change of level would pass for dependence.
    changes = np.where(ranking["open"], ranking["alarmed_at"] - ranking["change_age"], past.total)
    counts, events = past.before(max(age, past.total - int(changes.min())), int(ranking["resolved_at"].max()))
    if len(events):
        sides = (
            each["value"] if kind == BIAS else np.abs(each["value"]) for each in (events, past.latest(age))
        )
        before, after = map(normal_scores, sides)
        yield counts, before, after
