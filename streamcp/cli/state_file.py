"""State files on disk."""

import os
from pathlib import Path

from streamcp.engine import Refused
from streamcp.engine.snapshot import MAGIC


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}") from None


def require_free(path: Path, overwrite: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise Refused(f"{path} is a folder or a device; name a file for the state")
    with path.open("rb") as earlier:
        if not MAGIC.startswith(earlier.read(len(MAGIC))):
            raise Refused(
                f"{path} exists and is not a state file, so it is not replaced; choose another name"
            )
    if not overwrite:
        raise Refused(f"{path} exists; choose another name, or pass --overwrite")


def write(path: Path, data: bytes) -> None:
    """An earlier file stays whole until the new one is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
