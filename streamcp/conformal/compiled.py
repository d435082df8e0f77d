"""What all compiled kernels share: the decorator, random draws, and arrays as plain data.

A kernel is a function that numba compiles. Its state is in NumPy arrays that a thin class owns, so saving the
state is copying bytes, and single events and batches run the same code. Kernels do not check bounds: the
owner makes room first. A random draw is a function of the seed, the event's number and its use, so there is
no generator to save and a replay repeats it. An edit to any file of kernels invalidates every cached kernel.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Each use of chance within one event has its own number, so that the draws are independent.
DRAW_TIE, DRAW_SHARE, DRAW_BAGS = 0, 1, 2


@functools.cache
def _kernels_digest() -> str:
    texts = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(
        b"".join(text for text in texts if b"\n@kernel" in text or b"\n@inlined" in text)
    ).hexdigest()


class _OptionalCache(FunctionCache):
    """A cache only saves time, so a disk that is full or damaged must cost nothing else."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        # numba looks only at the function's own file, but compiles in kernels and constants from others.
        self._cache_file._source_stamp = _kernels_digest()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        except Exception:
            return self._discard()

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]
        except Exception:
            self._discard()

    def _discard(self) -> None:
        """The index is written first, and could be left pointing at the code of an earlier version."""
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()


def _compiled(function: Function, inline: Literal["never", "always"]) -> Function:
    dispatcher: Any = numba.njit(error_model="numpy", inline=inline)(function)
    with suppress(RuntimeError):  # there is no folder to cache in, so each process must compile
        dispatcher._cache = _OptionalCache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    return _compiled(function, "never")


def inlined(function: Function) -> Function:
    """A kernel's helper. Inlining saves the reference counting of its array arguments."""
    return _compiled(function, "always")


class Direct(Generic[Function]):
    """`call` is a kernel without numba's check of its arguments' types, which costs more than an event's arithmetic.

    Its arrays must always have the dtypes and layouts of the first call's. Its scalars go by their annotations.
    """

    __slots__ = ("call",)
    call: Function

    def __init__(self, compiled: Function) -> None:
        dispatcher: Any = compiled
        type_of: Any = numba.typeof
        scalars = {float: numba.float64, int: numba.int64}

        def first_call(*arguments: Any) -> Any:
            declared = zip(dispatcher.py_func.__annotations__.values(), arguments, strict=False)
            types = tuple(scalars.get(kind) or type_of(given) for kind, given in declared)
            self.call = dispatcher.compile(types)
            return self.call(*arguments)

        self.call = cast(Function, first_call)


class OwnsArrays:
    """Kernels write to these objects' arrays unchecked, and a pickle may bring them back mapped or read-only."""

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        for attributes in state if isinstance(state, tuple) else [state]:  # a class with slots has two
            for name, value in (attributes or {}).items():
                setattr(self, name, _owned(value))


def _owned(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return np.array(value, order="K")
    if type(value) in (list, tuple):
        return type(value)(map(_owned, value))
    return {name: _owned(item) for name, item in value.items()} if type(value) is dict else value


@kernel
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def uniform(seed: int, number: int, use: int) -> float:
    """A draw from (0, 1) that is a pure function of its arguments (SplitMix64)."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    start = _mix(_mix(np.uint64(seed) + golden) + np.uint64(use) * golden)
    bits = _mix(start + np.uint64(number) * golden)
    return (float(bits >> np.uint64(12)) + 0.5) / 2.0**52


@functools.lru_cache(maxsize=256)
def shared_array(values: tuple[float, ...], dtype: str) -> Array:
    """One copy for all keys, so it must never be written to."""
    return np.array(values, dtype)


def pack(array: Array) -> list[Any]:
    """An array as plain data. The reader supplies the dtype."""
    return [list(array.shape), array.tobytes()]


def unpack(packed: list[Any], dtype: Any) -> Array:
    shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


def grown(array: Array, *shape: int) -> Array:
    """A copy, padded with zeros to the given shape."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(slice(size) for size in array.shape)] = array
    return larger
