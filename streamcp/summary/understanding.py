"""What each field was taken for, and what looks wrong about that. It goes by a sample of the records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

from streamcp.errors import Unusable
from streamcp.records.numbers import spells_number
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.text import as_text, shown

MOST_FIELDS, MOST_VALUES, FEWEST_VALUES = 500, 2000, 50
FIRST_RECORDS = 1024
ODD_SHARE = 0.02  # of text among numbers; less than this is taken for strays


class Understanding:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reader = Reader(settings)
        self._roles: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._values: dict[str, list[str]] = defaultdict(list)
        self._types: dict[str, set[bool]] = defaultdict(set)
        self._looked_at = 0

    def look_at(self, batch: list[Record]) -> None:
        """All of the first records, and then one from each batch."""
        for record in batch if self._looked_at < FIRST_RECORDS else batch[:1]:
            self._looked_at += 1
            try:
                flat, layout = self._reader.open(record)
            except Unusable:
                continue
            for source in flat:
                if source not in self._roles and len(self._roles) < MOST_FIELDS:
                    role = "id" if source in layout.label_id else layout.roles.get(source, "ignored")
                    self._roles[source] = (
                        "category"
                        if role == "ignored" and source in (layout.category, *layout.groups.values())
                        else role
                    )
            for name, source in layout.features:
                if source in self._roles and len(values := self._values[source]) < MOST_VALUES:
                    self._names[source] = name
                    if not self._reader.values.is_missing(flat[source]):
                        values.append(as_text(flat[source])[:100])

    def take_types(self, types: Iterable[tuple[str, bool]]) -> None:
        for name, is_number in types:
            self._types[name].add(is_number)

    def fields(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "role": role, "type": self._type(name, role)} for name, role in self._roles.items()
        ]

    def _type(self, source: str, role: str) -> str | None:
        if role == "feature":
            kinds = self._types.get(self._names.get(source, source), set())
            return (
                "mixed"
                if len(kinds) > 1
                else "empty"
                if not kinds
                else "number"
                if True in kinds
                else "category"
            )
        if role == "target":
            return "class" if self._settings.classifies else "number"
        return {
            "prediction": "number",
            "challenger": "number",
            "spread": "number",
            "chance": "number",
            "time": "time",
            "ignored": None,
        }.get(role, "text")

    def warnings(self) -> Iterator[str]:
        for source, values in self._values.items():
            kind, name, distinct = self._type(source, "feature"), shown(source), len(set(values))
            texts = [value for value in values if not spells_number(value)]
            declared = any(
                field.casefold() == self._names[source].casefold() for field in self._settings.fields.types
            )
            if kind in ("number", "mixed") and len(texts) > ODD_SHARE * len(values) and not declared:
                yield (
                    f"{name} was taken as numbers, so its text, {len(texts) / len(values):.0%} of a sample, was left "
                    "out. If its values are categories, say so in fields.types"
                )
            elif len(values) < FEWEST_VALUES:
                continue
            elif distinct == len(values) and (kind == "category" or _counts_up(values)):
                yield f"{name} looks like an id, since no value repeats. If it is one, pass it to --id or --ignore"
            elif kind == "category" and distinct > min(self._settings.limits.categories, len(values) / 2):
                yield (
                    f"{name} has too many values to learn from: {distinct:,} in a sample of {len(values):,}. "
                    "Group them, or --ignore it"
                )


def _counts_up(values: list[str]) -> bool:
    return all(map(str.isdecimal, values)) and all(int(one) < int(other) for one, other in pairwise(values))
