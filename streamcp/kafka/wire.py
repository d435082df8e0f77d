"""Records as Kafka messages: one at a time on an input topic, and in batches on the ordered log."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from msgspec import UNSET, Struct

from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Headers, Message, Outgoing, Partition
from streamcp.records.record import ANY, LABEL, SPLIT_EXAMPLE, SPLIT_LABEL, Record

POSITION, SOURCE, PROBLEM = "streamcp-position", "streamcp-source", "streamcp-problem"
_SOURCES = {b"any": ANY, b"label": LABEL, b"split-example": SPLIT_EXAMPLE, b"split-label": SPLIT_LABEL}
_SOURCE_NAMES = {source: name for name, source in _SOURCES.items()}

FORMAT = 2
BATCH_ENTRIES, BATCH_BYTES = 256, 2**18
# An entry's place in its partition is its message's offset times this, plus its index in the batch.
PLACES_PER_OFFSET = 1024


def largest_record(largest_message: int) -> int:
    """It may come last in a batch that is all but full."""
    return largest_message - max(largest_message // 8, BATCH_BYTES + 2**17)


def headers_of(record: Record) -> Headers:
    headers = [(POSITION, record.position.encode()), (SOURCE, _SOURCE_NAMES[record.source])]
    return [*headers, (PROBLEM, " ".join(record.problem).encode())] if record.problem else headers


def record_of(partition: Partition, message: Message, source: int) -> Record:
    position, problem = f"{partition.number}:{message.offset}", None
    topic: str | None = partition.topic
    for name, value in message.headers or ():
        if name == POSITION and value:
            position, topic = value[:200].decode(errors="replace"), None
        elif name == SOURCE and value:
            source = _SOURCES.get(value, source)
        elif name == PROBLEM and value:
            reason, _, why = value[:2000].decode(errors="replace").partition(" ")
            problem = (reason, why)
    return Record(position, None, message.value, source, UNSET, problem, topic)


class Entry(Struct, array_like=True, gc=False):
    """A record in the ordered log."""

    key: str | None
    has_key: bool
    """False for a record whose key cannot be read, which the engine will reject."""
    position: str
    raw: bytes
    source: int
    problem: tuple[str, str] | None = None
    topic: str | None = None

    @classmethod
    def of(cls, record: Record) -> "Entry":
        key = record.key
        raw = record.as_bytes()
        return cls(
            None if key is UNSET else key,
            key is not UNSET,
            record.position,
            raw,
            record.source,
            record.problem,
            record.topic,
        )

    def record(self) -> Record:
        key = self.key if self.has_key else UNSET
        return Record(self.position, None, self.raw, self.source, key, self.problem, self.topic)


class Batch(Struct, array_like=True):
    tuning: dict[str, Any]
    """The changeable settings of the worker that wrote it, so that a replay changes them at the same place."""
    entries: list[Entry]
    defers_expiry: bool = False
    """Whether its records end no wait by themselves, and control records do (waits.py). Not so in format 1."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Batch).decode


def batches(tuning: dict[str, Any], routed: Iterable[tuple[Partition, Entry]]) -> Iterator[Outgoing]:
    by_partition: dict[Partition, list[Entry]] = defaultdict(list)
    for partition, entry in routed:
        by_partition[partition].append(entry)
    for partition, entries in by_partition.items():
        yield from ((*partition, None, batch, None) for batch in _cut(tuning, entries))


def _cut(tuning: dict[str, Any], entries: list[Entry]) -> Iterator[bytes]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.raw)
        if end - start == BATCH_ENTRIES or size >= BATCH_BYTES or end == len(entries):
            yield bytes([FORMAT]) + _encode(Batch(tuning, entries[start:end], True))
            start, size = end, 0


def batch_of(partition: Partition, message: Message) -> Batch:
    value = message.value or b""
    try:
        if value and 1 <= value[0] <= FORMAT:
            return _decode(memoryview(value)[1:])
    except msgspec.DecodeError:
        pass
    raise Stopped(
        f"the message at offset {message.offset} of {partition} is not one that this streamcp writes. "
        "Upgrade if a later one wrote it; otherwise set kafka.log to a topic that nothing else writes to"
    )
