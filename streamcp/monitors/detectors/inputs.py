"""The watch on inputs, which needs no labels."""

from array import array
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from streamcp.conformal.compiled import NO_ROOM, Array, Block, grown, pack, unpack
from streamcp.conformal.window import capacity_for
from streamcp.features import Shape
from streamcp.monitors import alerts, dependence
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import clocks, input_bets, wandering
from streamcp.monitors.detectors.bag import ANCHOR, GAPS, NO_COUNTS, with_room
from streamcp.monitors.detectors.input_bets import ALARMED, COLUMNS, JUMPED, OFFERED, STATES, WATCHED
from streamcp.monitors.explain.changed_features import changed_features
from streamcp.monitors.explain.explanations import explained, explanation
from streamcp.monitors.explain.sample import Sample, is_within, prefixes, text_code
from streamcp.monitors.explain.two_samples import normal_scores

KIND = "input_drift"
MOST_NAMES_SEEN, MOST_LISTED = 10_000, 30
FEWEST_BEFORE = 30  # examples: with fewer, neither a change nor the input's dependence can be told
HOLD = 500  # examples without a further change, after which an input is steady at its new level


def unwatched_message(names: Sequence[Any]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" * (len(names) > MOST_LISTED)
    listed = ", ".join(f"{name!s:.60}" for name in names[:MOST_LISTED])
    return f"There are too many inputs for input_drift to watch {listed}{more}. Choose them in monitor.inputs"


class InputDetector:
    """Samples the first `most` inputs and any that are chosen, and watches the chosen, or else all of those."""

    __slots__ = (
        *("_block", "_budget", "_chosen", "_most", "_seen", "_stride"),
        *("_codes", "_ticked", "open", "sample", "shape", "wiring"),
    )

    def __init__(self, seed: int, most: int) -> None:
        states = np.zeros(1, input_bets.STATE)
        states["seed"] = seed
        self.sample = Sample()
        self.open: dict[int, Alert] = {}  # by column
        self._ticked: set[int] = set()  # the columns that have been excused as slow clocks
        columns, anchors = np.zeros(0, input_bets.COLUMN), np.zeros((0, 0), ANCHOR)
        self._block = Block(
            states,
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
            self._start_afresh(column - 1, seq)  # its ranks so far were among values of the other type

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

    def reopen(self, incidents: list[Alert]) -> None:
        """One of format 1 names no input, and goes to the first."""
        names = list(map(str, self.sample.names))
        self.open = {
            names.index(each.input) if each.input in names else 0: each for each in incidents if names
        }
        ends, now = self._block[COLUMNS]["ends_at"], int(self._block[STATES]["count"][0])
        ends[:] = [(end or now + HOLD) * (at in self.open) for at, end in enumerate(ends.tolist())]

    def news(self, seq: int) -> list[Alert]:
        columns, found = self._block[COLUMNS], []
        for at in np.flatnonzero(columns["news"]).tolist():
            column = columns[at]
            what, column["news"] = column["news"], 0
            if what not in (ALARMED, JUMPED):
                column["ends_at"] = 0
                found.append(alerts.resolved(self.open.pop(at), seq, "new_level"))
            elif (since := self._change(at, column, what, seq)) is not None:
                self._start_afresh(at, seq)
                column["ends_at"] = self._block[STATES]["count"][0] + HOLD
                if at not in self.open:
                    alert = self._firing(at, seq, since)
                    self.open[at] = alerts.weighed(alert, self.offered - 1 - (seq - since))
                    found.append(self.open[at])
        return found

    def _change(self, at: int, column: Any, what: int, seq: int) -> int | None:
        """Where an input that has alarmed changed. None if it is a clock, or wanders as much all the time."""
        if what == JUMPED:
            return int(column["strange_since"][column["strangeness"].argmax()])
        since, is_text = int(column["run_start"][column["capital"].argmax()]), at + 1 in self.sample.texts
        rows = self.sample.rows
        if not self._is_chosen(self.sample.names[at]):
            column["is_clock"] = self._is_clock(at)
            if column["is_clock"] or (not is_text and clocks.has_ticked(rows[:, at + 1])):
                self._ticked.add(at)
                self._start_afresh(at, seq)
                return None
        before = rows[(column["steady_since"] <= rows[:, 0]) & (rows[:, 0] < since)]
        if len(before) < FEWEST_BEFORE:
            column["capital"] = column["best_run"] = 0.0
            return None
        sides = (np.nan_to_num(each[:, at + 1], nan=-np.inf) for each in (before, rows[rows[:, 0] >= since]))
        scores, later = map(normal_scores, sides)
        seqs, age = before[:, 0].astype(np.int64) // self._stride, (seq + 1 - since) // self._stride
        needed = max(
            dependence.inflation(seqs, scores, age, later), dependence.inflation(seqs, np.abs(scores), age)
        )
        if not dependence.allow_for(
            needed, column["capital"], self._block[COLUMNS]["dependence"][at : at + 1]
        ):
            return since
        if not (is_text or column["wanders"]):
            self._follow(column, rows[rows[:, 0] >= column["steady_since"], at + 1])
        return None

    @staticmethod
    def _follow(column: Any, values: Array) -> None:
        if len(present := values[~np.isnan(values)]):
            column["wanders"], column["last"] = True, present[-1]
            column["lowest"], column["highest"] = present.min(), present.max()

    def _start_afresh(self, at: int, seq: int) -> None:
        """What it does from here on is its reference. How it wanders is taken to be as before."""
        columns = self._block[COLUMNS]
        column, kept = columns[at], columns[at].copy()
        columns[at] = 0
        column["steady_since"] = seq
        for name in ("dependence", "ends_at", "is_clock"):
            column[name] = kept[name]
        if kept["wanders"] and at + 1 not in self.sample.texts:
            self._follow(column, self.sample.rows[-wandering.FEWEST_LATEST :, at + 1])

    def _is_clock(self, at: int) -> bool:
        texts = self.sample.texts.get(at + 1)
        return clocks.is_running(self.sample.rows[:, at + 1]) if texts is None else clocks.are_dates(texts)

    def clocks(self, thorough: bool = False) -> list[Any]:
        """The inputs that have been set aside. If `thorough`, also those that would be, were they to alarm."""
        watched = self._block[WATCHED].tolist() if thorough and self._chosen is None else ()
        return [self.sample.names[at] for at in sorted(self._ticked.union(filter(self._is_clock, watched)))]

    @property
    def evidence(self) -> float:
        states, columns, _, _, watched, _ = self._block.arrays()
        return (
            float(columns["capital"][watched].sum(axis=1).max() / states["threshold"][0])
            if len(watched)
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
        states, columns, anchors, counts, _, offered = self._block.arrays()
        names, self.shape = self.sample.names, None
        watched = [at for at, name in enumerate(names) if self._chosen is None or self._is_chosen(name)]
        states["threshold"] = input_bets.BETS * len(watched) * self._budget
        bags = with_room(anchors, counts, len(names), anchors.shape[1])
        self._block.fill(states, grown(columns, len(names)), *bags, np.array(watched, np.int64), offered)

    def make_room(self) -> None:
        states, columns, anchors, counts, *others = self._block.arrays()
        bags = with_room(anchors, counts, len(columns), capacity_for(int(states["count"][0]) + 1, GAPS))
        self._block.fill(states, columns, *bags, *others)

    def _firing(self, at: int, seq: int, since: int) -> Alert:
        name, column = self.sample.names[at], at + 1
        before, after = (rows[:, column] for rows in self.sample.split(since))
        features = changed_features(self.sample, since, suspect=column)
        is_text = column in self.sample.texts
        why = explanation(
            before[before == before], after[after == after], None, features, ordered=not is_text
        )
        message = (
            f"Since about event {since:,}, the input {name} has differed from before. Regions may miss more before "
            "labels can show it, so check what produces it."
        )
        identity = int(self._block[STATES]["seed"][0]), KIND, at, seq
        return explained(alerts.firing(KIND, identity, seq, since, message, input=str(name)), why)

    def state(self) -> Any:
        opened = msgspec.to_builtins(list(self.open.values()))
        return [
            self.offered,
            opened,
            sorted(self._ticked),
            self.sample.state(),
            *map(pack, self._block.arrays()[:WATCHED]),
        ]

    def restore(self, state: Any) -> None:
        offered, opened, ticked, sample, *arrays = state
        self._ticked = set(ticked)
        self.sample.restore(sample)
        self._block[OFFERED][0] = offered
        stored = zip(range(WATCHED), arrays, strict=True)
        self._block.replace({at: unpack(packed, self._block[at].dtype) for at, packed in stored})
        self._choose()
        self.reopen(msgspec.convert(opened, list[Alert]))
