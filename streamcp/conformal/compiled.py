"""What all compiled kernels share: the decorator, blocks of state, random draws, and arrays as plain data.

A kernel is a function that numba compiles. Its state is in arrays that a thin class owns, so saving the state is
copying bytes. Kernels do not check bounds: the owner makes room first, or when the kernel answers `NO_ROOM`.

An event's arithmetic takes less time than handing a few NumPy arrays to a kernel. So an owner keeps its arrays in
one `Block`, which a kernel finds from a single number. That number can be passed through `Direct`, as the library
does for one event, or written on the engine's tape with those of thousands of keys.

A random draw is a function of the seed, the event's number and its use, so there is no generator to save and a
replay repeats it. An edit to any file of kernels invalidates every cached kernel.
"""

import ctypes
import functools
import hashlib
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

# Each use of chance within one event has its own number, so that the draws are independent.
DRAW_TIE, DRAW_SHARE, DRAW_BAGS, DRAW_SAMPLE = 0, 1, 2, 100
NO_ROOM = -1  # a kernel's answer when it has done nothing, because an array must grow first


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

    Its arrays must always have the dtypes and layouts of the first call's. Its other arguments go by their
    annotations, and `bytes` takes a `bytearray` too.
    """

    __slots__ = ("call",)
    call: Function

    def __init__(self, compiled: Function) -> None:
        dispatcher: Any = compiled
        type_of: Any = numba.typeof
        scalars = {kind: type_of(kind()) for kind in (float, int, bytes, bytearray)}

        def first_call(*arguments: Any) -> Any:
            declared = zip(dispatcher.py_func.__annotations__.values(), arguments, strict=False)
            types = tuple(scalars.get(kind) or type_of(given) for kind, given in declared)
            self.call = dispatcher.compile(types)
            return self.call(*arguments)

        self.call = cast(Function, first_call)


# A block starts with one of these for each array: its offset in bytes, and its length along three axes.
_PLACE = struct.Struct("4q")


class Block:
    """Arrays laid end to end in one buffer. A kernel finds them from `handle`, with `vector`, `matrix` or `cube`.

    The handle is the address of a cell that holds the buffer's address. So it stays good when the arrays are
    replaced, for as long as this object lives. Indexing gives a view, which is good until they are.

    >>> block = Block(np.zeros(2), np.ones((1, 2), "u1"))
    >>> block[0][1] = 7
    >>> block.replace({1: np.ones((2, 2), "u1")})
    >>> block[0].tolist(), block[1].shape
    ([0.0, 7.0], (2, 2))
    """

    __slots__ = ("_cell", "_data", "_forms", "handle")

    def __init__(self, *arrays: Array) -> None:
        self._forms = _one_copy(tuple([(array.dtype, array.ndim) for array in arrays]))
        self._cell = ctypes.c_int64()
        self.handle = ctypes.addressof(self._cell)
        self.fill(*arrays)

    def fill(self, *arrays: Array) -> None:
        """Replace them all. Each keeps its dtype and its number of axes."""
        places, contents, offset = [], [], _PLACE.size * len(arrays)
        for array in arrays:
            places.append(_PLACE.pack(offset, *array.shape, *(1,) * (3 - array.ndim)))
            contents.append(array.tobytes() + bytes(-array.nbytes % 8))
            offset += len(contents[-1])
        self._data = bytearray().join(places + contents)
        self._cell.value = ctypes.addressof(ctypes.c_char.from_buffer(self._data))

    def replace(self, arrays: dict[int, Array]) -> None:
        self.fill(*(arrays.get(index, old) for index, old in enumerate(self.arrays())))

    def __getitem__(self, index: int) -> Array:
        dtype, dimensions = self._forms[index]
        place = _PLACE.unpack_from(self._data, _PLACE.size * index)
        return np.ndarray(place[1 : 1 + dimensions], dtype, self._data, place[0])

    def arrays(self) -> list[Array]:
        return list(map(self.__getitem__, range(len(self._forms))))

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, tuple(self.arrays())


@functools.cache
def _one_copy(forms: tuple[tuple[Any, int], ...]) -> tuple[tuple[Any, int], ...]:
    return forms


def _as_pointer(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), build


_pointer: Any = intrinsic(_as_pointer)
_carray: Any = numba.carray  # type: ignore[attr-defined]


@kernel
def _place(handle: int, index: Any) -> tuple[int, int, int, int]:
    start = _carray(_pointer(handle), 1, np.int64)[0]
    place = _carray(_pointer(start), 4 * index + 4, np.int64)
    return start + place[4 * index], place[4 * index + 1], place[4 * index + 2], place[4 * index + 3]


@inlined
def vector(handle: int, index: int, dtype: Any) -> Array:
    address, length, _, _ = _place(handle, np.int64(index))
    return _carray(_pointer(address), length, dtype)  # type: ignore[no-any-return]


@inlined
def matrix(handle: int, index: int, dtype: Any) -> Array:
    address, rows, columns, _ = _place(handle, np.int64(index))
    return _carray(_pointer(address), (rows, columns), dtype)  # type: ignore[no-any-return]


@inlined
def cube(handle: int, index: int, dtype: Any) -> Array:
    address, layers, rows, columns = _place(handle, np.int64(index))
    return _carray(_pointer(address), (layers, rows, columns), dtype)  # type: ignore[no-any-return]


@inlined
def floats_in(data: bytes) -> Array:
    """Only to be read. Its type does not say so, or each kernel that it is passed to would be compiled once more."""
    values = np.frombuffer(data, np.float64)
    return _carray(_pointer(np.int64(values.ctypes.data)), len(values), np.float64)  # type: ignore[no-any-return]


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


def pack(array: Array) -> list[Any]:
    """An array as plain data. The reader supplies the dtype."""
    return [list(array.shape), array.tobytes()]


def unpack(packed: list[Any], dtype: Any) -> Array:
    shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape).copy()


def grown(array: Array, *shape: int, fill: float = 0.0) -> Array:
    """A copy, padded to the given shape."""
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[tuple(slice(size) for size in array.shape)] = array
    return larger
