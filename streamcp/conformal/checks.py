"""Arguments are checked before any state changes."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array

# Squares of anything smaller still fit in a float.
LARGEST = 1e100
MAX_LEVELS = 16

Epsilon = float | Sequence[float]


def levels(epsilon: Epsilon) -> tuple[float, ...]:
    values = tuple(float(value) for value in np.atleast_1d(epsilon))
    if not values or not all(0 < value < 1 for value in values):
        raise ValueError(f"epsilon is an error rate between 0 and 1, such as 0.1; got {epsilon!r}")
    if len(set(values)) < len(values) or len(values) > MAX_LEVELS:
        raise ValueError(f"epsilon takes at most {MAX_LEVELS} levels, all different; got {epsilon!r}")
    return values


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}")


def number(name: str, value: Any) -> float:
    is_real = type(value) is float or isinstance(value, Real)
    if is_real and -LARGEST < value < LARGEST:
        return float(value)
    raise ValueError(f"{name} must be a finite number smaller than 1e100; got {value!r}")


def numbers(name: str, values: Any, dimensions: int = 1) -> Array:
    array = np.array(values, dtype=np.float64, order="C")
    if array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimension(s); got shape {array.shape}")
    if not (np.abs(array) < LARGEST).all():
        raise ValueError(f"{name} must be finite numbers smaller than 1e100")
    return array


def features(x: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy without the missing values (None, NaN). Infinite and huge ones are refused."""
    try:
        if math.hypot(*x.values()) < LARGEST:
            return {**x}
    except (TypeError, OverflowError):
        pass  # text, None or a vast integer: look at each value
    present = {}
    for name, value in x.items():
        if isinstance(value, Real):
            if value != value:
                continue
            number(f"feature {name!r}", value)
        if value is not None:
            present[name] = value
    return present


def same_length(**arrays: Array) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{len(array)} {name}" for name, array in arrays.items())
        raise ValueError(f"lengths differ: {lengths}")
