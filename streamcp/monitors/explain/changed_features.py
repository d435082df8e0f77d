"""Which inputs differ since a change, and how."""

from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.monitors.alerts import ChangedFeature
from streamcp.monitors.explain.sample import Sample, is_within
from streamcp.monitors.explain.two_samples import differs, normal_scores, rounded, total_variation

LEVEL = 0.04  # the chance, roughly, of naming any feature when none has changed
COMMONEST = 10
MISSING, OTHER = "(missing)", "(other)"


def changed_features(sample: Sample, since: int, suspect: int | None = None) -> tuple[ChangedFeature, ...]:
    """Most changed first. A detector has already found against the suspect column."""
    before, after = sample.split(since)
    found = []
    for column, name in enumerate(sample.names if len(before) and len(after) else (), 1):
        old, new = (np.where(np.isnan(rows[:, column]), -np.inf, rows[:, column]) for rows in (before, after))
        level, texts = LEVEL / len(sample.names), sample.texts.get(column)
        change = _numeric_change(old, new, level) if texts is None else _text_change(old, new, level)
        if change or column == suspect:
            change = change or ("distribution" if texts is None else "mix")
            if texts is None:
                sides = [_typical(side, is_within(name, sample.quotable)) for side in (old, new)]
            else:
                sides = _shares(old, new, texts, is_within(name, sample.quotable))
            divergence = rounded(total_variation(old, new, ordered=texts is None)[0])
            found.append(ChangedFeature(str(name), divergence, sides[0], sides[1], change))
    return tuple(sorted(found, key=lambda feature: -feature.divergence))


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


def _typical(values: Array, quotable: bool) -> float | None:
    present = values[np.isfinite(values)]
    if 2 * len(present) <= len(values):
        return None
    median = float(np.median(present))
    # A long number may be an account's or a telephone's.
    return float(f"{median:.10g}") if quotable or abs(median) < 1e6 else rounded(median)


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
