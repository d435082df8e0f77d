"""The versions of a served model that are live in one key. Each has its own monitor, which gets its own labels.

A version has gone once neither an example nor a label of it has come for a while, and labels have moved on to
later predictions. Only then do its incidents end. So a canary, or a release that is over before its labels
come, hides nothing.
"""

from typing import Any

from msgspec import Struct

from streamcp.engine.key_monitor import KeyMonitor
from streamcp.monitors import Alert
from streamcp.settings import Settings

GONE_AFTER = 1000  # of the key's predictions
# Further versions share the newest's monitor. If each had its own, none would see enough labels to tell anything.
MOST_LIVE = 8
MOST_NAMES = 1000


class Live(Struct):
    monitor: KeyMonitor
    last_example: int
    last_label: int = 0
    """Each as the key's seq at the time."""


class Versions:
    def __init__(self, first: KeyMonitor, seed: int) -> None:
        self._seed = seed
        self.live = {0: Live(first, 0)}  # by number, in the order in which they came
        self.current = 0
        self._numbers: dict[str, int] = {}
        self._next = 1
        self._latest_settled = -1

    def follow(self, name: str | None, seq: int, settings: Settings) -> KeyMonitor:
        """For an example. One that names no version counts as the latest's."""
        if name is not None and name not in self._numbers:
            if len(self._numbers) >= MOST_NAMES:
                del self._numbers[next(iter(self._numbers))]
            self._numbers[name] = self._number_for_new(name, seq, settings)
        self.current = self.current if name is None else self._numbers[name]
        self.live[self.current].last_example = seq
        return self.live[self.current].monitor

    def _number_for_new(self, name: str, seq: int, settings: Settings) -> int:
        number = max(self.live)
        if self._numbers and len(self.live) < MOST_LIVE:
            number, self._next = self._next, self._next + 1
            self.live[number] = Live(self._new_monitor(number, settings), seq)
        self.live[number].monitor.version = name
        return number

    def _new_monitor(self, number: int, settings: Settings) -> KeyMonitor:
        return KeyMonitor(settings, self.live[self.current].monitor.epsilons, self._seed + number * 2**41)

    def labelled(self, number: int, of_seq: int, seq: int) -> KeyMonitor | None:
        """The monitor for a prediction's label. None if its version has gone."""
        self._latest_settled = max(self._latest_settled, of_seq)
        if live := self.live.get(number):
            live.last_label = seq
        return live.monitor if live else None

    def name_of(self, number: int) -> str | None:
        return self.live[number].monitor.version if number in self.live else None

    def gone(self, seq: int, awaits_labels: bool) -> list[int]:
        return [
            number
            for number, live in self.live.items()
            if seq - max(live.last_example, live.last_label) >= GONE_AFTER
            and (self._latest_settled > live.last_example or not awaits_labels)
        ]

    def end(self, number: int, seq: int) -> list[Alert]:
        self._numbers = {name: own for name, own in self._numbers.items() if own != number}
        return self.live.pop(number).monitor.restart(seq)

    def state(self) -> Any:
        """Less the current one's monitor, which is the key's own part."""
        live: list[Any] = [
            [
                number,
                each.last_example,
                each.last_label,
                each.monitor.version,
                [] if number == self.current else each.monitor.state(),
            ]
            for number, each in self.live.items()
        ]
        return [self.current, self._numbers, self._next, self._latest_settled, live]

    def restore(self, state: Any, settings: Settings) -> KeyMonitor:
        """Return the current one's monitor, which has yet to be restored."""
        current, self._numbers, self._next, self._latest_settled, stored = state
        restored = {}
        for number, last_example, last_label, name, own in stored:
            restored[number] = Live(self._new_monitor(number, settings), last_example, last_label)
            restored[number].monitor.version = name
            restored[number].monitor.restore(own)
        self.live, self.current = restored, current
        return restored[current].monitor
