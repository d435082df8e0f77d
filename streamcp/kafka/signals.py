"""What shards and commands tell a shard's worker, through the ordered log.

A signal changes no key. It is acted on once, when it is first read, and a restore or a replay passes over it.
"""

import msgspec
from msgspec import Struct

from streamcp.kafka.wire import Entry

SIGNAL = 100  # an entry's source, beside those of records


class Ask(Struct, tag="ask"):
    """To each shard: say when you have passed on what your inputs hold now."""

    shard: int
    round: str


class Answer(Struct, tag="answer"):
    shard: int
    round: str
    unread: float | None
    """The earliest time among those that have yet to be passed on. None if there are none."""


class Flush(Struct, tag="flush"):
    """To each by-id lane: say when you have come this far."""

    shard: int
    round: str


class Flushed(Struct, tag="flushed"):
    shard: int
    round: str


class Progress(Struct, tag="progress"):
    """The stream's time, as one shard's keys have it."""

    shard: int
    time: float


class SetLevels(Struct, tag="levels"):
    epsilons: tuple[float, ...]


class Accept(Struct, tag="accept"):
    """To each shard: start the monitors of all your keys afresh. It does so by a control record for each."""


Signal = Accept | Ask | Answer | Flush | Flushed | Progress | SetLevels
_decode = msgspec.json.Decoder(Signal).decode


def entry_of(signal: Signal) -> Entry:
    return Entry(None, False, "", msgspec.json.encode(signal), SIGNAL)


def signal_of(entry: Entry) -> Signal:
    signal: Signal = _decode(entry.raw)
    return signal
