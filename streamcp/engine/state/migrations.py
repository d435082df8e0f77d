"""Bringing stored parts of an earlier format up to the present one.

A key's parts are saved as they change, so one key may hold parts of several formats. Each is converted alone.
"""

from typing import Any

from streamcp.engine.feature_types import AGREES


def migrated(name: str, part: Any, format: int) -> Any:
    return _from_format_1(name, part) if format == 1 else part


def _from_format_1(name: str, part: Any) -> Any:
    """Format 2 adds the weight behind each feature's type, labels of NA that wait, and fingerprints."""
    if name == "stream":
        lead = AGREES * max(part["seq"], 1)
        leads = {feature: lead if is_number else -lead for feature, is_number in part.pop("numeric").items()}
        return part | {"features": [leads, None], "undecided": []}
    if name == "join":
        return part | {"abandoned": []}
    if name in ("recent", "recent/older"):  # the by-id stage's values are lists, and stay as they are
        return {id: label if type(label) is list else [label, None] for id, label in part.items()}
    return part
