"""An example's features, packed so that a kernel can take them in one piece."""

import functools
import math
import struct
from typing import Any

from msgspec import Struct


class Shape:
    """Which features an example has, and which of those are text.

    Examples of one shape share this object, so what depends only on the shape is worked out once.
    """

    __slots__ = ("is_text", "names", "pack", "text_names")

    def __init__(self, names: tuple[str, ...], is_text: tuple[bool, ...]) -> None:
        self.names, self.is_text = names, is_text
        self.text_names = tuple([name for name, text in zip(names, is_text, strict=True) if text])
        self.pack = struct.Struct(f"{len(names)}d").pack

    def __reduce__(self) -> tuple[Any, ...]:
        return shape_of, (self.names, self.is_text)


@functools.lru_cache(maxsize=256)
def shape_of(names: tuple[str, ...], is_text: tuple[bool, ...]) -> Shape:
    return Shape(names, is_text)


@functools.lru_cache(maxsize=256)
def _joined(first: Shape, second: Shape) -> Shape | None:
    is_apart = set(first.names).isdisjoint(second.names)
    return shape_of(first.names + second.names, first.is_text + second.is_text) if is_apart else None


class Features(Struct, gc=False):
    """
    >>> (Features.of({"km": 2.5, "shop": "web"}) | Features.of({"lag_1": 7.0})).as_dict()
    {'km': 2.5, 'shop': 'web', 'lag_1': 7.0}
    """

    shape: Shape
    numbers: bytes
    """A float for each feature, with NaN in the place of text."""
    texts: tuple[str, ...]

    @staticmethod
    def of(x: dict[str, Any]) -> "Features":
        is_text = tuple([type(value) is str for value in x.values()])
        shape = shape_of(tuple(x), is_text)
        if not shape.text_names:
            return Features(shape, shape.pack(*x.values()), ())
        numbers = [math.nan if type(value) is str else value for value in x.values()]
        return Features(shape, shape.pack(*numbers), tuple(map(x.__getitem__, shape.text_names)))

    def as_dict(self) -> dict[str, Any]:
        x: dict[str, Any] = dict(zip(self.shape.names, memoryview(self.numbers).cast("d").tolist()))  # noqa: B905 (for speed)
        if self.texts:
            x.update(zip(self.shape.text_names, self.texts, strict=True))
        return x

    def __or__(self, other: "Features") -> "Features":
        if shape := _joined(self.shape, other.shape):
            return Features(shape, self.numbers + other.numbers, self.texts + other.texts)
        return Features.of(self.as_dict() | other.as_dict())


NO_FEATURES = Features.of({})
