"""Reading delimited text. The engine decides what the values mean."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO

from streamcp.errors import Refused
from streamcp.formats.delimited.decimals import Decimals
from streamcp.formats.delimited.decoding import SAMPLE_BYTES, decoded
from streamcp.formats.delimited.dialects import dialect_of
from streamcp.formats.delimited.lines import Lines, Row
from streamcp.records import record
from streamcp.records.numbers import spells_number
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.text import shown

_UNIT = re.compile(r"\(.+\)|\[.+\]")
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Total:", "Grand Total", "Grand total", "Sum"})


def field_names(stream: IO[bytes], settings: Settings) -> Iterator[tuple[str, ...]]:
    if header := _header(_opened(stream, settings).rows()):
        yield tuple(header)


def records(stream: IO[bytes], positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    return chain.from_iterable(_records_by_run(stream, positions, settings))


def _records_by_run(
    stream: IO[bytes], positions: Iterator[str], settings: Settings
) -> Iterator[Iterable[Record]]:
    lines = _opened(stream, settings)
    separator, rows = lines.separator, lines.rows()
    header = _header(rows)
    width, ahead = len(header), deque(_ahead(rows))
    sample = [cells for cells, _, problem in ahead if not problem and cells[:width] != header]
    skip = int(_has_row_names(sample, width))
    whole = [cells[skip:] for cells in sample if len(cells) >= width + skip]
    decimals = Decimals(header, whole, separator, settings)
    if ahead and not ahead[0][2] and _holds_units(ahead[0][0][skip:], [cells[skip:] for cells in sample[1:]]):
        del ahead[0]
    # How a row shows that it may have a comma within a cell.
    comma_sign, commas = ('"', width + skip) if separator == "," else (",", 1)
    totals, names = _TOTALS, tuple(header)
    while True:
        while not (ahead or skip or decimals.needed or decimals.hundreds) and (
            plain := lines.plain(header, totals)
        ):
            yield record.rows(islice(positions, len(plain)), names, plain)
        if not (row := ahead.popleft() if ahead else next(rows, None)):
            return
        cells, text, problem = row
        if problem is None and cells[0] in totals:
            # Only a last row holds totals. Where other rows start with the word, it is a name.
            ahead.extend(() if ahead else islice(rows, 1))
            if ahead:
                totals = frozenset()
            else:
                problem = "invalid_csv", f"the last row starts with {shown(cells[0])}, so it is no event"
        if cells == header:  # files joined with `cat` repeat it
            continue
        if skip:
            del cells[:1]
        if problem is None and len(cells) != width:
            if cells[:width] == header:
                continue
            if len(cells) < width or any(map(str.strip, cells[width:])):
                problem = "wrong_field_count", f"{len(cells):,} fields, where the header has {width:,}"
        if problem is None:
            if decimals.hundreds and "." in text:
                decimals.check_points(cells)
            if decimals.needed or (comma_sign in text and text.count(",") >= commas):
                decimals.rewrite(cells)
            yield (Record(next(positions), names=names, cells=cells[:width]),)
        else:
            raw = text.rstrip("\r\n").encode(errors="surrogateescape")
            yield (Record(next(positions), raw=raw, problem=problem),)


def _opened(stream: IO[bytes], settings: Settings) -> Lines:
    most = settings.limits.record_bytes
    # The csv module has only this process-wide limit, so it is raised and never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), min(most, 2**31 - 1)))
    sample, file = decoded(stream)
    separator, title_lines = dialect_of(sample, settings)
    lines = Lines(file, separator, most)
    for _ in range(title_lines):
        lines.next()
    return lines


def _header(rows: Iterator[Row]) -> list[str]:
    header, _, problem = next(rows, ([], "", None))
    if problem:
        raise Refused(f"the header cannot be read: {problem[1]}")
    for name, times in Counter(name.strip() for name in header).items():
        if name and times > 1:
            raise Refused(f"the header names {shown(name)} {times} times; give each column its own name")
    while header and not header[-1].strip():  # spreadsheets pad rows with empty columns
        header.pop()
    return header


def _ahead(rows: Iterator[Row]) -> list[Row]:
    taken, size = [], 0
    for row in rows:
        taken.append(row)
        if (size := size + len(row[1])) > SAMPLE_BYTES // 4:
            break
    return taken


def _has_row_names(sample: list[list[str]], width: int) -> bool:
    """R starts each row with a name of its own, and leaves that column out of the header."""
    longer = [cells for cells in sample if len(cells) > width]
    named = len({cells[0] for cells in longer if cells[0]})
    # A separator at the end of each row also makes it longer, but with nothing in the last cell.
    filled = sum(bool(cells[width].strip()) for cells in longer)
    return named > max(1, 0.9 * len(sample)) and 2 * filled > len(longer)


def _holds_units(first: list[str], others: list[list[str]]) -> bool:
    """A row such as `(km),,(kg)` under the header would make categories of those columns."""
    if not "".join(first).strip("- "):  # a rule, or columns without units
        return True
    below = zip(first, zip(*others[:20], strict=False), strict=False)
    above_numbers = [cell for cell, column in below if any(map(spells_number, column))]
    bracketed = [cell for cell in first if _UNIT.fullmatch(cell.strip())]
    return bool(above_numbers and bracketed) and not any(map(spells_number, first))
