"""All that streamcp asks of a Kafka client.

A call raises `Unavailable` if trying again may help, and `Stopped` if only a person can.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

LARGEST_MESSAGE = 8 * 2**20
# What one fetch asks a broker for. The clients' own 50 MiB is held several times over while it is parsed.
FETCH_BYTES = 8 * 2**20
Headers = Sequence[tuple[str, bytes | None]]
Edge = Literal["start", "end", "stable"] | int
"""`stable` is the end as far as no transaction is open before it. A number is a time in epoch milliseconds: it gives
the first message from then on, or -1 if there is none."""


class Unavailable(Exception):
    """The cluster did not do what was asked. Later it may."""


class OutOfRange(Unavailable):
    """A partition no longer has the offset that was to be read."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic}[{self.number}]"


class Message(Struct, gc=False):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None = None


def bytes_in(messages: list[Message]) -> int:
    """With keys and headers, in which a record's bulk may lie."""
    size = sum([len(m.value or b"") + len(m.key or b"") for m in messages])
    return size + sum([len(value or b"") for m in messages if m.headers for _, value in m.headers])


class PollFailed(Exception):
    """From a client's own reader to the `RenewingReader` around it, which decides whether to try again."""

    def __init__(
        self,
        cause: str,
        partition: Partition | None,
        before: dict[Partition, list[Message]],
        of_the_cluster: bool,
    ) -> None:
        super().__init__(cause)
        self.partition = partition
        self.before = before
        """The sound messages that came ahead of the fault."""
        self.of_the_cluster = of_the_cluster
        """Whether waiting may help, as it cannot where the fault is in the bytes or in the client."""


Outgoing = tuple[str, int, bytes | None, bytes | None, Headers | None]
"""Topic, partition, key, value and headers."""


class Grant(NamedTuple):
    """The partitions that the group has given this member, and the proof that brokers check."""

    proof: Any
    tenures: dict[int, int]
    """A partition keeps its number only for as long as no other member can have had it."""


class Tenures:
    def __init__(self) -> None:
        self.held: dict[int, int] = {}
        self._changes = 0

    def hold(self, partitions: Iterable[int]) -> None:
        self._changes += 1
        self.held = {number: self.held.get(number, self._changes) for number in partitions}


class TopicFacts(NamedTuple):
    replicas: int
    allowed: frozenset[str] | None
    """The operations that this user may do, such as READ. None where the brokers do not say."""


class Admin(Protocol):
    def broker_count(self) -> int: ...
    def facts(self, topics: Sequence[str]) -> dict[str, TopicFacts]:
        """Leaves out the topics that do not exist."""

    def group_operations(self, group: str) -> frozenset[str] | None: ...
    def partition_counts(self, topics: Sequence[str]) -> dict[str, int]:
        """Leaves out the topics that do not exist."""

    def topic_ids(self, topics: Sequence[str]) -> dict[str, str]:
        """A topic that is made anew gets another UUID. It is "" where the brokers keep none."""

    def create(
        self, topic: str, partitions: int, replicas: int, config: dict[str, str], only_ask: bool = False
    ) -> None:
        """-1 stands for the broker's default. A topic that exists already is no error."""

    def config(self, topic: str) -> dict[str, str]:
        """It may be empty if the brokers would not say."""

    def offsets(self, partitions: Sequence[Partition], edge: Edge) -> dict[Partition, int]: ...
    def member_count(self, group: str) -> int: ...
    def close(self) -> None: ...


class Reader(Protocol):
    """Reads committed messages from the partitions that it is given, and joins no group."""

    def add(self, partition: Partition, offset: int) -> None: ...
    def remove(self, partition: Partition) -> None: ...
    def pause(self, partition: Partition, paused: bool) -> None: ...
    def poll(self, timeout: float) -> dict[Partition, list[Message]]: ...

    def position(self, partition: Partition) -> int:
        """All before this offset has been returned, or is a gap."""

    def committed(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """The group's offsets, once no transaction can still change them."""

    def close(self) -> None: ...


class Producer(Protocol):
    def begin(self) -> None: ...
    def send(self, messages: Iterable[Outgoing]) -> None:
        """Returns once the brokers have them all."""

    def send_offsets(self, offsets: dict[Partition, int], proof: Any) -> None: ...
    def commit(self) -> None: ...
    def close(self) -> None:
        """Returns soon, whatever is in flight."""


class Group(Protocol):
    """Membership alone: it reads no messages."""

    def poll(self) -> Grant | None:
        """None while there is no proof that brokers would check."""

    def close(self) -> None: ...


class Transport(Protocol):
    def admin(self) -> Admin: ...
    def reader(self, group: str) -> Reader: ...
    def producer(self, transactional_id: str | None) -> Producer: ...
    def group(self, group: str, topic: str) -> Group: ...
