"""Bringing stored parts of an earlier format up to the present one.

A key's parts are saved as they change, so one key may hold parts of several formats. Each is converted alone.
"""

from typing import Any

import numpy as np

from streamcp.conformal import adaptive, cycle
from streamcp.conformal.compiled import pack, unpack
from streamcp.engine.feature_types import AGREES
from streamcp.engine.labels.clock import LONGEST_RUN

_LEVEL_1 = np.dtype(
    [("epsilon", "f8"), ("theta", "f8"), ("trust", "f8", 3), ("low", "f8", (3, 7)), ("high", "f8", (3, 7))]
)


def migrated(name: str, part: Any, format: int) -> Any:
    return _from_format_1(name, part) if format == 1 else part


def _from_format_1(name: str, part: Any) -> Any:
    if name == "stream":
        return _stream(part)
    if name == "join":  # how many records its clock rests on is not known
        return {"clock": [*part["clock"], LONGEST_RUN], "latest": [0, 0.0], "abandoned": []}
    if name == "bucket":  # its one clock for all keys goes
        return [[], *part[1:]]
    if (
        name == "calibrator" and len(part) == 2
    ):  # that of intervals, whose levels have more fields, and which has yet to learn a cycle
        no_cycle = pack(np.zeros(0, cycle.CYCLE))
        return [
            part[0],
            [
                [category, states, _levels(levels), window, no_cycle]
                for category, states, levels, window in part[1]
            ],
        ]
    if name in ("recent", "recent/older"):  # the by-id stage's values are lists, and stay as they are
        return {id: label if type(label) is list else [label, None] for id, label in part.items()}
    return part


def _stream(part: dict[str, Any]) -> dict[str, Any]:
    """Each feature gets a weight behind its type. The recent versions of the model go on sharing one monitor."""
    lead, seen = AGREES * max(part["seq"], 1), part["versions"]
    leads = {feature: lead if is_number else -lead for feature, is_number in part.pop("numeric").items()}
    versions = (
        [0, dict.fromkeys(seen, 0), 1, -1, [[0, part["seq"], 0, max(seen, key=seen.get), []]]]
        if seen
        else None
    )
    last_time = max(part.pop("last_times"), default=None)
    return part | {
        "features": [leads, None],
        "undecided": [],
        "versions": versions,
        "levels": None,
        "last_time": last_time,
    }


def _levels(packed: list[Any]) -> list[Any]:
    old = unpack(packed, _LEVEL_1)
    levels = np.zeros(len(old), adaptive.LEVEL)
    for field in _LEVEL_1.names or ():
        levels[field] = old[field]
    return pack(levels)
