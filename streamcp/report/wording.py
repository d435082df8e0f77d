"""Names, figures and incidents as short plain text."""

import zlib
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.monitors.alerts import Explanation
from streamcp.report.incidents import Span
from streamcp.text import printable

_MOST_FEATURES, _LONGEST_KEY = 4, 80


def clipped(text: object, most: int = 80) -> str:
    plain = printable(str(text)[: most + 1])
    return plain if len(plain) <= most else f"{plain[: most - 1]}…"


def key_name(key: str | None) -> str:
    """A long one keeps both ends, and a checksum tells it from its like."""
    if key is None or len(key) <= _LONGEST_KEY:
        return "(none)" if key is None else printable(key)
    return printable(f"{key[:45]}…{key[-24:]} ({zlib.crc32(key.encode(errors='replace')):08x})")


def listed(values: Array, digits: int) -> list[float | None]:
    """Rounded so that their JSON is short."""
    with np.errstate(all="ignore"):
        places = np.nan_to_num(digits - 1 - np.floor(np.log10(np.abs(values))), posinf=0)
        scale = 10.0 ** np.abs(places)
        short = np.where(places > 0, np.round(values * scale) / scale, np.round(values / scale) * scale)
    rounded: list[float | None] = np.where(
        np.isfinite(short), short, values
    ).tolist()  # NaN is written as null
    return rounded


def incident(span: Span, last: int, unit: str, time_of: Mapping[int, float]) -> dict[str, Any]:
    """`time_of` gives the times of its moments, where its alerts have none."""
    alert = span.alert

    def at(seq: int, time: datetime | None = None) -> str:
        if time is None and np.isfinite(time_of.get(seq, np.nan)):
            time = datetime.fromtimestamp(time_of[seq], UTC)
        return f"{unit} {seq:,}" + (f" ({time:%Y-%m-%d %H:%M:%S} UTC)" if time else "")

    raised = f", raised at {at(span.raised, alert.time)}" * (alert.status == "firing")
    end = "still open at the end" if span.open else f"ended at {at(span.end, span.ended_at)}"
    joined = f" These are {span.count:,} incidents, of which the first is explained." * (span.count > 1)
    return {
        "kind": alert.kind,
        "severity": alert.severity,
        "start": span.start,
        "raised": span.raised,
        "end": max(last, span.end) if span.open else span.end,
        "when": f"Began near {at(span.start)}{raised}, {end}.{joined}",
        "message": clipped(alert.message, 600),
        "why": _explained(alert.explanation),
    }


def _explained(why: Explanation | None) -> list[str]:
    if why is None:
        return []
    lines = []
    if why.total_variation is not None:
        lines.append(
            f"Size of the change, from 0 for none to 1 for no overlap: {why.total_variation:.2f} (at least "
            f"{why.total_variation_lower or 0:.2f}), by {why.events_before:,} events before and "
            f"{why.events_after:,} after"
        )
    for name, moved in ("Median error", why.location), ("Spread of errors", why.spread):
        if moved:
            lines.append(f"{name}: {_value(moved.before)} → {_value(moved.after)}")
    for feature in why.features[:_MOST_FEATURES]:
        before, after = _value(feature.before), _value(feature.after)
        change = f": {before} → {after}" * (before != after)
        lines.append(f"Input “{clipped(feature.name, 40)}” changed ({feature.change}){change}")
    return lines


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return clipped(", ".join(f"{name} {share:.0%}" for name, share in value.items()))
    return "none" if value is None else f"{value:.4g}"
