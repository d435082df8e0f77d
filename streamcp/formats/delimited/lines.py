"""Cutting delimited text into rows of cells. A bad row costs only itself."""

import csv
import io
from collections import deque
from collections.abc import Callable, Iterator
from itertools import repeat
from operator import itemgetter
from typing import IO

Problem = tuple[str, str]
Row = tuple[list[str], str, Problem | None]
"""A row's cells, its text, and why it cannot be read."""

BLOCK = 1 << 15  # characters read at a time


class Lines:
    def __init__(self, file: IO[str], separator: str, most: int) -> None:
        self.separator = separator
        self._file, self._most = file, most
        self._waiting: deque[str] = deque()

    def next(self) -> str:
        if not self._waiting:
            self._waiting.extend(io.StringIO(self._block(), newline=""))
        return self._waiting.popleft() if self._waiting else ""

    def plain(self, header: list[str], totals: frozenset[str]) -> list[list[str]]:
        """The next block's rows, if each is just the header's number of cells. If not, it is left for `rows`."""
        if self._waiting:
            return []
        block, separator = self._block(), self.separator
        signs = ('"', separator + " ", "\r", "," if separator != "," else '"')
        text = block.replace("\r\n", "\n")
        if text.isascii() and not any(sign in text for sign in signs):
            lines = text.removesuffix("\n").split("\n")
            rows = list(map(str.split, lines, repeat(separator)))
            starts = set(map(itemgetter(slice(1)), lines))
            fits = set(map(len, rows)) == {len(header)} and max(map(len, lines)) + 2 <= self._most
            is_event = header not in rows and totals.isdisjoint(map(itemgetter(0), rows))
            if fits and is_event and starts.isdisjoint(("", separator, " ", "\t")):
                return rows
        self._waiting.extend(io.StringIO(block, newline=""))
        return []

    def _block(self) -> str:
        """A run of whole lines. A very long line keeps only its start."""
        block = self._file.read(BLOCK)
        rest = end = self._file.readline(2 * self._most + 2) if block else ""
        while rest and rest[-1] not in "\r\n":
            rest = self._file.readline(BLOCK)
        return block + end

    def rows(self) -> Iterator[Row]:
        """Every row that is not blank."""
        # One reader serves all rows of a single line. It raises IndexError if it wants another.
        slot: list[str] = []
        separator, most = self.separator, self._most
        reader = csv.reader(iter(slot.pop, None), delimiter=separator, strict=True, skipinitialspace=True)
        while text := self.next():
            if (len(text) > most or not text.isascii()) and (problem := _fault(text, most)):
                yield [], text, problem
                continue
            taken = [text]
            try:
                try:
                    slot.append(text)
                    cells = next(reader)
                except IndexError:
                    cells = next(csv.reader(_continued(taken, self.next, most), reader.dialect))
            except csv.Error as error:
                # A quote that never closes swallows the lines after it. They get another reading.
                self._waiting.extendleft(reversed(taken[1:]))
                yield [], text, ("invalid_csv", f"a quote is out of place: {error}")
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
