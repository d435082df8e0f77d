"""What stored state holds, read without loading a model."""

from collections.abc import Iterable
from typing import Any

from streamcp.engine.state.snapshot import PICKLE, Parts, unseal

_MODEL = frozenset({"model", "calibrator"})


def describe_keys(keys: Iterable[tuple[str | None, Parts]]) -> list[dict[str, Any]]:
    """The null key is left out where it only counts for the whole pipeline, and so has no model."""
    return [_describe(key, parts) for key, parts in keys if key is not None or not _MODEL.isdisjoint(parts)]


def _describe(key: str | None, parts: Parts) -> dict[str, Any]:
    def read(name: str) -> Any:
        return unseal(f"the part {name}", parts[name])

    marks = [name for name in parts if name.startswith("pending/") and name.endswith("/marks")]
    return {
        "key": key,
        "predictions": read("stream")["seq"] if "stream" in parts else 0,
        "pending": sum(int.from_bytes(read(name)[0]).bit_count() for name in marks),
        "bytes": sum(map(len, parts.values())),
        "river": read(PICKLE)["river"] if PICKLE in parts else None,
    }
