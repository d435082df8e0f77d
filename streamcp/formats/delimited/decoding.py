"""From the bytes of delimited text to characters. chardet names the encoding, and this file picks what it sees."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO

from streamcp.formats.sources import stream_of

SAMPLE_BYTES = 1 << 17  # a thousand rows or so, which is enough to tell a dialect by
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_ASCII = bytes(range(128))


def decoded(stream: IO[bytes]) -> tuple[str, IO[str]]:
    """A sample of whole lines, and all the text, the sample included. `stream` is read once."""
    blocks = _as_utf8(iter(lambda: stream.read(SAMPLE_BYTES) + stream.readline(SAMPLE_BYTES), b""))
    sample = head = next(blocks, b"")
    if len(head) >= SAMPLE_BYTES // 2:  # UTF-16 shrinks to half
        sample = head[: max(head.rfind(end, 0, SAMPLE_BYTES) for end in b"\r\n") + 1 or SAMPLE_BYTES]
    whole = io.TextIOWrapper(stream_of(chain([head], blocks)), "utf-8", "surrogateescape", newline="")
    return sample.decode(errors="replace"), whole


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """ASCII needs no decision, so that waits for the first block with anything else, however late it comes."""
    for number, block in enumerate(blocks):
        if not (evidence := (b"" if number else _header(block)) or _typical_line(block)):
            yield block
            continue
        import chardet  # slow to import, and an ASCII file does without it

        found = chardet.detect(
            evidence, include_encodings=_ENCODINGS, no_match_encoding="utf-8", compat_names=False
        )
        encoding = found["encoding"] or "utf-8"  # binary rubbish has none, and its rows are rejected
        # An escaped byte costs its row. Python cannot escape half of a UTF-16 unit.
        texts = codecs.iterdecode(
            chain([block], blocks), encoding, "replace" if "16" in encoding else "surrogateescape"
        )
        yield from (text.encode(errors="surrogateescape") for text in texts)


def _header(block: bytes) -> bytes:
    """The first line, if it has a mark, an accent or zero bytes. Misread, it would spoil every row."""
    line = re.split(rb"(?<=[^\0\r\n])\0?[\r\n]", block, maxsplit=1)[0]
    if b"\0" in block[: len(line) + 2]:
        # Whole pairs of bytes, the first of them repeated, since a short header shows no pattern.
        return block[:4] * 8 + block[: len(line) + len(line) % 2]
    return b"" if line.isascii() else line + b"\n"


def _typical_line(block: bytes) -> bytes:
    """The median by bytes beyond ASCII. Shown the whole block, any detector lets one bad byte rule UTF-8 out."""
    lines = [] if block.isascii() else [line for line in block.splitlines() if not line.isascii()]
    lines.sort(key=lambda line: len(line.translate(None, _ASCII)))
    return lines[len(lines) // 2] + b"\n" if lines else b""
