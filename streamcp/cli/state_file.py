"""State files and priors on disk."""

import tempfile
from pathlib import Path

from streamcp.engine.state.snapshot import MAGIC
from streamcp.errors import Refused


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}") from None


def require_free(path: Path, overwrite: bool, kind: str = "state", start: bytes = MAGIC) -> None:
    """Refuse now a path that `write` would fail on after all the work."""
    try:
        tempfile.TemporaryFile(
            dir=next(folder for folder in path.absolute().parents if folder.exists())
        ).close()
        if not path.exists():
            return
    except OSError as error:
        raise Refused(f"{path} cannot be written: {error.strerror}") from None
    except StopIteration:
        pass  # the root
    if not path.is_file():
        raise Refused(f"{path} is a folder or a device; name a file for the {kind}")
    with path.open("rb") as earlier:
        if not start.startswith(earlier.read(len(start))):
            raise Refused(
                f"{path} exists and is not a {kind} file, so it is not replaced; choose another name"
            )
    if not overwrite:
        raise Refused(f"{path} exists; choose another name, or pass --overwrite")


def write(path: Path, data: bytes) -> None:
    """An earlier file stays whole until the new one is. It holds labels and features, so only its owner may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(prefix=".streamcp-partial-", dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)
