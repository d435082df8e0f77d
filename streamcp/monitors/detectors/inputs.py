"""The watch on inputs, which needs no labels."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import numpy as np

from streamcp.conformal.compiled import Array, OwnsArrays, grown, pack, shared_array, unpack
from streamcp.conformal.window import capacity_for
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import input_bets
from streamcp.monitors.detectors.bag import ANCHOR, GAPS, NO_COUNTS, with_room
from streamcp.monitors.detectors.incidents import DETECTOR, FIRED
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample, is_within, prefixes

KIND = "input_drift"
MOST_NAMES_SEEN, MOST_LISTED = 10_000, 30


def unwatched_message(names: Sequence[Any]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" * (len(names) > MOST_LISTED)
    listed = ", ".join(f"{name!s:.60}" for name in names[:MOST_LISTED])
    return f"There are too many inputs for input_drift to watch {listed}{more}. Choose them in monitor.inputs"


class InputDetector(OwnsArrays):
    """Samples the first `most` inputs and any that are chosen, and watches the chosen, or else all of those."""

    __slots__ = (
        "_arrays",
        "_budget",
        "_chosen",
        "_most",
        "_room",
        "_seen",
        "_stride",
        "_watched",
        "offered",
        "open",
        "sample",
    )

    def __init__(self, seed: int, most: int) -> None:
        states = np.zeros(1, input_bets.STATE)
        states["seed"] = seed
        self.sample = Sample()
        self.open: Alert | None = None
        self.offered = 0
        self._arrays: list[Array] = [
            states,
            np.zeros(1, DETECTOR),
            np.zeros(0, input_bets.COLUMN),
            np.zeros((0, 0), ANCHOR),
            NO_COUNTS,
        ]
        self._most = most
        self._room = 0

    def tune(self, budget: float, stride: int, chosen: Sequence[str] | None, named: Sequence[str]) -> None:
        """Alerts may quote the values of the `chosen` inputs, and of those `named` for other purposes."""
        self._budget, self._stride = budget, stride
        self._chosen = None if chosen is None else prefixes(chosen)
        self.sample.quotable = prefixes([*(chosen or ()), *named])
        self._seen: set[Any] = set()
        self._choose()

    def record(self, x: dict[Any, Any], seq: int) -> int:
        if not self._seen.issuperset(x):
            self._admit(x)
        row = self.sample.add(seq, x)
        for column in self.sample.retyped() if self.sample.strays else ():
            self._arrays[2][column - 1] = 0  # its ranks so far were among values of the other type
        return row

    @property
    def unwatched(self) -> list[Any]:
        left_out = self._seen.difference(self.sample.names)
        return sorted((name for name in left_out if self._chosen is None or self._is_chosen(name)), key=str)

    def update(self, x: dict[Any, Any], seq: int) -> list[Alert]:
        row = self.record(x, seq)
        self.offered += 1
        if not len(self._watched) or (self.offered - 1) % self._stride:
            return []
        if self._room < 1:
            self._make_room()
        self._room -= 1
        news = self._bet(row, 1)
        return self._news(seq) if news else []

    def knows(self, names: list[str]) -> bool:
        """Whether these add no column, and none of them is text."""
        texts = [self.sample.names[column - 1] for column in self.sample.texts]
        return self._seen.issuperset(names) and set(texts).isdisjoint(names) and not self.sample.strays

    def runner(self, names: list[str], values: Array, first_seq: int) -> Callable[[int], list[Alert]]:
        """A function that takes the rows of `values` as far as a given count, as `update` would at stride 1."""
        sample, done = self.sample, 0
        rows = np.full((len(values), 1 + len(sample.names)), np.nan)
        rows[:, 0] = first_seq + np.arange(len(values))
        for column, name in enumerate(sample.names, 1):
            if name in names:
                rows[:, column] = values[:, names.index(name)]

        def catch_up(end: int) -> list[Alert]:
            nonlocal done
            news = []
            while done < end:
                count, news_at = sample.stage(rows[done:end]), 0
                if len(self._watched):
                    if self._room < 1:
                        self._make_room()
                    count = min(count, self._room)
                    count = (news_at := self._bet(sample.size, count)) or count
                    self._room -= count
                sample.size, self.offered, done = sample.size + count, self.offered + count, done + count
                news += self._news(first_seq + done - 1) if news_at else []
            return news

        return catch_up

    def _bet(self, first_row: int, count: int) -> int:
        states, detectors, columns, anchors, counts = self._arrays
        return input_bets.update.call(
            states, detectors, columns, anchors, counts, self._watched, self.sample.rows, first_row, count
        )

    def _news(self, seq: int) -> list[Alert]:
        if self._arrays[1]["news"][0] == FIRED or not self.open:
            self.open = self._firing(seq)
            return [self.open]
        closed, self.open = alerts.resolved(self.open, seq, "new_level"), None
        return [closed]

    @property
    def evidence(self) -> float:
        states, _, columns, *_ = self._arrays
        return (
            float(columns["capital"][self._watched].sum() / states["threshold"][0])
            if len(self._watched)
            else 0.0
        )

    def _is_chosen(self, name: Any) -> bool:
        return self._chosen is not None and is_within(name, self._chosen)

    def _admit(self, x: dict[Any, Any]) -> None:
        for name, value in x.items():
            wanted = len(self.sample.names) < (10 * self._most if self._is_chosen(name) else self._most)
            if wanted and name not in self._seen and name not in self.sample.names:
                self.sample.add_column(name, isinstance(value, str))
        if len(self._seen) < MOST_NAMES_SEEN:
            self._seen.update(x)
        self._choose()

    def _choose(self) -> None:
        states, _, columns, anchors, counts = self._arrays
        names = self.sample.names
        self._arrays[2:] = (
            grown(columns, len(names)),
            *with_room(anchors, counts, len(names), anchors.shape[1]),
        )
        watched = [at for at, name in enumerate(names) if self._chosen is None or self._is_chosen(name)]
        self._watched = shared_array(tuple(watched), "i8")
        states["threshold"] = input_bets.BETS * len(watched) * self._budget

    def _make_room(self) -> None:
        states, _, columns, anchors, counts = self._arrays
        count = int(states["count"][0])
        capacity = capacity_for(count + 1, GAPS)
        self._arrays[3:] = with_room(anchors, counts, len(columns), capacity)
        self._room = 2**62 if capacity == GAPS else capacity - count

    def _firing(self, seq: int) -> Alert:
        _, seed, _, column, since = self._arrays[0][0].tolist()
        before, after = (rows[:, column + 1] for rows in self.sample.split(since))
        features = changed_features(self.sample, since, suspect=column + 1)
        is_text = column + 1 in self.sample.texts
        why = explanation(
            before[before == before], after[after == after], None, features, ordered=not is_text
        )
        message = (
            f"Since about event {since:,}, the inputs have differed from before. Regions may miss more before "
            "labels can show it, so check what produces them."
        )
        incident, severity = alerts.incident_id(seed, KIND, seq), alerts.SEVERITY_OF[KIND]
        alert = Alert(incident, None, KIND, "firing", severity, seq, since, None, None, None, message)
        return explained(alert, why, preferred=[self.sample.names[at] for at in self._watched])

    def state(self) -> Any:
        return [self.offered, msgspec.to_builtins(self.open), self.sample.state(), *map(pack, self._arrays)]

    def restore(self, state: Any) -> None:
        self.offered, opened, sample, *arrays = state
        self.open = opened and msgspec.convert(opened, Alert)
        self.sample.restore(sample)
        self._arrays = [
            unpack(packed, array.dtype) for packed, array in zip(arrays, self._arrays, strict=True)
        ]
        self._choose()
