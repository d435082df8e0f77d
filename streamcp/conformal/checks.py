"""Arguments are checked before any state changes."""

import math
from collections.abc import Mapping, Sequence, Sized
from datetime import UTC, date, datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array

# Squares of anything smaller still fit in a float.
LARGEST = 1e100
MAX_LEVELS = 16
# A region needs 1/ε labels to be bounded, so no stream gets past the warm-up of anything smaller.
SMALLEST_EPSILON = 1e-9
# Rounding to one decimal can add this much. A sum below 1 is fine: a model may list only its likeliest classes.
LARGEST_TOTAL = 1.1 + 1e-9

Epsilon = float | Sequence[float]


def levels(epsilon: Epsilon) -> tuple[float, ...]:
    values = tuple(float(value) for value in np.atleast_1d(epsilon))
    if not values or not all(0 < value < 1 for value in values):
        raise ValueError(f"epsilon is an error rate between 0 and 1, such as 0.1; got {epsilon!r}")
    if min(values) < SMALLEST_EPSILON:
        raise ValueError(f"epsilon must be at least {SMALLEST_EPSILON:g}; got {epsilon!r}")
    if len(set(values)) < len(values) or len(values) > MAX_LEVELS:
        raise ValueError(f"epsilon takes at most {MAX_LEVELS} levels, all different; got {epsilon!r}")
    return values


def one_of(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}; got {value!r}")


def wrong_type(expected: str, value: object) -> TypeError:
    return TypeError(f"expected {expected}; got {type(value).__name__}")


def count(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number, at least 1; got {value!r}")
    return int(value)


def seed(value: Any) -> int:
    if not isinstance(value, Integral):
        raise ValueError(f"seed must be a whole number; got {value!r}")
    return int(value) % 2**63


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA, which cannot be compared."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def category(value: Any) -> Any:
    return None if is_missing(value) else value


def label(value: Any) -> Any:
    if is_missing(value):
        raise ValueError(f"the label must be a class; got {value!r}")
    return value


def number(name: str, value: Any) -> float:
    # A NumPy number would be compared at its own precision, which may not reach the bound.
    plain = value.item() if isinstance(value, np.generic) else value
    if isinstance(plain, Decimal):
        plain = float(plain)
    is_real = type(plain) is float or isinstance(plain, Real)
    if is_real and -LARGEST < plain < LARGEST:
        return float(plain)
    raise ValueError(f"{name} must be a finite number smaller than 1e100; got {value!r}")


def numbers(name: str, values: Any, dimensions: int = 1) -> Array:
    array = np.array(values, dtype=np.float64, order="C")
    if array.ndim != dimensions:
        raise ValueError(f"{name} must have {dimensions} dimension(s); got shape {array.shape}")
    if not (np.abs(array) < LARGEST).all():
        raise ValueError(f"{name} must be finite numbers smaller than 1e100")
    return array


def time(value: Any) -> float:
    """In seconds since 1970, or 0 for none. A time without a zone is in UTC, wherever the program runs.

    >>> time(date(1970, 1, 2)), time(np.datetime64("1970-01-01T00:01")), time(None)
    (86400.0, 60.0, 0.0)
    """
    if is_missing(value):
        return 0.0
    if isinstance(value, np.datetime64):
        return float(times([value])[0])
    if isinstance(value, datetime):
        return (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
    if isinstance(value, date):
        return time(datetime(value.year, value.month, value.day))
    if not isinstance(value, Real | Decimal):
        raise wrong_type("a time, as a datetime or in seconds since 1970", value)
    return number("the time", value)


def times(values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype.kind == "M":
        array = (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if array.dtype.kind not in "iuf":
        array = np.array(list(map(time, array.tolist())))
    return numbers("times", np.where(np.isnan(array), 0.0, array))


def total(probabilities: float) -> None:
    if probabilities > LARGEST_TOTAL:
        raise ValueError(f"the classes' probabilities sum to {probabilities:.3g}, and not to 1")


def probabilities(by_class: Mapping[Any, Any]) -> dict[Any, float]:
    chances = {name: float(by_class[name]) for name in by_class.keys()}  # noqa: SIM118 (a Series has no other way)
    if not all(0 <= chance <= 1 + 1e-9 for chance in chances.values()):
        raise ValueError(f"probabilities must lie between 0 and 1; got {chances!r}")
    total(sum(chances.values()))
    return chances


def features(x: Mapping[Any, Any]) -> dict[Any, Any]:
    """A copy without the missing values (None, NaN). Infinite and huge ones are refused."""
    try:
        values = x.values()
        sum(values, 0.0)  # the quickest test for a Decimal, which `hypot` would take
        if math.hypot(*values) < LARGEST:
            return x.copy() if type(x) is dict else {**x}
    except (TypeError, OverflowError):
        pass  # text, None, a Decimal or a vast integer: look at each value
    except AttributeError:
        raise wrong_type("a dict of features", x) from None
    present = {name: value for name, value in x.items() if type(value) is str or not is_missing(value)}
    for name, value in present.items():
        if isinstance(value, Decimal):
            present[name] = number(f"feature {name!r}", value)
        elif isinstance(value, Real):
            number(f"feature {name!r}", value)
    return present


def same_length(**arrays: Sized) -> None:
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{len(array)} {name}" for name, array in arrays.items())
        raise ValueError(f"lengths differ: {lengths}")
