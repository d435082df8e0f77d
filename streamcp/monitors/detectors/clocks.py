"""Telling from its values that an input is a clock: an hour, a weekday, a date or a counter. Its change is no drift."""

import re
from collections.abc import Collection

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.monitors.explain.sample import WHOLE

FEWEST_TICKS = 8  # independent values rise so often in a row by chance once in 360,000 times
REGULAR = 0.75  # the share of a clock's changes that are one tick forwards. The rest wrap, or pass lost rows
MONOTONE = 0.98  # a rank correlation with time, which allows for jitter
SHORTEST_HOLD = 4  # events that a slow clock stays on a value
_NAMES = "mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun"
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|(sept?|nov|dec)(ember)?|oct(ober)?"
)
_DATE = re.compile(
    rf"(\d{{4}}([-/.]\d\d?){{1,2}}|\d\d?([-/.])\d\d?\3\d{{2,4}}|\d\d?:\d\d)([ T:].*)?|({_NAMES})(day)?|{_MONTHS}",
    re.ASCII | re.IGNORECASE,
)


def are_dates(texts: Collection[str]) -> bool:
    """
    >>> are_dates(["2011-01-03", "3/1/11 08:00", "08:30:00", "Monday"]), are_dates(["2011-01-03", "10.1.2"])
    (True, False)
    """
    return len(texts) > 1 and all(map(_DATE.fullmatch, texts))


def is_running(values: Array) -> bool:
    """Whether a sample of numbers, in order, ticks, only rises or falls, or repeats exactly."""
    values = values[~np.isnan(values)]
    latest = values[-WHOLE:]
    steps = np.diff(latest)
    steps = steps[steps != 0]
    if len(steps) >= FEWEST_TICKS:
        tick = np.median(steps)
        if np.mean(np.abs(steps - tick) <= 0.05 * abs(tick)) >= REGULAR or _repeats(latest):
            return True
    if len(np.unique(values)) <= FEWEST_TICKS:
        return False
    _, groups, ties = np.unique(values, return_inverse=True, return_counts=True)
    return bool(
        abs(np.corrcoef((np.cumsum(ties) - ties / 2)[groups], np.arange(len(values)))[0, 1]) >= MONOTONE
    )


def _repeats(values: Array) -> bool:
    periods = np.flatnonzero(values[1 : len(values) // 2] == values[0]) + 1
    is_varied = len(np.unique(values)) > 2
    return is_varied and any(np.array_equal(values[period:], values[:-period]) for period in periods)


def has_ticked(values: Array) -> bool:
    """Whether it holds each value for a while, and then goes one tick up or back to its lowest, as a month does.

    A flag that is raised for good looks the same, so this excuses one change, and not the input. A tick is 1, or
    any size that has come twice; in a young sample, once.
    """
    values = values[~np.isnan(values)]
    changes = np.flatnonzero(np.diff(values[-WHOLE:]))
    if (np.diff(changes) < SHORTEST_HOLD).any():
        return False
    shown = values[-WHOLE:] if len(changes) else values
    steps = np.diff(shown)
    ticks = steps[(steps != 0) & ((steps > 0) | (shown[1:] > values.min()))]
    is_even = (
        len(ticks) > (len(values) >= 2 * WHOLE) and ticks.min() > 0 and ticks.max() <= 1.05 * ticks.min()
    )
    return bool(steps.any() and (is_even or ((ticks == 1).all() and (values == values.round()).all())))
