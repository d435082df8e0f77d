"""Bringing stored parts of an earlier format up to the present one.

A key's parts are saved as they change, so one key may hold parts of several formats. Each is converted alone.
"""

from typing import Any

import numpy as np

from streamcp.conformal import adaptive, cycle, intervals
from streamcp.conformal.compiled import Array, pack, unpack
from streamcp.engine.feature_types import AGREES
from streamcp.engine.labels.clock import LONGEST_RUN
from streamcp.monitors.detectors import input_bets, outcome_bets
from streamcp.monitors.detectors.incidents import DETECTOR

_LEVEL_1 = np.dtype(
    [("epsilon", "f8"), ("theta", "f8"), ("trust", "f8", 3), ("low", "f8", (3, 7)), ("high", "f8", (3, 7))]
)
_INTERVAL_STATE_1 = np.dtype(
    [
        ("settled", "i8"),
        ("delay", "f8"),
        *((name, "i8") for name in ("prompt_run", "seed", "smoothed")),
        *((name, "f8") for name in ("fast", "slow", "calm", "last_error", "earlier_error", "last_surprise")),
        *((name, "f8") for name in ("bias", "last_point", "last_move", "centre", "spread", "mean_move")),
        *((name, "i8") for name in ("nonzero", "zero_run")),
        *((name, "f8", size) for name, size in (("gram", 49), ("moments", 7), ("forecast", 7))),
    ]
)
_DETECTOR_1 = np.dtype(
    [
        ("capital", "f8", 6),
        ("recovery", "f8"),
        *((name, "i8") for name in ("started_at", "alarmed_at", "resolved_at")),
        *((name, "i4") for name in ("hold", "change_age")),
        *((name, "i1") for name in ("kind", "level", "best_bet", "open", "news")),
    ],
    align=True,
)
_OUTCOME_STATE_1 = np.dtype([("count", "i8"), ("bag_sizes", "i8", 2), ("seed", "i8"), ("threshold", "f8")])
_INPUT_STATE_1 = np.dtype(
    [("count", "i8"), ("seed", "i8"), ("threshold", "f8"), ("column", "i8"), ("since", "i8")]
)
_COLUMN_1 = np.dtype(
    [
        ("size", "i8"),
        ("capital", "f8", 10),
        ("best_run", "f8", 10),
        ("run_start", "i8", 10),
        ("recent", "f8", 18),
    ]
)


def migrated(name: str, part: Any, format: int) -> Any:
    return _from_format_1(name, part) if format == 1 else part


def _from_format_1(name: str, part: Any) -> Any:
    if name == "stream":
        return _stream(part)
    if name == "monitor" and part:
        return _monitor(*part)
    if name == "join":  # how many records its clock rests on is not known
        return {"clock": [*part["clock"], LONGEST_RUN], "latest": [0, 0.0], "abandoned": []}
    if name == "bucket":  # its one clock for all keys goes
        return [[], *part[1:]]
    if name == "calibrator" and len(part) == 2:
        return [part[0], [_interval_group(*group) for group in part[1]]]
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


def _widened(packed: list[Any], old: Any, new: Any) -> Array:
    """Its records with the fields that they have now. A new one is 0."""
    before = unpack(packed, old)
    records = np.zeros(len(before), new)
    for field in set(old.names) & set(new.names):
        records[field] = before[field]
    return records


def _interval_group(category: Any, states: list[Any], levels: list[Any], window: list[Any]) -> list[Any]:
    """Its records have more fields, and it has yet to learn a cycle."""
    own = _widened(states, _INTERVAL_STATE_1, intervals.STATE), _widened(levels, _LEVEL_1, adaptive.LEVEL)
    return [category, *map(pack, own), window, pack(np.zeros(0, cycle.CYCLE))]


def _monitor(watches: list[Any], inputs: list[Any] | None) -> list[Any]:
    """Detectors learn their streams' dependence, and each input has its own incident."""
    for watch in watches:
        detectors = _widened(watch[4], _DETECTOR_1, DETECTOR)
        detectors["recovery"] = 0.0  # it was against another fault
        detectors["alarmed_at"] = unpack(watch[3], _OUTCOME_STATE_1)["count"][
            0
        ]  # misses are counted from here
        for index, alert in watch[2]:
            detectors["reported"][index] = alert["error_rate"] or 0.0
        watch[3:5] = pack(_widened(watch[3], _OUTCOME_STATE_1, outcome_bets.STATE)), pack(detectors)
    if inputs:
        offered, opened, sample, states, _, columns, *bags = inputs
        own = (
            _widened(states, _INPUT_STATE_1, input_bets.STATE),
            _widened(columns, _COLUMN_1, input_bets.COLUMN),
        )
        inputs = [offered, [opened] if opened else [], [], sample, *map(pack, own), *bags]
    return [watches, inputs]
