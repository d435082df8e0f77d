"""The folder of results. Nothing in it changes until a run has finished."""

import errno
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from streamcp.engine.events import CHANNELS, encode_lines
from streamcp.engine.results import Results
from streamcp.errors import Refused, Stopped
from streamcp.replays.tables import flatten
from streamcp.summary.summary import Summary

_PARTIAL = ".streamcp-partial-"


@contextmanager
def claimed(out: Path, overwrite: bool) -> Iterator[None]:
    """The folder, for this run alone. One that was made for it is removed again if it stays empty."""
    try:
        if out.exists() and not out.is_dir():
            raise Refused(f"--out: {out} is a file, not a folder")
        is_new = not out.exists()
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / f"{_PARTIAL}lock")
        lock.acquire(blocking=False)
    except Timeout:
        raise Refused(f"--out: another replay is writing to {out}; choose another folder") from None
    except OSError as error:
        raise Refused(f"--out: {out}: {error.strerror}") from None
    try:
        if not overwrite and any(not path.name.startswith(_PARTIAL) for path in out.iterdir()):
            raise Refused(f"--out: {out} is not empty; choose another folder, or pass --overwrite")
        yield
    finally:
        for partial in out.glob(f"{_PARTIAL}*/"):  # also what a killed run has left
            shutil.rmtree(partial, ignore_errors=True)
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        if is_new:
            with suppress(OSError):  # it holds results
                out.rmdir()


def write_results(
    batches: Iterable[Results],
    summary: Summary,
    out: Path,
    extras: Mapping[str, Callable[[], bytes]],
    format: str = "jsonl",
) -> None:
    """Write a file for each channel, summary.json, and then each of `extras` under its name.

    `summary` is told of every output. The folder must be `claimed`.
    """
    with _staged(out) as scratch, ExitStack() as stack:
        files = [stack.enter_context((scratch / f"{channel}.jsonl").open("wb")) for channel in CHANNELS]
        for results in batches:
            summary.add(results)
            for file, events in zip(files, results.channels, strict=True):
                file.write(encode_lines(events))
        stack.close()
        if format != "jsonl":
            flatten(scratch, format, summary.settings.conformal.levels)
        (scratch / "summary.json").write_bytes(summary.to_json())
        for name, content in extras.items():
            (scratch / name).write_bytes(content())


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A scratch folder, whose files move into `out` if the block ends well. Other files in `out` stay."""
    try:
        # Inside `out`, so that the moves are renames even where `out` is a mounted volume.
        scratch = Path(tempfile.mkdtemp(prefix=_PARTIAL, dir=out))
        yield scratch
        _move(scratch, out)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise Stopped(f"no room to write ({error.strerror}); what was in {out} is unchanged") from None


def _move(scratch: Path, out: Path) -> None:
    for path in scratch.iterdir():
        if (out / path.name).is_dir():
            raise Refused(f"--out: {out / path.name} is a folder, where a result must go")
    try:
        for path in sorted(scratch.iterdir()):
            path.replace(out / path.name)
    except KeyboardInterrupt:
        _move(scratch, out)  # stopping here would mix two runs' files
        raise
