"""Which inputs differ since a change, and how."""

from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.monitors.alerts import ChangedFeature
from streamcp.monitors.dependence import inflation
from streamcp.monitors.detectors.clocks import are_dates, is_running
from streamcp.monitors.explain.sample import Sample, is_within
from streamcp.monitors.explain.two_samples import differs, normal_scores, rounded, total_variation

LEVEL = 0.04  # the chance, roughly, of naming any feature when none has changed
COMMONEST = 10
NARROW = 0.02  # of its old range: a wandering input that still moves, but within so little, has new units
MISSING, OTHER = "(missing)", "(other)"


def changed_features(sample: Sample, since: int, suspect: int | None = None) -> tuple[ChangedFeature, ...]:
    """Most changed first. A detector has already found against the suspect column."""
    before, after = sample.split(since)
    found = []
    for column, name in enumerate(sample.names if len(before) and len(after) else (), 1):
        old, new = (np.where(np.isnan(rows[:, column]), -np.inf, rows[:, column]) for rows in (before, after))
        level, texts = LEVEL / len(sample.names), sample.texts.get(column)
        change = _numeric_change(old, new, level) if texts is None else _text_change(old, new, level)
        if change and column != suspect and _is_usual(before[:, 0], old, new, int(after[-1, 0]) + 1 - since):
            continue
        if (change and not are_dates(texts or ())) or column == suspect:
            change = change or ("distribution" if texts is None else "mix")
            if texts is None:
                sides = _figures(old, new, change, is_within(name, sample.quotable))
            else:
                sides = _shares(old, new, texts, is_within(name, sample.quotable))
            divergence = rounded(total_variation(old, new, ordered=texts is None)[0])
            found.append(ChangedFeature(str(name), divergence, sides[0], sides[1], change))
    return tuple(sorted(found, key=lambda feature: -feature.divergence))


def _is_usual(seqs: Array, old: Array, new: Array, age: int) -> bool:
    """Whether an input that wanders, or a clock, has only done what it often does."""
    both = np.concatenate([old, new])
    if is_running(both[np.isfinite(both)]):
        return True
    if inflation(seqs.astype(np.int64), normal_scores(old), age) == 1:
        return False
    old, present = old[np.isfinite(old)], new[np.isfinite(new)]
    if not len(old) or np.mean((new < old.min()) | (new > old.max())) >= 0.5:
        return False
    return bool(len(np.unique(present)) < 3 or np.ptp(present) > NARROW * np.ptp(old))


def _numeric_change(old: Array, new: Array, level: float) -> str | None:
    both = np.concatenate([old, new])
    if differs(np.isinf(both) * 1.0, len(old), 0.05 * level):
        return "missing"
    before = int(np.isfinite(old).sum())
    if not 0 < before < np.isfinite(both).sum():
        return None
    scores = normal_scores(both[np.isfinite(both)])
    if differs(scores, before, 0.8 * level):
        return "level"
    return "spread" if differs(np.abs(scores), before, 0.15 * level) else None


def _text_change(old: Array, new: Array, level: float) -> str | None:
    both = np.concatenate([old, new])
    codes, counts = np.unique(both, return_counts=True)
    common = codes[np.argsort(-counts, kind="stable")[:COMMONEST]]
    return (
        "mix"
        if any(differs((both == code) * 1.0, len(old), level / len(common)) for code in common)
        else None
    )


def _figures(old: Array, new: Array, change: str, quotable: bool) -> list[Any]:
    """Medians, or means where those are the same. For a change of spread, standard deviations."""
    sides = [
        side[np.isfinite(side)] if 2 * np.isfinite(side).sum() > len(side) else None for side in (old, new)
    ]
    for measure in (np.std,) if change == "spread" else (np.median, np.mean):
        figures = [None if side is None else float(measure(side)) for side in sides]
        if figures[0] != figures[1]:
            break
    # A long number may be an account's or a telephone's.
    return [
        each and (float(f"{each:.10g}") if quotable or abs(each) < 1e6 else rounded(each)) for each in figures
    ]


def _shares(old: Array, new: Array, texts: dict[str, float], quotable: bool) -> list[Any]:
    """The shares of the three values that moved most, before and after."""
    names = {code: text for text, code in texts.items()} | {-np.inf: MISSING}
    shares = {
        names.get(code, OTHER): (float((old == code).mean()), float((new == code).mean()))
        for code in np.unique(np.concatenate([old, new])).tolist()
    }
    moved = sorted(
        shares, key=lambda text: (-round(abs(shares[text][1] - shares[text][0]), 9), -shares[text][1])
    )
    shown = {
        text: text if quotable or text in (MISSING, OTHER) else f"(value {place})"
        for place, text in enumerate(moved[:3], 1)
    }
    return [{name: round(shares[text][side], 3) for text, name in shown.items()} for side in (0, 1)]
