"""Serving Kafka topics exactly once. docs/architecture.md has the design."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamcp.kafka.serving.reader import Reader

__all__ = ["Reader"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'streamcp.kafka' has no attribute {name!r}")
    from streamcp.kafka.serving.reader import Reader

    return Reader
