"""A calibration pooled over keys, as a file. `conformal/fitting/borrowing.py` uses one."""

from os import PathLike
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

_TAIL = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
SHARES = (*_TAIL, 0.5, *(1 - share for share in reversed(_TAIL)))
AGES = (0, 1, 2, 4, 8, 16, 32)  # how many labels a key has had. Each is the first of a range
LARGEST_FILE = 2**20
PRIOR_START = b'{"format":1,"score":'
Finite = Annotated[float, Meta(ge=-1e200, le=1e200)]
Size = Annotated[float, Meta(gt=0, le=1e200)]


class Pooled(Struct, frozen=True, forbid_unknown_fields=True):
    count: Annotated[int, Meta(ge=0)]
    quantiles: Annotated[tuple[Finite | None, ...], Meta(min_length=len(SHARES), max_length=len(SHARES))]
    """At `SHARES`. None where there were too few scores to tell."""

    def __post_init__(self) -> None:
        if (known := [value for value in self.quantiles if value is not None]) != sorted(known):
            raise ValueError("the quantiles are out of order")


class Prior(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal[1]
    score: str
    """"residual" for numbers, and otherwise the score of a class."""
    is_served: bool
    by_age: Annotated[tuple[Pooled, ...], Meta(min_length=1, max_length=len(AGES))]
    size: Size = 1.0
    floor: Size = 1.0
    """A prediction p is expected to be off by size·(|p| + floor)."""

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "Prior":
        try:
            with Path(path).open("rb") as file:
                return msgspec.json.decode(file.read(LARGEST_FILE).decode("utf-8-sig"), type=cls)
        except OSError as error:
            raise ValueError(f"prior: {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"prior: {path} is not a file that `replay --save-prior` writes: {error}"
            ) from None

    def to_json(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"
