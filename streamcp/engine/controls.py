"""Records that one stage of the engine sends to another. On Kafka they pass through the internal topics."""

import zlib

import msgspec
from msgspec import Struct

from streamcp.records.record import CONTROL, Record

# The two stages: the keys' own keys, and the directory that finds a label's key by its id.
KEYS, BY_ID = "keys", "by_id"
BUCKETS = 32


class Opened(Struct, tag="opened"):
    """A key holds a prediction for this id."""

    id: str
    key: str | None
    time: float | None


class Closed(Struct, tag="closed"):
    id: str
    key: str | None
    labelled: bool


class Matches(Struct, tag="matches"):
    """How labels without a key have fared of late."""

    matched: int
    unmatched: int


class Idle(Struct, tag="idle"):
    """Drop the key, unless it has taken a record since it had taken this many."""

    records: int


class Activity(Struct, tag="activity", omit_defaults=True):
    """What became of a stretch of records."""

    records: int = 0
    lost: int = 0
    lost_labels: int = 0
    reason: str = ""
    """What became of the latest that was lost, in words that quote nothing from it."""
    predictions: int = 0
    labels: int = 0
    defaults: int = 0
    due: bool = False
    """False where it is known to be too soon to miss a first label."""
    classes: tuple[str, ...] = ()
    """Of the labels, as far as two."""
    others: float = 0.0
    """How many labels the model expected to be of another class than they were."""

    def lose(self, how: str, is_label: bool) -> None:
        self.lost += 1
        self.lost_labels += is_label
        self.reason = how


Control = Opened | Closed | Matches | Idle | Activity
_decode = msgspec.json.Decoder(Control).decode


def bucket_of(id: str) -> str:
    return str(zlib.crc32(id.encode()) % BUCKETS)


def control_record(key: str | None, control: Control) -> Record:
    return Record("", None, msgspec.json.encode(control), CONTROL, key)


def control_of(record: Record) -> Control:
    control: Control = _decode(record.raw or b"")
    return control
