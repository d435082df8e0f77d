"""A stage of the engine: state that is kept by key, and saved and loaded a key at a time.

There are two. The keys' own stage makes every output, and the by-id stage finds the key of a label that names
none. They talk by forwarding records. `Engine` runs both and passes those on; a Kafka worker runs a pair for each
partition, and passes them through topics. Either driver has a stage `read` a batch, `take` each item, and then give its
`results`.
"""

from collections import Counter
from collections.abc import Iterable, KeysView, Sequence
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from streamcp.engine.context import Context
from streamcp.engine.controls import Item, Notice
from streamcp.engine.results import MARK, Results
from streamcp.engine.state.migrations import migrated
from streamcp.engine.state.snapshot import Parts, Reset, seal, unseal
from streamcp.errors import Stopped
from streamcp.monitors import Alert
from streamcp.records.record import CONTROL, Record
from streamcp.settings import Settings
from streamcp.text import shown


class Saveable(Protocol):
    def parts(self, changed_only: bool) -> dict[str, Any]: ...
    def mark_saved(self) -> None: ...
    def load(self, parts: dict[str, Any]) -> None: ...


Member = TypeVar("Member", bound=Saveable)


class Census(Struct):
    """What a stage holds now."""

    keys: int = 0
    pending: int = 0
    early: int = 0
    unbounded: int = 0
    """The keys whose latest region was warming up."""
    incidents: list[Alert] = []
    unwatched: set[str] = set()
    """The inputs that `input_drift` has no room for, in some key."""


class Stage(Generic[Member]):
    def __init__(self, context: Context) -> None:
        self.context = context
        self.members: dict[str | None, Member] = {}

    def new_member(self, key: str | None) -> Member:
        raise NotImplementedError

    def read(self, records: Sequence[Record]) -> Sequence[Item]:
        """Changes nothing."""
        others = [record for record in records if record.source != CONTROL]
        readings = self.context.reader.read(others).each()
        if len(others) == len(records):
            return readings
        rest = iter(readings)
        return [Notice.of(record) if record.source == CONTROL else next(rest) for record in records]

    def take(self, item: Item) -> None:
        raise NotImplementedError

    def mark(self) -> None:
        """Put a `MARK` in the order of the results, after all that has been taken."""
        self.context.tape.results.order.append(MARK)

    def results(self) -> Results:
        """All that has come up since the last call. The stage's state may be read or saved only after this."""
        return self.context.tape.cut()

    def census(self) -> Census:
        raise NotImplementedError

    def reset(self, key: str | None, what: Reset) -> None:
        raise NotImplementedError

    @property
    def names(self) -> KeysView[str | None]:
        return self.members.keys()

    def note_arrival(self, time: float, defers_expiry: bool) -> None:
        """When the records to come entered the ordered log, and whether that says when their waits run out."""
        self.context.arrival, self.context.defers_expiry = time, defers_expiry

    def take_forwarded(self) -> list[tuple[str, Record]]:
        """The records for a stage, each with its key set, that have come up since the last call."""
        forwarded, self.context.forwarded = self.context.forwarded, []
        return [(stage, item.record) for stage, item in forwarded]

    def take_counters(self) -> Counter[str]:
        counters, self.context.counters = self.context.counters, Counter()
        return counters

    def drop(self, keys: Iterable[str | None]) -> None:
        for key in list(keys):
            del self.members[key]

    def retune(self, settings: Settings) -> None:
        self.context.adopt(settings)

    def save_all(self) -> list[tuple[str | None, Parts]]:
        return [
            (key, {name: seal(part) for name, part in self._parts(key, False).items()})
            for key in self.members
        ]

    def save_changes(self, key: str | None) -> dict[str, bytes | None]:
        """The parts that changed since the last call. None stands for one that is gone."""
        parts = {name: None if part is None else seal(part) for name, part in self._parts(key, True).items()}
        self.members[key].mark_saved()
        return parts

    def load(self, key: str | None, sealed: Parts) -> None:
        member = self.new_member(key)
        try:
            parts = {
                name: migrated(name, unseal(f"its part {name}", part), part[0])
                for name, part in sealed.items()
            }
            member.load(parts)
            if parts:
                raise Stopped(f"it has parts that this streamcp does not know ({', '.join(parts)}): upgrade")
        except Stopped as error:
            raise Stopped(f"the state of key {shown(key)} cannot be loaded: {error}") from error
        except (KeyError, TypeError, ValueError) as error:
            raise Stopped(
                f"the state of key {shown(key)} cannot be loaded: a part is missing or malformed "
                f"({type(error).__name__}: {error}). Restore it from a copy, or reset the state"
            ) from error
        self.members[key] = member

    def _parts(self, key: str | None, changed_only: bool) -> dict[str, Any]:
        try:
            return self.members[key].parts(changed_only)
        except Exception as error:  # pickling runs the user's code
            raise Stopped(
                f"the state of key {shown(key)} cannot be saved ({type(error).__name__}: {error}). "
                "The previous snapshot stays. Make the model picklable"
            ) from error
