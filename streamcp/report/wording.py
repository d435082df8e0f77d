"""Figures and incidents as short plain text."""

from datetime import UTC, datetime
from typing import Any

from streamcp.monitors.alerts import Explanation
from streamcp.text import printable

_MOST_FEATURES = 4


def clipped(text: object, most: int = 80) -> str:
    plain = printable(str(text)[: most + 1])
    return plain if len(plain) <= most else f"{plain[: most - 1]}…"


def key_name(key: str | None) -> str:
    return "(none)" if key is None else clipped(key)


def moment(seconds: float) -> str:
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"
    except (ValueError, OverflowError):  # NaN: the events have no time
        return ""


def explained(why: Explanation | None) -> list[str]:
    if why is None:
        return []
    lines = []
    if why.total_variation is not None:
        lines.append(
            f"Total variation {why.total_variation:.2f} (at least {why.total_variation_lower or 0:.2f}) between "
            f"{why.events_before:,} events before and {why.events_after:,} after"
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
