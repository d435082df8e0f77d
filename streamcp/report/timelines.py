"""The numbers that the charted keys' timelines draw."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.report import collector as c
from streamcp.report import steps
from streamcp.report.journal import Journal
from streamcp.report.wording import incident, key_name, listed

# Rows of sums. The last six repeat for each level.
_COUNT, _LABEL, _WARM, _MISSED, _BOUNDED, _SIZE, _LOWER, _UPPER = range(8)
_PER_LEVEL = 6
_DIGITS = 5  # of a value about as large as its region is wide


class Timelines:
    """The steps of all charted keys lie end to end, so that one pass over each journal fills them."""

    def __init__(self, collector: c.Collector, worst_first: list[str | None]) -> None:
        self._collector = collector
        numbers = [collector.keys[key] for key in worst_first]
        first, last = collector.first[numbers], collector.last[numbers]
        allowances = steps.allowances((last - first + 1).tolist(), len(collector.epsilons))
        self._keys, self._shifts = [], np.full(len(collector.keys), np.nan)
        laid, used, taken = [np.zeros(0, np.int64)], 0, 0
        for key, number, allowance in zip(worst_first, numbers, allowances, strict=False):
            low, high = int(collector.first[number]), int(collector.last[number])
            spans = collector.incidents[key].spans() if key in collector.incidents else []
            starts = steps.starts(low, high, allowance, spans)
            self._keys.append((key, slice(taken, taken + len(starts)), starts, high, spans))
            self._shifts[number] = used - low
            laid.append(starts + used - low)
            used, taken = used + high - low + 1, taken + len(starts)
        self._starts = np.concatenate(laid)
        self._sums = np.zeros((_WARM + _PER_LEVEL * len(collector.epsilons), taken))
        self._misses = np.full((2, 3, taken), np.nan)  # a step's highest and lowest: seq, label, levels
        self._times = np.full(taken, np.nan)
        self._evidence = np.zeros((len(c.WATCHED), taken))
        with np.errstate(all="ignore"):  # huge labels leave a gap
            for at, _, rows in self._located(collector.labels):
                self._add_labels(at, rows)
        for at, is_start, rows in self._located(collector.times):
            self._times[at[is_start]] = rows[c.TIME, is_start]
        for at, _, rows in self._located(collector.evidence):
            np.maximum.at(self._evidence, (rows[c.KIND].astype(int), at), rows[c.SHARE])

    def _located(self, journal: Journal) -> Iterator[tuple[Array, Array, Array]]:
        """The charted keys' rows, each with its step and whether it is the first of that step."""
        for rows in journal.chunks():
            laid = rows[c.SEQ] + self._shifts[rows[c.KEY].astype(int)]
            if not (is_charted := ~np.isnan(laid)).all():
                rows, laid = rows[:, is_charted], laid[is_charted]
            at = np.searchsorted(self._starts, laid.astype(np.int64), side="right") - 1
            yield at, self._starts[at] == laid, rows

    def _add_labels(self, at: Array, rows: Array) -> None:
        masks, columns = rows[c.MISSED].astype(np.int64), [np.ones(len(at)), rows[c.LABEL]]
        for bit, (size, lower, upper) in enumerate(
            np.split(rows[c.FIRST_LEVEL :], len(self._collector.epsilons))
        ):
            warm, bounded = ~np.isnan(size), np.isfinite(size)
            columns += [warm, warm & (masks >> bit & 1 > 0), bounded]
            columns += [np.where(bounded, values, 0.0) for values in (size, lower, upper)]
        for sums, values in zip(self._sums, columns, strict=True):
            sums += np.bincount(at, values, len(sums))
        missed = np.flatnonzero(masks * (not self._collector.classifies))
        at, misses = at[missed], rows[:, missed][[c.SEQ, c.LABEL, c.MISSED]]
        for kept, extreme in zip(self._misses, (np.fmax, np.fmin), strict=True):
            extreme.at(kept[1], at, misses[1])
            is_extreme = kept[1, at] == misses[1]
            kept[:, at[is_extreme]] = misses[:, is_extreme]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for key, own, starts, last, spans in self._keys:
            times = self._times[own]
            time_of = dict(zip(starts.tolist(), times.tolist(), strict=True)) if spans else {}
            with np.errstate(all="ignore"):  # a step without labels is a gap
                values = self._values(own)
            yield values | {
                "name": key_name(key),
                "first": int(starts[0]),
                "lengths": np.diff(starts, append=last + 1).tolist(),
                "times": None
                if np.isnan(times).all()
                else [None if math.isnan(t) else math.floor(t) for t in times],
                "evidence": {
                    kind: [starts[shares > 0].tolist(), listed(shares[shares > 0], 2)]
                    for kind, shares in zip(c.WATCHED, self._evidence[:, own], strict=True)
                    if shares.any()
                },
                "incidents": [incident(span, last, "event", time_of) for span in spans],
            }

    def _values(self, own: slice) -> dict[str, Any]:
        sums, classifies = self._sums[:, own], self._collector.classifies
        labels = sums[_LABEL] / sums[_COUNT]
        digits = _digits(labels, sums[_SIZE] / sums[_BOUNDED])
        levels = []
        for warm, missed, bounded, size, lower, upper in np.split(
            sums[_WARM:], len(self._collector.epsilons)
        ):
            counts = {"warm": warm, "missed": missed, "bounded": bounded}
            means = {"size": size} if classifies else {"lower": lower, "upper": upper}
            levels.append(
                {name: values.astype(int).tolist() for name, values in counts.items()}
                | {name: listed(values / bounded, digits) for name, values in means.items()}
            )
        misses = np.unique(np.concatenate(self._misses[:, :, own], axis=1), axis=1)
        seqs, values, masks = misses[:, ~np.isnan(misses[0])]
        return {
            "counts": sums[_COUNT].astype(int).tolist(),
            "labels": None if classifies else listed(labels, digits),
            "levels": levels,
            "misses": [seqs.astype(int).tolist(), listed(values, digits), masks.astype(int).tolist()],
        }


def _digits(labels: Array, sizes: Array) -> int:
    """Enough to tell a label from the ends of its region, also far from zero."""
    ratios = np.abs(labels) / sizes
    ratios = ratios[np.isfinite(ratios) & (ratios > 1)]
    return min(15, _DIGITS + (math.ceil(math.log10(np.median(ratios))) if len(ratios) else 0))
