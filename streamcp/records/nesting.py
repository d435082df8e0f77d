"""Nested fields under dotted names, with the wrappers that serialisers put around a value taken off."""

import base64
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from streamcp.errors import Unusable
from streamcp.records.record import JSON_TYPES, finite_or_text, loads, plain
from streamcp.records.times import read_time
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded

LONGEST_PATH = 1000  # every field below would repeat it
LONGEST_DECIMAL = 700  # characters of base64
_AVRO_BRANCHES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_AVRO_NAMED = re.compile(r"array|map|Value|(\w+\.)+[A-Z]\w*")
_MONGO = {
    "$numberDouble": finite_or_text,
    "$numberDecimal": finite_or_text,
    "$numberInt": int,
    "$numberLong": int,
    "$oid": str,
    "$uuid": str,
    "$symbol": str,
    "$date": lambda value: read_time(unwrapped(value), "milliseconds").isoformat(),
}
_WRAPPED_NAME = re.compile(rf"(\.({'|'.join(map(re.escape, [*_AVRO_BRANCHES, *_MONGO]))}))+$")
_NUMBERS = frozenset((float, int, bool, type(None)))
_SCALARS = _NUMBERS | {str}


def without_wrapper(name: str) -> str:
    """
    >>> without_wrapper("fare.$numberDouble")
    'fare'
    """
    return _WRAPPED_NAME.sub("", name)


def unwrapped(value: Any) -> Any:
    """The one value in an Avro union, a MongoDB typed value or a Debezium decimal. Anything else, as it is."""
    if type(value) is not dict or len(value) > 2:
        return value
    with suppress(TypeError, ValueError, OverflowError):
        if value.keys() == {"scale", "value"} and type(value["scale"]) is int and type(value["value"]) is str:
            return connect_decimal(value["value"], value["scale"])
        ((kind, inner),) = value.items()
        if kind in _MONGO:
            return _MONGO[kind](inner)  # type: ignore[operator]
        inner = inner if type(inner) in JSON_TYPES else plain(inner)
        # A branch may carry its logical type, as in "long.timestamp-millis".
        if str(kind).partition(".")[0] in _AVRO_BRANCHES and type(inner) in _SCALARS:
            return inner
    return value


def connect_decimal(digits: str, scale: int) -> float | int | str:
    if len(digits) > LONGEST_DECIMAL or not (data := base64.b64decode(digits, validate=True)):
        raise ValueError("not a decimal")
    whole = int.from_bytes(data, signed=True)
    return finite_or_text(f"{whole}e{-scale}") if scale else whole


def is_avro_named(branch: Any) -> bool:
    return type(branch) is str and len(branch) < LONGEST_PATH and bool(_AVRO_NAMED.fullmatch(branch))


class Flattener:
    """A field that the settings name as one value is never taken apart.

    If it holds an object, it keeps it, and is rejected when it is read. So it cannot pass for absent, and its
    parts cannot become features.
    """

    def __init__(self, settings: Settings) -> None:
        fields, labels = settings.fields, settings.labels
        self._deepest = settings.limits.nesting
        categories = [name for name, kind in fields.types.items() if kind == "category"]
        texts = [
            fields.id,
            fields.key,
            labels.id,
            fields.model_version,
            settings.category_field,
            settings.conformal.groups,
        ]
        targets = [fields.target, labels.target]
        self._texts = _folded([*texts, *categories])
        self._single = _folded(
            [
                *texts,
                *targets,
                fields.time,
                labels.time,
                fields.prediction,
                fields.challengers,
                settings.spread_fields,
                labels.chance,
            ]
        )
        self._single |= {"id"} if fields.id is None else set()
        self._probabilities = _folded([fields.prediction, fields.challengers] * settings.classifies)
        self._ignored = _folded([fields.ignore])
        self._on_the_way = {
            name[: dot.start()]
            for name in map(folded, settings.field_names)
            for dot in re.finditer(r"\.", name)
        }
        self._named = _folded([settings.field_names]) | self._on_the_way

    def __call__(self, value: dict[str, Any]) -> dict[str, Any]:
        """A field that has a dotted name itself wins over a nested one."""
        if are_flat(value.values()):
            return value
        flat: dict[str, Any] = {}
        level: list[tuple[str, Any]] = [("", value)]
        for _ in range(self._deepest):
            deeper = []
            for prefix, container in level:
                for name, item in container.items() if type(container) is dict else enumerate(container):
                    path, descends = f"{prefix}{name}", False
                    if type(item) not in _NUMBERS and (type(item) is not str or item[:1] in "{["):
                        item, descends = self._opened(folded(path), item)
                    if not descends:
                        flat.setdefault(path, item)
                    elif len(path) > LONGEST_PATH:
                        raise Unusable(
                            "too_long", f"a nested field's name is longer than {LONGEST_PATH:,} characters"
                        )
                    else:
                        deeper.append((f"{path}.", item))
            if not (level := deeper):
                return flat
        raise Unusable("too_deep", f"nested deeper than limits.nesting ({self._deepest})")

    def _opened(self, path: str, item: Any) -> tuple[Any, bool]:
        """The value without its wrappers, and whether its parts are fields."""
        on_the_way = path in self._on_the_way
        if path in self._ignored and not (on_the_way or path in self._single):
            return item, False
        for _ in range(self._deepest):
            if (inner := self._inside(path, item, on_the_way)) is item:
                break
            item = inner
        is_whole = path in self._single and not on_the_way and not (item and path in self._probabilities)
        return item, type(item) in (dict, list) and not is_whole

    def _may_be_json(self, path: str, text: str, on_the_way: bool) -> bool:
        if path in self._named:
            return text[:1] in "{[" and (on_the_way or path not in self._texts)
        # In a field that no setting names, a list is a category, and text must not cost the record its limits.
        return text[:1] == "{" and text.count("{") + text.count("[") + path.count(".") < self._deepest - 1

    def _inside(self, path: str, item: Any, on_the_way: bool) -> Any:
        kind = type(item)
        if kind not in JSON_TYPES:
            return plain(item)
        if kind is str and self._may_be_json(path, item, on_the_way):
            with suppress(ValueError, RecursionError):
                return loads(item)
        if kind is list and len(item) == 1 and path in self._single and not on_the_way:
            return item[0]
        if kind is dict and len(item) == 1:
            ((branch, inner),) = item.items()
            # A top class alone, such as {"org.Cat": 0.9}, looks like a union too.
            if (
                is_avro_named(branch)
                and type(inner) is not float
                and folded(f"{path}.{branch}") not in self._named
            ):
                return inner
        return unwrapped(item)


def are_flat(values: Collection[Any]) -> bool:
    """Whether none of these values holds others, not even as JSON in text."""
    kinds = set(map(type, values))
    if not kinds <= _SCALARS or str not in kinds:
        return kinds <= _NUMBERS
    text = "".join(values if len(kinds) == 1 else [item for item in values if type(item) is str])
    return "{" not in text and "[" not in text


def _folded(settings: Iterable[Any]) -> set[str]:
    return {folded(name) for setting in settings for name in names(setting)}
