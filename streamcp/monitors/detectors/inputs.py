"""The watch on inputs, which needs no labels."""

from array import array
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamcp.conformal.compiled import NO_ROOM, Block, grown, pack, unpack
from streamcp.conformal.window import capacity_for
from streamcp.features import Shape
from streamcp.monitors import alerts
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import input_bets
from streamcp.monitors.detectors.bag import ANCHOR, GAPS, NO_COUNTS, with_room
from streamcp.monitors.detectors.incidents import DETECTOR, FIRED, set_open
from streamcp.monitors.detectors.input_bets import COLUMNS, DETECTORS, OFFERED, STATES, WATCHED
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample, is_within, prefixes, text_code

KIND = "input_drift"
MOST_NAMES_SEEN, MOST_LISTED = 10_000, 30


def unwatched_message(names: Sequence[Any]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" * (len(names) > MOST_LISTED)
    listed = ", ".join(f"{name!s:.60}" for name in names[:MOST_LISTED])
    return f"There are too many inputs for input_drift to watch {listed}{more}. Choose them in monitor.inputs"


class InputDetector:
    """Samples the first `most` inputs and any that are chosen, and watches the chosen, or else all of those."""

    __slots__ = (
        *("_block", "_budget", "_chosen", "_most", "_seen", "_stride"),
        *("_codes", "open", "sample", "shape", "wiring"),
    )

    def __init__(self, seed: int, most: int) -> None:
        states = np.zeros(1, input_bets.STATE)
        states["seed"] = seed
        self.sample = Sample()
        self.open: Alert | None = None
        columns, anchors = np.zeros(0, input_bets.COLUMN), np.zeros((0, 0), ANCHOR)
        self._block = Block(
            states,
            np.zeros(1, DETECTOR),
            columns,
            anchors,
            NO_COUNTS,
            np.zeros(0, np.int64),
            np.zeros(1, np.int64),
        )
        self._most = most
        self.shape: Shape | None = None
        self.wiring, self._codes = b"", tuple[dict[str, float] | None, ...]()

    def tune(self, budget: float, stride: int, chosen: Sequence[str] | None, named: Sequence[str]) -> None:
        """Alerts may quote the values of the `chosen` inputs, and of those `named` for other purposes."""
        self._budget, self._stride = budget, stride
        self._chosen = None if chosen is None else prefixes(chosen)
        self.sample.quotable = prefixes([*(chosen or ()), *named])
        self._seen: set[Any] = set()
        self._choose()

    def record(self, x: dict[Any, Any], seq: int) -> None:
        self.shape = None
        if not self._seen.issuperset(x):
            self._admit(x)
        self.sample.add(seq, x)
        for column in self.sample.retyped() if self.sample.strays else ():
            self._block[COLUMNS][column - 1] = 0  # its ranks so far were among values of the other type

    @property
    def unwatched(self) -> list[Any]:
        left_out = self._seen.difference(self.sample.names)
        return sorted((name for name in left_out if self._chosen is None or self._is_chosen(name)), key=str)

    @property
    def offered(self) -> int:
        """How many examples it has taken, with those that a stride skips."""
        return int(self._block[OFFERED][0])

    def update(self, x: dict[Any, Any], seq: int) -> list[Alert]:
        self.record(x, seq)
        while (
            news := input_bets.update.call(self._block.handle, self.sample.block.handle, self._stride)
        ) == NO_ROOM:
            self.make_room()
        return self.news(seq) if news else []

    def fits(self, shape: Shape) -> bool:
        """Whether inputs of this shape add no column, and suit the types of those there are.

        If so it becomes `shape`, and such inputs can go on a tape. `wiring` then has the two handles and each
        value's column.
        """
        sample = self.sample
        if sample.strays or not self._seen.issuperset(shape.names):
            return False
        columns = {name: column for column, name in enumerate(sample.names, 1)}
        own = [
            (columns.get(name, 0), is_text) for name, is_text in zip(shape.names, shape.is_text, strict=True)
        ]
        if any(column and is_text != (column in sample.texts) for column, is_text in own):
            return False
        # The codes of the texts come after the numbers, and so overwrite the NaN that stands for each.
        text_places = [column for column, is_text in own if is_text]
        places = [column for column, _ in own] + text_places
        self.wiring = array("q", [self._block.handle, sample.block.handle, len(places), *places]).tobytes()
        self.shape, self._codes = shape, tuple(map(sample.texts.get, text_places))
        return True

    def coded(self, texts: tuple[str, ...]) -> bytes:
        return array("d", map(text_code, texts, self._codes)).tobytes()

    def reopen(self, incident: Alert | None) -> None:
        self.open = incident
        set_open(self._block[DETECTORS][0], incident is not None, int(self._block[STATES]["count"][0]))

    def news(self, seq: int) -> list[Alert]:
        if self._block[DETECTORS]["news"][0] == FIRED or not self.open:
            self.open = self._firing(seq)
            return [self.open]
        closed, self.open = alerts.resolved(self.open, seq, "new_level"), None
        return [closed]

    @property
    def evidence(self) -> float:
        states, _, columns, _, _, watched, _ = self._block.arrays()
        return float(columns["capital"][watched].sum() / states["threshold"][0]) if len(watched) else 0.0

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
        states, detectors, columns, anchors, counts, _, offered = self._block.arrays()
        names, self.shape = self.sample.names, None
        watched = [at for at, name in enumerate(names) if self._chosen is None or self._is_chosen(name)]
        states["threshold"] = input_bets.BETS * len(watched) * self._budget
        bags = with_room(anchors, counts, len(names), anchors.shape[1])
        self._block.fill(
            states, detectors, grown(columns, len(names)), *bags, np.array(watched, np.int64), offered
        )

    def make_room(self) -> None:
        states, detectors, columns, anchors, counts, *others = self._block.arrays()
        bags = with_room(anchors, counts, len(columns), capacity_for(int(states["count"][0]) + 1, GAPS))
        self._block.fill(states, detectors, columns, *bags, *others)

    def _firing(self, seq: int) -> Alert:
        _, seed, _, column, since = self._block[STATES][0].tolist()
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
        return explained(alert, why, preferred=[self.sample.names[at] for at in self._block[WATCHED]])

    def state(self) -> Any:
        arrays = self._block.arrays()[:WATCHED]
        return [self.offered, msgspec.to_builtins(self.open), self.sample.state(), *map(pack, arrays)]

    def restore(self, state: Any) -> None:
        offered, opened, sample, *arrays = state
        self.open = opened and msgspec.convert(opened, Alert)
        self.sample.restore(sample)
        self._block[OFFERED][0] = offered
        stored = zip(range(WATCHED), arrays, strict=True)
        self._block.replace({at: unpack(packed, self._block[at].dtype) for at, packed in stored})
        self._choose()
