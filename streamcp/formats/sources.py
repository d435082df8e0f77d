"""The bytes of a file or a pipe, decompressed, and readable from the start more than once."""

import gzip
import io
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from streamcp.errors import Refused

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # pzstd starts with a skippable frame
_CHUNK = 65_536


class Source:
    def __init__(self, path: Path) -> None:
        is_stdin = str(path) == "-"
        if not is_stdin and not path.exists():
            raise Refused(f"{path}: no such file")
        if not is_stdin and path.is_dir():
            raise Refused(f"{path}: this is a folder; name the files in it, such as {path / '*.csv'}")
        if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
            raise Refused("-: nothing is piped to standard input")
        self.path, self.name = path, "standard input" if is_stdin else str(path)
        self.is_pipe = is_stdin or not path.is_file()
        self.size = 0 if self.is_pipe else path.stat().st_size
        self._disk: IO[bytes] | None = None
        if self.is_pipe:
            with ExitStack() as stack:
                pipe = sys.stdin.buffer if is_stdin else stack.enter_context(path.open("rb"))
                self._pipe = cast(io.BufferedReader, pipe)
                self._seen = stack.enter_context(tempfile.SpooledTemporaryFile(16 * _CHUNK))
                weakref.finalize(self, stack.pop_all().close)

    @property
    def done(self) -> int:
        """How many bytes the last reading has taken from the disk."""
        return 0 if self._disk is None else self.size if self._disk.closed else self._disk.tell()

    @contextmanager
    def opened(self, last: bool = False) -> Iterator[io.BufferedReader]:
        """What is read from a pipe is kept for the next reading, unless this is the `last`."""
        try:
            with stream_of(self._piped(last)) if self.is_pipe else self.path.open("rb") as raw:
                if last and not self.is_pipe:
                    self._disk = raw
                magic = raw.peek(4)
                if magic.startswith(_GZIP):
                    yield stream_of(_unpacked(gzip.GzipFile(fileobj=raw, mode="rb")))
                else:
                    yield stream_of(_unpacked(zstd.ZstdFile(raw))) if magic.startswith(_ZSTD) else raw
        except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
            raise Refused(f"{self.name}: the compressed data is damaged or cut short ({error})") from None
        except PermissionError as error:
            raise Refused(f"{self.name}: {error.strerror}") from None
        except (Refused, UnicodeError) as error:
            raise Refused(f"{self.name}: {error}") from None

    def _piped(self, last: bool) -> Iterator[bytes]:
        self._seen.seek(0)
        while chunk := self._seen.read(_CHUNK):
            yield chunk
        # The first read waits for enough bytes to tell a compressed stream by.
        while chunk := self._pipe.read1(_CHUNK) if self._seen.tell() else self._pipe.read(4):
            if not last:
                self._seen.write(chunk)
            yield chunk


def _unpacked(file: io.BufferedIOBase) -> Iterator[bytes]:
    """What a slow pipe has sent so far is not held back for more."""
    with file:
        while chunk := file.read1(_CHUNK):
            yield chunk


def stream_of(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_Chunks(chunks), _CHUNK)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size
