"""The stored form of state: named parts, each with a version and a checksum.

A part is one byte of version, four of CRC-32, then zlib-compressed MessagePack. Only a model that is
not streamcp's own is pickled.
"""

import hmac
import os
import pickle
import zlib
from importlib import metadata
from typing import Any, Literal

import msgspec
from msgspec import Struct

from streamcp.errors import Stopped
from streamcp.settings import Settings
from streamcp.settings.changes import require_fit

VERSION = 2
RIVER = metadata.version("river")
MAGIC = b"streamcp-state\n"
PICKLE, MODEL_CODE, RENEWAL, FITTING = "pickle", "model_code", "renewal", "fitting"
Reset = Literal["key", "model", "monitors"]
Parts = dict[str, bytes]
RESET_MODEL = "`streamcp state reset CONFIG --model` starts the models and their calibration afresh"


class Snapshot(Struct):
    """A whole pipeline's state, as `--save-state` and `state export` write it."""

    settings: dict[str, Any]
    keys: list[tuple[str | None, Parts]]
    by_id: list[tuple[str | None, Parts]] = []
    quiet: list[Any] = []
    activity: dict[str, Any] = {}
    rows: int | None = None
    """How many rows of logs have been numbered."""

    def to_bytes(self) -> bytes:
        return MAGIC + seal(self)

    @classmethod
    def opened(cls, data: bytes, settings: Settings, but: tuple[str, ...] = ()) -> "Snapshot":
        """The one way from a file to state that is to be used."""
        snapshot = cls.from_bytes(data)
        require_fit(snapshot.settings, settings, "Use the settings that it was saved with", but)
        return snapshot

    @classmethod
    def from_bytes(cls, data: bytes) -> "Snapshot":
        if not data.startswith(MAGIC):
            raise Stopped(
                "this is not a streamcp state file; `replay --save-state` and `state export` write one"
            )
        return msgspec.convert(unseal("the state file", data[len(MAGIC) :]), cls)


def seal(data: Any) -> bytes:
    body = zlib.compress(msgspec.msgpack.encode(data), 1)
    return bytes([VERSION]) + zlib.crc32(body).to_bytes(4) + body


def unseal(what: str, part: bytes) -> Any:
    if part[1:5] != zlib.crc32(part[5:]).to_bytes(4):
        raise Stopped(f"{what} is damaged: its checksum is wrong")
    if part[0] > VERSION:
        raise Stopped(f"{what} has format {part[0]}, from a later streamcp: upgrade to open it")
    return msgspec.msgpack.decode(zlib.decompress(part[5:]))


def _minor(version: str) -> list[str]:
    return version.split(".")[:2]


def state_key() -> bytes | None:
    return os.fsencode(os.environ.get("STREAMCP_STATE_KEY", "")) or None


def signature(pickled: bytes, secret: bytes | None) -> bytes:
    return hmac.digest(secret, pickled, "sha256") if secret else b""


def pickle_model(model: Any, secret: bytes | None) -> dict[str, Any]:
    pickled = pickle.dumps(model, protocol=5)
    return {"river": RIVER, "pickle": pickled, "signature": signature(pickled, secret)}


def signed(parts: Parts, secret: bytes | None) -> Parts:
    """A key's parts from a file that the user vouches for."""
    if PICKLE not in parts:
        return parts
    own = {name: unseal("a pickled model", parts[name]) for name in (PICKLE, RENEWAL) if name in parts}
    rival = own.get(RENEWAL, {}).get("rival") or own
    for stored in (own[PICKLE], rival[PICKLE]):
        stored["signature"] = signature(stored["pickle"], secret)
    return parts | {name: seal(part) for name, part in own.items()}


def require_signed(stored: dict[str, Any], secret: bytes | None) -> None:
    if not secret or not hmac.compare_digest(stored["signature"], signature(stored["pickle"], secret)):
        raise Stopped(
            "its pickled model is not signed with STREAMCP_STATE_KEY, so it was not loaded. "
            f"Set the key that it was saved with, or {RESET_MODEL}. "
            "If it is in a file that you trust, `streamcp state sign FILE` signs it"
        )


def unpickle_model(stored: dict[str, Any], secret: bytes | None) -> Any:
    """Load a model. With a secret, only if the signature matches."""
    if secret:
        require_signed(stored, secret)
    if _minor(stored["river"]) != _minor(RIVER):
        raise Stopped(
            f"its model was saved with river {stored['river']}, and this is river {RIVER}. "
            f"Install the earlier river, or {RESET_MODEL}"
        )
    try:
        return pickle.loads(stored["pickle"])
    except Exception as error:
        raise Stopped(
            f"its model cannot be loaded ({error!r}). Restore its code, or {RESET_MODEL}"
        ) from error
