"""Rows of numbers that are written once and read back at the end, so that memory stays flat however long the log."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import ArrayLike

from streamcp.conformal.compiled import Array

_IN_MEMORY, _CHUNK_ROWS = 2**20, 2**15


class Journal:
    """Past a megabyte it moves to a file in `folder`, which has no name and goes with the process."""

    def __init__(self, width: int, folder: Path | None) -> None:
        self._width = width
        self._file = SpooledTemporaryFile(_IN_MEMORY, dir=None if folder is None else str(folder))  # noqa: SIM115

    def append(self, *columns: ArrayLike) -> None:
        self._file.write(np.column_stack(columns).astype(float, order="C", copy=False).data)

    def chunks(self) -> Iterator[Array]:
        """Each is indexed by column."""
        self._file.seek(0)
        while data := self._file.read(8 * self._width * _CHUNK_ROWS):
            yield np.frombuffer(data).reshape(-1, self._width).T

    def close(self) -> None:
        self._file.close()
