"""Which keys fared worst."""

from typing import Any

from msgspec import Struct

from streamcp.report.collector import Collector
from streamcp.summary.labelling import SIGNIFICANCE
from streamcp.summary.verdict import chance_of_misses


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
