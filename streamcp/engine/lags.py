"""A key's earlier labels, as features. A lag is a count of labels, or a duration."""

import bisect
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from streamcp.features import NO_FEATURES, Features
from streamcp.settings.sections import seconds

MOST_KEPT = 10_000  # labels for each duration. A busier key keeps one in every 10,000th part of it
SPARE = 16  # labels. History is cut by the earliest of the last so many, so a few wrong clocks cut nothing


class LagNames:
    """What `fields.lags` asks for, under the features' names."""

    def __init__(self, lags: Sequence[int | str]) -> None:
        self.counts = {f"lag_{lag}": lag for lag in lags if isinstance(lag, int)}
        self.durations = {f"lag_{lag}": seconds(lag) for lag in lags if isinstance(lag, str)}
        self.most_counted = max(self.counts.values(), default=0)


class History(Struct, array_like=True):
    """Labels in the order of their examples' times."""

    times: list[float] = []
    labels: list[Any] = []
    latest: list[float] = []
    """The times of the last few that were added, as they came."""

    def add(self, time: float, y: Any, duration: float) -> None:
        times, at = self.times, bisect.bisect(self.times, time)
        if any(abs(time - near) < duration / MOST_KEPT for near in times[max(at - 1, 0) : at + 1]):
            return
        times.insert(at, time)
        self.labels.insert(at, y)
        self.latest = [*self.latest[1 - SPARE :], time]
        stale = max(bisect.bisect(times, min(self.latest) - duration) - 1, 0)
        for kept in (times, self.labels):
            del kept[:stale], kept[2 * MOST_KEPT :]  # only times from the future can fill it so far

    def nearest(self, time: float) -> Any:
        """None if it does not reach back that far. Of two as near, the earlier."""
        times, after = self.times, bisect.bisect(self.times, time)
        if after == 0:
            return None
        is_later = after < len(times) and times[after] - time < time - times[after - 1]
        return self.labels[after if is_later else after - 1]


class Lags:
    __slots__ = ("_counted", "_names", "histories", "latest")

    def __init__(self, names: LagNames) -> None:
        self._names, self._counted = names, NO_FEATURES
        self.latest: list[tuple[int, Any]] = []  # each after its example's seq
        self.histories: dict[str, History] = {}

    def features(self, time: float | None) -> Features:
        """For an example of this time. A lag that has no label yet is left out."""
        if time is None:
            return self._counted
        found = {
            name: y
            for name, duration in self._names.durations.items()
            if name in self.histories and (y := self.histories[name].nearest(time - duration)) is not None
        }
        return self._counted | Features.of(found)

    def add(self, seq: int, time: float | None, y: Any) -> None:
        """The label of the example with this seq and time."""
        if most := self._names.most_counted:
            bisect.insort(self.latest, (seq, y))
            del self.latest[:-most]
            self._count_back()
        if time is not None:
            for name, duration in self._names.durations.items():
                self.histories.setdefault(name, History()).add(time, y, duration)

    def restore(self, latest: list[Any], histories: dict[str, Any]) -> None:
        self.latest = [(seq, y) for seq, y in latest]
        self.histories = {
            name: History(*kept) for name, kept in histories.items() if name in self._names.durations
        }
        self._count_back()

    def _count_back(self) -> None:
        latest = self.latest
        self._counted = Features.of(
            {name: latest[-lag][1] for name, lag in self._names.counts.items() if lag <= len(latest)}
        )
