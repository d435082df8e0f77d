"""Records in, events out. No I/O and no clock: replay and Kafka drive the same code."""

from typing import TYPE_CHECKING

from streamcp.errors import Refused, Stopped
from streamcp.records.record import Record
from streamcp.settings import Settings

if TYPE_CHECKING:
    from streamcp.engine.engine import Engine

__all__ = ["Engine", "Record", "Refused", "Settings", "Stopped"]


def __getattr__(name: str) -> object:
    # `feed` and `tail` read settings, and need not wait for the compiler to load.
    if name != "Engine":
        raise AttributeError(f"module 'streamcp.engine' has no attribute {name!r}")
    from streamcp.engine.engine import Engine

    return Engine
