"""Ids that a key has lately finished with, to tell a repeat from news."""

from typing import Any

from streamcp.errors import Unusable
from streamcp.text import shown


class Recent:
    """Remembers the latest `limit` ids at least, and twice as many at most."""

    __slots__ = ("_newer", "_older", "_older_saved")

    def __init__(self) -> None:
        self._newer: dict[str, Any] = {}
        self._older: dict[str, Any] = {}
        self._older_saved = True

    def __contains__(self, id: str) -> bool:
        return id in self._newer or id in self._older

    def get(self, id: str) -> Any:
        return self._newer[id] if id in self._newer else self._older.get(id)

    def add(self, id: str, value: Any, limit: int) -> int:
        """Return how many ids this made it forget."""
        self._newer[id] = value
        if len(self._newer) < limit:
            return 0
        forgotten = len(self._older)
        self._older, self._newer, self._older_saved = self._newer, {}, False
        return forgotten

    def parts(self, changed_only: bool) -> dict[str, Any]:
        parts = {"recent": self._newer} if self._newer or self._older else {}
        if self._older and not (changed_only and self._older_saved):
            parts["recent/older"] = self._older
        return parts

    def mark_saved(self) -> None:
        self._older_saved = True

    def load(self, parts: dict[str, Any]) -> None:
        self._newer, self._older = parts.pop("recent", {}), parts.pop("recent/older", {})


def duplicate(id: str, what: str, differs: bool) -> Unusable:
    which = "another" if differs else "a"
    return Unusable(
        "duplicate", f"{which} {what} with the id {shown(id)} has been taken already", not differs
    )
