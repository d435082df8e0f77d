"""Reading JSON Lines. A line stays bytes, as it would be on a topic: the engine parses it."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from streamcp.formats import kcat
from streamcp.records.record import Record
from streamcp.settings import Settings

_DECODER = json.JSONDecoder()


def records(stream: io.BufferedReader, positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    file, most = as_text(stream), most_held(settings)
    while line := file.readline(most):
        if len(line) == most and not line.endswith("\n"):
            while (rest := file.readline(most)) and not rest.endswith("\n"):
                pass
            yield too_large(next(positions), line, settings)
        # Files joined with `cat` have a byte-order mark each.
        elif line := line.lstrip("\ufeff").strip():
            for text in joined_objects(line) if "}{" in line or "} {" in line else (line,):
                if record := kcat.record_of(as_bytes(text), next(positions), settings):
                    yield record


def joined_objects(line: str) -> list[str]:
    """The objects of a line that has lost its line ends. Any other line, whole."""
    texts, start = [], 0
    with suppress(ValueError, RecursionError):
        while line.startswith("{", start):
            end = _DECODER.raw_decode(line, start)[1]
            texts.append(line[start:end])
            start = end + line.startswith(" ", end)
    return [*texts, line[start:]] if start < len(line) else texts


def as_text(stream: io.BufferedReader) -> IO[str]:
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def most_held(settings: Settings) -> int:
    """Indentation and kcat's escapes make a record's text longer than the record."""
    return min(4 * settings.limits.record_bytes + 4096, 2**31)


def too_large(position: str, start: str, settings: Settings) -> Record:
    message = f"far more than limits.record_bytes ({settings.limits.record_bytes:,})"
    return Record(position, raw=as_bytes(start[:1000]), problem=("too_large", message))
