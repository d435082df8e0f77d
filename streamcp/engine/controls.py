"""Records that one stage of the engine sends to another. On Kafka they pass through the internal topics."""

import zlib
from datetime import datetime

import msgspec
from msgspec import UNSET, Struct, structs

from streamcp.engine.state.snapshot import Reset
from streamcp.records.reading import Reading, Unread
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


class Expire(Struct, tag="expire"):
    """End the waits that have run out by this time of the key's."""

    now: float
    unread: float | None = None
    """No record that has yet to come is earlier than this. None if no record has yet to come."""


class Restart(Struct, tag="restart"):
    """A person has asked for this part of the key to start afresh."""

    what: Reset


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

    def add_whole(self, records: int, most: int) -> int:
        """Count records that held their labels, as far as `most` in all. Returns how many more there are than that."""
        left = self.records + records - most
        if count := records - max(left, 0):
            self.records += count
            self.predictions += count
            self.labels += count
            self.due = True
        return left

    def lose(self, how: str, is_label: bool) -> None:
        self.lost += 1
        self.lost_labels += is_label
        self.reason = how


class Outcomes(Struct, tag="outcomes"):
    """For the fleet monitor: each one's key, and whether it was a hit, a miss or still warming up."""

    keys: list[str | None]
    codes: bytes
    time: datetime | None
    """That of the last."""


class Lost(Struct, tag="lost"):
    """Retention deleted messages before they were processed."""

    count: int
    where: str


Control = Lost | Outcomes | Opened | Closed | Matches | Idle | Expire | Restart | Activity
_decode = msgspec.json.Decoder(Control).decode


def bucket_of(id: str) -> str:
    return str(zlib.crc32(id.encode()) % BUCKETS)


class Notice(Struct, gc=False):
    """A control for one key, or for one bucket of ids."""

    key: str | None
    control: Control

    @staticmethod
    def of(record: Record) -> "Notice":
        return Notice(None if record.key is UNSET else record.key, _decode(record.raw or b""))

    @property
    def record(self) -> Record:
        return Record("", None, msgspec.json.encode(self.control), CONTROL, self.key)


Item = Reading | Unread | Notice
"""A record that has been read, as a stage takes it."""


def addressed(label: Reading, key: str | None, source: int | None = None) -> Reading:
    """A label on its way to a bucket or a key."""
    record = structs.replace(label.record, key=key, source=label.record.source if source is None else source)
    return structs.replace(label, record=record, key=key, keyless=False)
