"""What all compiled kernels share: the decorator, random draws, and arrays as plain data."""

import functools
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Each use of chance within one event has its own number, so that the draws are independent.
DRAW_TIE, DRAW_SHARE, DRAW_BAGS = 0, 1, 2


def _compiled(function: Function, inline: Literal["never", "always"]) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, error_model="numpy", inline=inline)(function))
    except RuntimeError:  # there is no folder to cache in, so each process must compile
        return cast(Function, numba.njit(error_model="numpy", inline=inline)(function))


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
