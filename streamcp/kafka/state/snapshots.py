"""Which of a lane's keys the state topic is behind on, and when each is saved."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from streamcp.engine.stage import Stage
from streamcp.engine.state.snapshot import Parts
from streamcp.kafka.state.stored import Head, Stored, Write

# Each byte of log earns this much of snapshot. So a restore replays about ten times the state's size.
SNAPSHOT_SHARE = 0.1
MOST_CREDIT, MOST_DEBT = 2**22, 2**26


class Tracked:
    __slots__ = ("dropped", "output_crc", "place", "stored")

    def __init__(self, head: Head, stored: Stored) -> None:
        self.place, self.output_crc, self.stored = head.place, head.output_crc, stored
        self.dropped = False  # since its last snapshot, whose parts must then all go


class Snapshots:
    def __init__(self, lane: str, stage: Stage[Any], longest_unsaved: float) -> None:
        self.tracked: dict[str | None, Tracked] = {}
        self.digest = 0
        self._lane = lane
        self._stage = stage
        self._longest_unsaved = longest_unsaved
        # For each key with work that no snapshot covers: that work's first place and time. Oldest first.
        self._dirty: OrderedDict[str | None, tuple[int, float]] = OrderedDict()
        # A dropped key keeps its head for as long as a restore could replay its entries.
        self._gone: set[str | None] = set()
        self._credit = 0.0

    @property
    def saved(self) -> bool:
        return not self._dirty

    @property
    def floor(self) -> int | None:
        """The place in the log that a restore would replay from."""
        return next(iter(self._dirty.values()))[0] if self._dirty else None

    def load(self, key: str | None, head: Head, parts: Parts, stored: Stored) -> None:
        if parts:
            self._stage.load(key, parts)
        else:
            self._gone.add(key)
        self.tracked[key] = Tracked(head, stored)
        self.digest ^= head.output_crc

    def note(
        self, key: str | None, exists: bool, place: int, output_crc: int, since: tuple[int, float]
    ) -> None:
        tracked = self.tracked.get(key)
        if tracked is None:
            if not exists:
                return
            tracked = self.tracked[key] = Tracked(Head(), Stored(self._lane, key))
        if not exists:
            tracked.dropped, output_crc = True, 0
        self.digest ^= tracked.output_crc ^ output_crc
        tracked.place, tracked.output_crc = place, output_crc
        self._dirty.setdefault(key, since)

    def start_afresh(self, place: int) -> None:
        """Every key is to be saved as it is now, after the entry at this place, and its output counted from here."""
        since = (place + 1 if self.floor is None else self.floor, time.monotonic())
        for key in dict.fromkeys([*self.tracked, *self._stage.names]):
            self.note(key, key in self._stage.names, place, 0, since)
        self.digest = 0

    def earn(self, log_bytes: int) -> None:
        self._credit = min(self._credit + SNAPSHOT_SHARE * log_bytes, MOST_CREDIT)

    def due(self, everything: bool) -> Iterator[list[Write]]:
        """A key at a time, longest unsaved first. Age counts too, or retention would pass a quiet key."""
        stale = time.monotonic() - self._longest_unsaved
        if self._gone:
            yield self._bury()
        while self._dirty:
            key, (_, since) = next(iter(self._dirty.items()))
            if not (everything or self._credit > 0 or since < stale):
                return
            writes = self._save(key)
            del self._dirty[key]
            self._credit = max(self._credit - sum(len(value or b"") for _, value in writes), -MOST_DEBT)
            yield writes

    def _save(self, key: str | None) -> list[Write]:
        tracked = self.tracked[key]
        changes: dict[str, bytes | None] = dict.fromkeys(tracked.stored.names if tracked.dropped else ())
        if key in self._stage.names:
            changes |= self._stage.save_changes(key)
        else:
            self._gone.add(key)
        tracked.dropped = False
        return list(tracked.stored.write(changes, tracked.place, tracked.output_crc))

    def _bury(self) -> list[Write]:
        floor, writes = self.floor, []
        for key in list(self._gone):
            if key in self._stage.names or key in self._dirty:
                self._gone.remove(key)
            elif floor is None or self.tracked[key].place < floor:
                self._gone.remove(key)
                writes.append(self.tracked.pop(key).stored.erase_head())
        return writes
