"""The separator of delimited text, and where its header is."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from statistics import median_low
from typing import NamedTuple

from streamcp.errors import Refused
from streamcp.formats.delimited.sniffing import sniffed
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded

SAMPLE_LINES = 200
ONE_COLUMN = "\x1f"
"""The separator of a file that has none: there, a comma is part of a number."""


class Dialect(NamedTuple):
    separator: str
    title_lines: int


def dialect_of(sample: str, settings: Settings) -> Dialect:
    """The sniffer proposes. Decimal commas and broken rows mislead it, so the settings' field names decide."""
    fields, labels, given = settings.fields, settings.labels, settings.log.separator
    if given in ('"', "\r", "\n"):
        raise Refused("setting log.separator: a quote or a line end cannot separate columns")
    roles = (fields.target, fields.id, fields.key, fields.time, fields.features, labels.target, labels.id)
    wanted = {folded(name) for role in roles for name in names(role)}
    lines = list(islice(io.StringIO(sample, newline=None), SAMPLE_LINES))
    top = next((at for at, line in enumerate(lines) if line.strip()), None)
    if top is None:
        return Dialect(given or ",", 0)
    first = _cells(lines[top], given or ",")
    if len(first) > 1 and _header_line(lines, given or ",", wanted) == top:
        return Dialect(given or ",", top)
    if len(first) == 1 and folded(first[0]) in wanted and not given and len(lines) == top + 1:
        return Dialect(ONE_COLUMN, top)
    for separator in [given] if given else _separators(lines, wanted):
        if (at := _header_line(lines, separator, wanted)) is not None:
            return Dialect(separator if len(_cells(lines[at], separator)) > 1 else ONE_COLUMN, at)
    return _unaided(lines, top, given)


def _separators(lines: list[str], wanted: set[str]) -> Iterator[str]:
    mentions = (at for at, line in enumerate(lines) if any(name in folded(line) for name in wanted))
    for at in islice(mentions, 5):
        # A header alone has no decimal commas to mislead the sniffer.
        for text in ("".join(lines[at:]), lines[at]):
            if (found := sniffed(text, "ignore_errors")) and found.columns > 1:
                yield found.separator
    yield ","


def _header_line(lines: list[str], separator: str, wanted: set[str]) -> int | None:
    """The first line that names a field, unless it is so empty that it must be a title."""
    filled = [sum(map(bool, _cells(line, separator))) for line in lines]
    usual = median_low([count for count in filled if count] or [0])
    for at, line in enumerate(lines):
        if 2 * filled[at] >= usual and not wanted.isdisjoint(map(folded, _cells(line, separator))):
            return at
    return None


def _unaided(lines: list[str], top: int, given: str | None) -> Dialect:
    """No line names a field. The likeliest header lets the refusal offer the nearest names."""
    text = "".join(lines[top:])
    lenient, strict = sniffed(text, "ignore_errors"), sniffed(text)
    if lenient and lenient.columns > 1:
        return Dialect(given or lenient.separator, top)
    if strict and strict.columns > 1:
        return Dialect(given or strict.separator, top + strict.title_lines)
    return Dialect(given or ",", top)


def _cells(line: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return []
