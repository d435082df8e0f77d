"""State that is kept by key, and saved and loaded a key at a time."""

from typing import Any, Generic, Protocol, TypeVar

from streamcp.engine.context import Context
from streamcp.engine.errors import Stopped
from streamcp.engine.events import Output
from streamcp.engine.migrations import migrated
from streamcp.engine.records import Record
from streamcp.engine.settings import Settings
from streamcp.engine.snapshot import Parts, seal, unseal
from streamcp.engine.values import shown


class Saveable(Protocol):
    def parts(self, changed_only: bool) -> dict[str, Any]: ...
    def mark_saved(self) -> None: ...
    def load(self, parts: dict[str, Any]) -> None: ...


Member = TypeVar("Member", bound=Saveable)


class Keyed(Generic[Member]):
    def __init__(self, context: Context) -> None:
        self.context = context
        self.members: dict[str | None, Member] = {}

    def new_member(self, key: str | None) -> Member:
        raise NotImplementedError

    def handle(self, record: Record, out: list[Output]) -> None:
        raise NotImplementedError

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
