"""What one partition of the state topic holds. Keys are JSON arrays:

["cursor"]                  how far the shard has read
["history", n]              a reset, import or upgrade, for offline replay
[lane, key]                 the head of a key's snapshot
[lane, key, part, index]    a chunk of one of its parts

The lane "at_upgrade" has the keys as they were at the last upgrade, from which offline replay goes on.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from streamcp.engine.state.snapshot import Parts, Reset, seal, unseal
from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.glance import Glance
from streamcp.settings.changes import LEVELS, whole_shape
from streamcp.text import shown

CHUNK = 2**19
AT_UPGRADE = "at_upgrade"
CURSOR = b'["cursor"]'
Write = tuple[bytes, bytes | None]
START_AFRESH = "`streamcp state reset CONFIG --all` starts afresh"


class LaneCursor(Struct):
    next: int = 0
    floor: int = 0
    """The offset of the oldest message that some key's snapshot does not cover."""
    digest: int = 0
    """Of all that the keys have put out, to check a restore against."""
    next_entry: int = 0
    """How many entries of the message at `next` are processed already."""
    floor_entry: int = 0
    """How many entries of the message at `floor` the snapshots cover."""


class Cursor(Struct):
    shape: dict[str, Any]
    counts: dict[str, int]
    inputs: list[tuple[str, int, int]]
    """Topic, partition and next offset."""
    lanes: dict[str, LaneCursor]
    group: str = ""
    ids: dict[str, str] = {}
    """Of the topics that the offsets are in, and of the state topic."""
    tuning: dict[str, Any] = {}
    """The changeable settings of the worker that wrote it."""
    levels: list[tuple[int, tuple[float, ...]]] = []
    """Each set of ε that the shard has had, with the offset in the log from which it held."""
    release: str = ""
    """Of the code that made the output since the floor. Empty for 1.0.0."""
    glance: Glance | None = None

    def __post_init__(self) -> None:
        self.shape = whole_shape(self.shape)
        self.levels = self.levels or [(0, tuple(self.shape[LEVELS]))]

    def levels_at(self, offset: int) -> tuple[float, ...]:
        return next((levels for start, levels in reversed(self.levels) if start <= offset), self.levels[0][1])

    @property
    def input_offsets(self) -> dict[Partition, int]:
        return {Partition(topic, number): offset for topic, number, offset in self.inputs}


class Change(Struct):
    """What a person did to the state, before the log's message at `offset`."""

    offset: int
    shards: int
    what: Reset | Literal["all", "import", "upgrade"]
    keys: list[str | None] | None = None
    checksum: int | None = None
    """Of the file that was imported."""
    reshaped: bool = False
    """Whether settings that are built into the state changed with it."""
    skipped: int = 0
    """How many of the log's offsets, from `offset` on, were never processed."""
    time: int = 0
    """In epoch milliseconds, which orders it among other partitions' messages."""
    entry: int = 0
    """How many entries of the message at `offset` came before it."""
    took_over: bool = False
    """Whether the keys of an import took over the predictions that were in flight."""


class Head(Struct):
    place: int = -1
    """The last entry that the snapshot covers."""
    output_crc: int = 0
    parts_digest: int = 0


class Stored:
    """What the topic holds of one key, so that a snapshot writes only what differs."""

    __slots__ = ("_digest", "_parts", "_prefix")

    def __init__(self, lane: str, key: str | None) -> None:
        self._prefix = (lane, key)
        self._parts: dict[str, tuple[int, int]] = {}
        self._digest = 0

    def note(self, name: str, part: bytes | None) -> int | None:
        """Return how many chunks the part had before, or None if it is unchanged."""
        digest, chunks = self._parts.pop(name, (0, 0))
        new = 0
        if part is not None:
            new = int.from_bytes(hashlib.blake2b(name.encode() + part, digest_size=7).digest())
            self._parts[name] = (new, -(-len(part) // CHUNK))
        self._digest ^= digest ^ new
        return None if new == digest else chunks

    def matches(self, head: Head) -> bool:
        return self._digest == head.parts_digest

    def write(self, changes: dict[str, bytes | None], place: int, output_crc: int) -> Iterator[Write]:
        yield from self._chunks(changes)
        yield _key(*self._prefix), seal(Head(place, output_crc, self._digest))

    @property
    def names(self) -> list[str]:
        return list(self._parts)

    def erase_head(self) -> Write:
        return _key(*self._prefix), None

    def _chunks(self, changes: dict[str, bytes | None]) -> Iterator[Write]:
        for name, part in changes.items():
            if (earlier := self.note(name, part)) is not None:
                data = part or b""
                for index in range(max(earlier, -(-len(data) // CHUNK))):
                    yield _key(*self._prefix, name, index), data[index * CHUNK : (index + 1) * CHUNK] or None


class Contents:
    """The latest value of each message key in a state partition."""

    def __init__(self, partition: Partition) -> None:
        self.partition = partition
        self.values: dict[bytes, bytes] = {}
        self.end = 0
        self._staged: dict[bytes, bytes | None] = {}

    def take(self, message: Message) -> None:
        """A transaction ends with its cursor, so a reader beside a live worker never sees half of one."""
        self._staged[message.key or b""] = message.value
        if message.key == CURSOR:
            for name, value in self._staged.items():
                if value is None:
                    self.values.pop(name, None)
                else:
                    self.values[name] = value
            self._staged.clear()

    @property
    def cursor(self) -> Cursor | None:
        value = self.values.get(CURSOR)
        return cursor_in(self.partition, value) if value else None

    @property
    def history(self) -> list[Change]:
        changes: list[Change] = []
        while value := self.values.get(_key("history", len(changes))):
            changes.append(msgspec.convert(unseal(f"the history in {self.partition}", value), Change))
        return changes

    def message_keys(self, lane: str) -> list[bytes]:
        prefix = _key(lane)[:-1] + b","
        return [name for name in self.values if name.startswith(prefix)]

    def snapshots(self, lane: str) -> Iterator[tuple[str | None, Head, Parts, Stored]]:
        heads: dict[str | None, bytes] = {}
        chunks: dict[str | None, list[tuple[str, int, bytes]]] = defaultdict(list)
        for name in self.message_keys(lane):
            _, key, *chunk = msgspec.json.decode(name)
            if chunk:
                chunks[key].append((chunk[0], chunk[1], self.values[name]))
            else:
                heads[key] = self.values[name]
        for key in dict.fromkeys([*heads, *chunks]):
            what = f"the state of key {shown(key)} in {self.partition}"
            head = msgspec.convert(unseal(what, heads[key]), Head) if key in heads else Head()
            parts: Parts = {}
            stored = Stored(lane, key)
            for part, _, data in sorted(chunks.pop(key, ())):
                parts[part] = parts.get(part, b"") + data
            for part, data in parts.items():
                stored.note(part, data)
            if not stored.matches(head):
                raise Stopped(
                    f"{what} is damaged: its parts are not the ones that were written. Bring back an export "
                    f"with `streamcp state import CONFIG FILE`, or {START_AFRESH}"
                )
            yield key, head, parts, stored


def _key(*path: object) -> bytes:
    return msgspec.json.encode(path)


def cursor_write(cursor: Cursor) -> Write:
    return CURSOR, seal(cursor)


def cursor_in(partition: Partition, value: bytes) -> Cursor:
    return msgspec.convert(unseal(f"the cursor in {partition}", value), Cursor)


def history_write(number: int, change: Change) -> Write:
    return _key("history", number), seal(change)
