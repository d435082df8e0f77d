"""Features as vectors."""

from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array

MOST_COLUMNS = 2000


class TooManyColumns(ValueError):
    pass


class Columns:
    """A number has a column, and so has each value of a text feature. What is missing is 0."""

    def __init__(self) -> None:
        self._places: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._places)

    def vector(self, x: dict[Any, Any], learning: bool) -> Array:
        """Features not yet learnt come last, in the columns that learning this example would give them."""
        places, values, new = self._places, [0.0] * len(self._places), []
        for name, value in x.items():
            if type(value) is str:
                name, value = (name, value), 1.0
            if (place := places.get(name)) is None:
                new.append((name, value))
            else:
                values[place] = value
        if len(values) + len(new) > MOST_COLUMNS:
            raise TooManyColumns(
                f"an exact predictor takes at most {MOST_COLUMNS:,} features and text values"
            )
        new.sort(key=lambda feature: repr(feature[0]))
        vector = np.array(values + [value for _, value in new], np.float64)
        if learning:
            places.update({name: place for place, (name, _) in enumerate(new, len(places))})
        return vector

    def state(self) -> list[Any]:
        return list(self._places)

    def restore(self, names: list[Any]) -> None:
        self._places = {tuple(name) if type(name) is list else name: at for at, name in enumerate(names)}
