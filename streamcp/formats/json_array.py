"""Reading a JSON array, or indented objects one after another, an element at a time."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

import msgspec

from streamcp.errors import Refused
from streamcp.formats import kcat
from streamcp.formats.json_lines import as_bytes, as_text, most_held, too_large
from streamcp.records.record import Record
from streamcp.settings import Settings

CHUNK = 65_536
_TOKEN = re.compile(r'\\.|["{}\[\],]', re.DOTALL)


def records(stream: io.BufferedReader, positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    most = most_held(settings)
    for text in _elements(as_text(stream), most):
        if len(text) > most:
            yield too_large(next(positions), text, settings)
        elif raw := as_bytes(text.lstrip("\ufeff")).strip():
            with suppress(ValueError, RecursionError):  # the engine says what is wrong with it
                raw = msgspec.json.format(raw, indent=-1)
            if record := kcat.record_of(raw, next(positions), settings):
                yield record


def _elements(file: IO[str], most: int) -> Iterator[str]:
    """Each element's text, cut off soon after `most` characters, and the blanks between them."""
    held, depth, in_array, quoted = "", 0, False, False
    while chunk := file.read(CHUNK):
        if (len(chunk) - len(chunk.rstrip("\\"))) % 2:  # an escape stays in one piece
            chunk += file.read(1)
        start = 0
        for match in _TOKEN.finditer(chunk):
            token = match[0]
            if token == '"':
                quoted = not quoted
            elif quoted or len(token) > 1:
                continue
            elif depth == 0 and (token in ",]" or (token == "[" and not in_array)):
                yield held + chunk[start : match.start()]
                held, start, in_array = "", match.end(), in_array if token == "," else token == "["
            elif token in "{[":
                depth += 1
            elif token != "," and depth and (depth := depth - 1) == 0:
                yield held + chunk[start : match.end()]
                held, start = "", match.end()
        if len(held) <= most:
            held = (held + chunk[start:]).lstrip()
    if in_array or depth or quoted:
        raise Refused("the JSON is cut short, or a quote or bracket in it is never closed")
    yield held
