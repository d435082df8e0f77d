"""Which keys fared worst, and when."""

from typing import Any

from msgspec import Struct

from streamcp.monitors.alerts import percent
from streamcp.report.collector import Collector
from streamcp.report.series import when
from streamcp.report.wording import key_name
from streamcp.summary.labelling import SIGNIFICANCE
from streamcp.summary.verdict import chance_of_misses

_MOST_LAPSES = 5


class Standing(Struct):
    key: str | None
    figures: dict[str, Any]
    lapses: int
    incidents: int
    too_many: bool
    chance: float


def worst_first(collector: Collector, figures: dict[str, Any]) -> list[Standing]:
    parts, standings = figures["keys"] or [figures | {"key": None}], []
    for part in parts:
        incidents, chance = collector.incidents.get(part["key"]), chance_of_misses(part)
        lapses, count = (incidents.count("under_coverage"), incidents.count()) if incidents else (0, 0)
        # Among many keys some are unlucky, so they share the significance.
        standings.append(
            Standing(part["key"], part, lapses, count, chance < SIGNIFICANCE / len(parts), chance)
        )
    return sorted(standings, key=lambda s: (not s.too_many, -s.lapses, not s.incidents, s.chance))


def listed_lapses(collector: Collector, standings: list[Standing], keyed: bool) -> list[str]:
    spans = [
        (standing.key, span)
        for standing in standings
        if standing.lapses
        for span in collector.incidents[standing.key].by_kind["under_coverage"]
    ]
    lines = []
    for key, span in spans[:_MOST_LAPSES]:
        alert, line = span.alert, f"{key_name(key)}: " * keyed + when(collector, key, span)
        if span.count > 1:
            line += f", {span.count:,} times"
        elif alert.status == "firing" and alert.error_rate is not None and alert.epsilon is not None:
            rates = f"{percent(alert.error_rate)} had missed, not {percent(alert.epsilon)}"
            line += f". By the alert at event {alert.seq:,}, {rates}"
        lines.append(line if keyed else line[0].upper() + line[1:])
    if rest := sum(span.count for _, span in spans[_MOST_LAPSES:]):
        lines.append(f"and {rest:,} more")
    return lines
