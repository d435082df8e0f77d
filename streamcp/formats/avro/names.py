"""An Avro record's fields, as the settings know them."""

import functools
from collections.abc import Collection, Sequence
from typing import Any

from streamcp.errors import Unusable
from streamcp.text import folded

Paths = tuple[str, ...]
"""Folded dotted names, counted from the value in hand. That value itself is ""."""


def names_to_read(fields: Sequence[dict[str, Any]], used: Collection[str]) -> list[str]:
    """A field that was renamed keeps the name that the settings use, unless another field now has it."""
    names = [str(field["name"]) for field in fields]
    taken, claimed = set(map(folded, names)), dict[str, str]()
    for number, field in enumerate(fields):
        known = (str(a) for a in field.get("aliases", ()) if folded(str(a)) in used)
        alias = next((alias for alias in known if folded(alias) not in taken), None)
        if alias is None or folded(name := names[number]) in used:
            continue
        if (other := claimed.setdefault(folded(alias), name)) != name:
            raise Unusable(
                "invalid_avro",
                f"both {other:.60} and {name:.60} have the alias {alias:.60}; name one of them in the settings",
            )
        names[number] = alias
    return names


@functools.lru_cache(maxsize=2**12)  # asked for each field of each record
def inside(paths: Paths, name: str) -> Paths:
    """
    >>> inside(("trip.at", "paid"), "Trip"), inside(("trip.at", "paid"), "paid")
    (('at',), ('',))
    """
    prefix = f"{folded(name)}."
    return tuple(path[len(prefix) :] for path in paths if f"{path}.".startswith(prefix))
