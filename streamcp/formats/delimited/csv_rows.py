"""Reading delimited text. The engine decides what the values mean."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import IO

from streamcp.errors import Refused
from streamcp.formats.delimited.decimals import Decimals
from streamcp.formats.delimited.decoding import SAMPLE_BYTES, decoded
from streamcp.formats.delimited.dialects import dialect_of
from streamcp.records.numbers import spells_number
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.text import shown

Problem = tuple[str, str]
Row = tuple[list[str], str, Problem | None]
"""A row's cells, its text, and why it cannot be read."""

_UNIT = re.compile(r"\(.+\)|\[.+\]")
_TOTALS = frozenset({"Total", "TOTAL", "Totals", "Total:", "Grand Total", "Grand total", "Sum"})


def field_names(stream: IO[bytes], settings: Settings) -> Iterator[tuple[str, ...]]:
    if header := _header(_opened(stream, settings)[1]):
        yield tuple(header)


def records(stream: IO[bytes], positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    separator, rows = _opened(stream, settings)
    header = _header(rows)
    width, ahead = len(header), _ahead(rows)
    sample = [cells for cells, _, problem in ahead if not problem and cells[:width] != header]
    skip = int(_has_row_names(sample, width))
    whole = [cells[skip:] for cells in sample if len(cells) >= width + skip]
    decimals = Decimals(header, whole, separator, settings)
    if ahead and not ahead[0][2] and _holds_units(ahead[0][0][skip:], [cells[skip:] for cells in sample[1:]]):
        del ahead[0]
    # How a row shows that it may have a comma within a cell.
    comma_sign, commas = ('"', width + skip) if separator == "," else (",", 1)
    remaining, totals = chain(ahead, rows), _TOTALS
    while row := next(remaining, None):
        cells, text, problem = row
        if problem is None and cells[0] in totals:
            # Only a last row holds totals. Where other rows start with the word, it is a name.
            if following := next(remaining, None):
                remaining, totals = chain([following], remaining), frozenset()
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
            yield Record(next(positions), dict(zip(header, cells)))  # noqa: B905 (a keyword slows the call)
        else:
            raw = text.rstrip("\r\n").encode(errors="surrogateescape")
            yield Record(next(positions), raw=raw, problem=problem)


def _opened(stream: IO[bytes], settings: Settings) -> tuple[str, Iterator[Row]]:
    most = settings.limits.record_bytes
    # The csv module has only this process-wide limit, so it is raised and never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), min(most, 2**31 - 1)))
    sample, file = decoded(stream)
    separator, title_lines = dialect_of(sample, settings)
    lines = chain.from_iterable(_blocks(file, 2 * most + 2))
    for _ in range(title_lines):
        next(lines, "")
    return separator, _rows(lines, separator, most)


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


def _blocks(file: IO[str], longest: int) -> Iterator[IO[str]]:
    """Runs of whole lines. A very long line keeps only its start."""
    while block := file.read(1 << 16):
        rest = end = file.readline(longest)
        while rest and rest[-1] not in "\r\n":
            rest = file.readline(1 << 16)
        yield io.StringIO(block + end, newline="")


def _rows(lines: Iterator[str], separator: str, most: int) -> Iterator[Row]:
    """Every row that is not blank."""
    # One reader serves all rows of a single line. It raises IndexError if it wants another.
    slot: list[str] = []
    reader = csv.reader(iter(slot.pop, None), delimiter=separator, strict=True, skipinitialspace=True)
    spaced, blank = separator + " ", separator + " \t\r\n\u00a0"
    again: deque[str] = deque()

    def following() -> str:
        return again.popleft() if again else next(lines, "")

    while text := again.popleft() if again else next(lines, ""):
        if (len(text) > most or not text.isascii()) and (problem := _fault(text, most)):
            yield [], text, problem
        elif '"' not in text and (" " not in text or spaced not in text) and text[0] not in blank:
            yield text.rstrip("\r\n").split(separator), text, None  # what csv would give, but sooner
        else:
            taken = [text]
            try:
                try:
                    slot.append(text)
                    cells = next(reader)
                except IndexError:
                    cells = next(csv.reader(_continued(taken, following, most), reader.dialect))
            except csv.Error as error:
                # A quote that never closes swallows the lines after it. They get another reading.
                yield [], text, ("invalid_csv", f"a quote is out of place: {error}")
                again.extendleft(reversed(taken[1:]))
                continue
            if len(taken) > 1:
                text = "".join(taken)
                yield cells, text, _fault(text, most)
            elif cells and (cells[0].strip() or any(map(str.strip, cells))):
                yield cells, text, None


def _continued(taken: list[str], following: Callable[[], str], most: int) -> Iterator[str]:
    """The lines of a row whose quoted value may span several, noted in `taken`."""
    yield taken[0]
    size = 0
    while size <= 2 * most and (line := following()):
        taken.append(line)
        size += len(line)
        yield line


def _fault(text: str, most: int) -> Problem | None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        return "invalid_text", "bytes that do not fit the file's encoding; save the file as UTF-8"
    if size > most:
        amount = f"{size:,} bytes" + " or more" * (len(text) > 2 * most)
        return "too_large", f"{amount} is more than limits.record_bytes ({most:,})"
    return None
