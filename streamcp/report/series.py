"""One key's buckets and incidents, as the numbers that its charts draw."""

import math
from typing import Any

import numpy as np
from scipy.special import bdtrik

from streamcp.conformal.compiled import Array
from streamcp.report import collector as c
from streamcp.report.incidents import Span
from streamcp.report.wording import clipped, explained, key_name, moment

_CHANCE = 0.99
_MISSES_PER_WINDOW = 10


def series(collector: c.Collector, key: str | None) -> dict[str, Any]:
    buckets, index = collector.buckets, collector.keys[key]
    first, last, width = int(buckets.first[index]), int(buckets.last[index]), 1 << int(buckets.shifts[index])
    used = (last - first) // width + 1
    sums, peaks = buckets.sums[:, index, :used], buckets.peaks[:, index, :used]
    spans = collector.incidents[key].spans() if key in collector.incidents else []
    with np.errstate(all="ignore"):  # an empty bucket is a gap
        found = {
            "name": key_name(key),
            "first": first,
            "last": last,
            "width": width,
            "times": _listed(peaks[c.TIME], 11),
            "levels": [_level(sums, level, epsilon) for level, epsilon in enumerate(collector.epsilons)],
            "evidence": {
                kind: _listed(shares, 3)
                for kind, shares in zip(c.WATCHED, peaks[c.EVIDENCE :], strict=True)
                if (shares > 0).any()
            },
            "incidents": [_incident(collector, key, span, last) for span in spans],
        }
        if not collector.classifies:
            found["band"] = {
                "label": _listed(sums[c.LABEL] / sums[c.SCORED], 8),
                "lower": _listed(sums[c.LOWER] / sums[c.BANDED], 8),
                "upper": _listed(sums[c.UPPER] / sums[c.BANDED], 8),
                "high": _listed(peaks[c.HIGH_MISS], 8),
                "low": _listed(-peaks[c.LOW_MISS], 8),
            }
    return found


def when(collector: c.Collector, key: str | None, span: Span) -> str:
    buckets, index = collector.buckets, collector.keys[key]

    def at(seq: int) -> str:
        bucket = (seq - buckets.first[index]) >> buckets.shifts[index]
        time = moment(buckets.peaks[c.TIME, index, bucket]) if bucket >= 0 else ""
        return f"event {seq:,}" + f" ({time})" * bool(time)

    return f"from about {at(span.start)}, {'still open at the end' if span.open else f'closed at {at(span.end)}'}"


def _incident(collector: c.Collector, key: str | None, span: Span, last: int) -> dict[str, Any]:
    alert = span.alert
    return {
        "kind": alert.kind,
        "severity": alert.severity,
        "start": span.start,
        "raised": alert.seq,
        "end": last if span.open else span.end,
        "count": span.count,
        "when": when(collector, key, span),
        "message": clipped(alert.message, 600),
        "why": explained(alert.explanation),
    }


def _level(sums: Array, level: int, epsilon: float) -> dict[str, Any]:
    misses, bounded, size, warm = sums[c.MISSES + c.PER_LEVEL * level :][: c.PER_LEVEL]
    scored, missed = (np.concatenate([[0], np.cumsum(column)]) for column in (warm, misses))
    # At most a quarter of a short key, so that it has a curve too.
    window = int(max(1, min(max(_MISSES_PER_WINDOW / epsilon, scored[-1] / 200), scored[-1] / 4)))
    starts = np.searchsorted(scored, scored[1:] - window, side="right") - 1
    counts = np.where(starts >= 0, scored[1:] - scored[starts], np.nan)
    low, high = (np.ceil(bdtrik(q, counts, epsilon)) / counts for q in (0.5 - _CHANCE / 2, 0.5 + _CHANCE / 2))
    return {
        "epsilon": epsilon,
        "window": window if np.isnan(counts).all() else int(np.nanmedian(counts)),
        "rate": _listed((missed[1:] - missed[starts]) / counts, 3),
        "low": _listed(low, 3),
        "high": _listed(high, 3),
        "size": _listed(size / bounded, 4),
    }


def _listed(values: Array, digits: int) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values.tolist()]
