"""One file of a log: choosing the reader for its format."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path

from streamcp.errors import Refused, Unusable
from streamcp.formats import json_array, json_lines, parquet
from streamcp.formats.delimited import csv_rows
from streamcp.formats.sources import Source
from streamcp.records.reader import Reader
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.text import shown

MOST_PIPED = 10_000
"""How many records of a pipe are searched for a field, since a pipe may never end."""

_JSON_NAME = re.compile(r"\.(jsonl|ndjson|json)(\.gz|\.zstd?)?$", re.IGNORECASE)
_DOCUMENT = re.compile(r"\[\s*([{\]]|$)|\{[ \t]*[\r\n]")
_PREFIXED = re.compile(r'([^{\["][^{]*)\{\s*"[^"]*"\s*:.*\}')
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_FORMATS = "a log is CSV, JSON or Parquet, plain or compressed with gzip or zstd"

Format = Callable[[io.BufferedReader, Iterator[str], Settings], Iterator[Record]]


class LogFile:
    def __init__(self, path: Path, settings: Settings) -> None:
        self.source, self._settings = Source(path), settings
        with self.source.opened() as stream:
            self._read = _format(_start(stream), path.name)
        self.has_header = self._read is csv_rows.records

    def field_names(self) -> Iterator[tuple[str, ...]]:
        """The header, or else each record's names as the engine sees them."""
        with self.source.opened() as stream:
            if self.has_header:
                yield from csv_rows.field_names(stream, self._settings)
                return
            reader, records = Reader(self._settings), self._read(stream, repeat(""), self._settings)
            for record in islice(records, MOST_PIPED if self.source.is_pipe else None):
                with suppress(Unusable):
                    yield tuple(reader.open(record)[0])

    def records(self, positions: Iterator[str]) -> Iterator[Record]:
        with self.source.opened(last=True) as stream:
            yield from self._read(stream, positions, self._settings)


def _start(stream: io.BufferedReader) -> bytes:
    """At least the first line, within reason. A slow pipe is not waited on for more."""
    start = b""
    while len(start) < 65_536 and b"\n" not in start.lstrip() and (chunk := stream.read1(4096)):
        start += chunk
    return start


def _format(start: bytes, name: str) -> Format:
    # A Thrift header follows the magic, where a column named PAR1 has text after it.
    if start.startswith(parquet.MAGIC) and (start[4:5] == b"\x15" or b"\0" in start):
        return parquet.records
    if name.lower().endswith(".parquet"):
        raise Refused("the Parquet data is damaged: it does not start as Parquet does")
    text = start.decode(json.detect_encoding(start), errors="ignore").lstrip()  # it may end mid-character
    if _CONTROL.search(text[:16]) or len(_CONTROL.findall(text)) > max(4, len(text) / 20):
        is_zip = start.startswith(b"PK")
        raise Refused(f"not text; {_FORMATS}" + ". Unzip an archive, or save a workbook as CSV" * is_zip)
    first_line = text.partition("\n")[0].strip()
    # One long line of objects is too long to read as a line.
    if _DOCUMENT.match(text) or ("\n" not in text and len(json_lines.joined_objects(first_line)) > 1):
        return json_array.records
    if prefixed := _PREFIXED.fullmatch(first_line):
        raise Refused(
            f"its lines have a prefix, {shown(prefixed[1].strip())}, before each JSON object; "
            "cut it off, as with sed 's/^[^{]*//'"
        )
    if _JSON_NAME.search(name) or text.startswith(("{", '"{')):
        return json_array.records if text.startswith("[") and name.endswith(".json") else json_lines.records
    return csv_rows.records
