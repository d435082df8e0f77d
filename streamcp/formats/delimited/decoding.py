"""From the bytes of delimited text to characters."""

import codecs
import io
from typing import IO, Any

SAMPLE_BYTES = 1 << 17
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_WINDOWS = "streamcp.windows"


def decoded(stream: IO[bytes]) -> tuple[str, IO[str]]:
    """A sample of whole lines, and all the text, the sample included. `stream` is read once."""
    head = b""
    while len(head) < SAMPLE_BYTES and (more := stream.read(SAMPLE_BYTES - len(head))):
        head += more
    sample = head
    if len(head) == SAMPLE_BYTES:
        # At a line's end no character is cut in two, once UTF-16 has its second byte.
        end = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 or len(head)
        sample = head[: end + (end % 2 if b"\0" in head else 0)]
    encoding, errors = _encoding(sample)
    whole = io.BufferedReader(_Rejoined(head, stream), 1 << 16)
    return sample.decode(encoding, "replace"), io.TextIOWrapper(whole, encoding, errors, newline="")


def _encoding(sample: bytes) -> tuple[str, str]:
    """The codec, and what to do with bytes that do not fit it."""
    if sample.isascii() and b"\0" not in sample:
        return "utf-8", _WINDOWS  # nothing tells the two apart yet
    from charset_normalizer import from_bytes

    # Delimited text in UTF-16 always has zero bytes. Without them, short samples pass for Chinese.
    allowed = [name for name in _ENCODINGS if "16" not in name or b"\0" in sample]
    # Tables look like noise beside prose, so no amount of it rules an encoding out.
    found = from_bytes(sample, cp_isolation=allowed, threshold=100, preemptive_behaviour=False)
    if b"\0" not in sample and any("utf_8" in match.could_be_from_charset for match in found):
        return "utf-8-sig", "surrogateescape"
    if (best := found.best()) is None or best.encoding == "utf_8" or sample.startswith(codecs.BOM_UTF8):
        return "utf-8-sig", "surrogateescape"
    return best.encoding, "surrogateescape" if best.encoding == "cp1252" else "replace"


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "surrogateescape"), error.end


codecs.register_error(_WINDOWS, _as_windows)


class _Rejoined(io.RawIOBase):
    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
