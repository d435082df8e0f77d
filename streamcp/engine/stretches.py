"""Binding many rows at once, where there is nothing to decide about any of them.

A row is plain if it holds its label, its id is new, and its numbers have the shape that its key has settled on.
`Scorer.issue` would write the same two steps for each such row, so a stretch of them is written by column. The
steps, the loop and the results are those of any other row. Whatever must look at each record, such as lags, goes
in `Context.allows_stretches`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamcp.conformal.compiled import Array
from streamcp.engine import step
from streamcp.engine.events import OUTCOMES, PREDICTIONS
from streamcp.engine.key_state import KeyState
from streamcp.engine.models.rows import predict_and_learn
from streamcp.engine.tape import NOTES, Tape
from streamcp.records.feature_columns import FeatureColumns
from streamcp.records.reading import WHOLE, ReadBatch, Readings

SHORTEST = 16  # rows: fewer are bound sooner one by one


class Stretches:
    """The rows of a batch that is one table. `length` finds a stretch, and `write` binds it."""

    def __init__(
        self, batch: ReadBatch, features: FeatureColumns, members: Mapping[str | None, KeyState]
    ) -> None:
        self._rows: Readings = batch.parts[0]
        self._features, self._members, rows = features, members, self._rows
        self._odd = np.zeros(len(rows.ids) + 1, bool)
        self._odd[[*batch.faults, *features.irregular, len(rows.ids)]] = True
        self._labels = np.array(rows.labels, float)
        self._odd[:-1] |= np.isnan(self._labels)
        self._values = np.array(list(features.columns.values())).reshape(-1, len(rows.ids)).T
        if rows.marks:
            self._odd[list(self._with_doubtful_ids())] = True

    @classmethod
    def of(cls, batch: ReadBatch, members: Mapping[str | None, KeyState]) -> "Stretches | None":
        rows = batch.parts[0] if len(batch.parts) == 1 else None
        if not (
            rows and len(rows.ids) == len(batch.records) >= SHORTEST and rows.role == WHOLE and rows.features
        ):
            return None
        return (
            None
            if rows.features.shape.text_names or rows.table.layout.answered
            else cls(batch, rows.features, members)
        )

    def _with_doubtful_ids(self) -> Iterator[int]:
        rows, times = self._rows, Counter(self._rows.ids)
        for row, (id, named, state) in enumerate(
            zip(rows.ids, rows.named, map(self._members.get, rows.keys), strict=True)
        ):
            if not named or times[id] > 1 or (state and id in state.recent):
                yield row

    def length(self, start: int) -> int:
        """How many rows from here on are plain."""
        keys, seen, end = self._rows.keys, set[str | None](), start + int(self._odd[start:].argmax())
        at = start
        while at < end:  # in growing pieces, since the first row is often the last
            piece = keys[at : min(end, start + 4 * max(at - start, SHORTEST))]
            for key in dict.fromkeys(piece):
                if key not in seen and not (
                    (state := self._members.get(key)) and state.is_settled_on(self._features.shape)
                ):
                    return at - start + piece.index(key)
                seen.add(key)
            at += len(piece)
        return end - start

    def write(self, tape: Tape, start: int, length: int) -> int:
        """Return how many it took. It stops before a row that its model must take by itself."""
        rows, span = self._rows, slice(start, start + length)
        numbers = {key: number for number, key in enumerate(dict.fromkeys(rows.keys[span]))}
        states = [self._members[key] for key in numbers]
        of_rows = np.fromiter(map(numbers.__getitem__, rows.keys[span]), np.int64, length)
        if rows.supplied:
            points = self._values[span, 0]
        else:
            models = [state.predictor.model for state in states]  # type: ignore[attr-defined]
            renewals: list[Any] = [state.renewal for state in states]
            watches = np.frombuffer(bytearray().join([own.watch for own in renewals])).reshape(
                len(states), -1
            )
            points = predict_and_learn(
                models, watches, self._features.shape, of_rows, self._values[span], self._labels[span]
            )
            for renewal, watch in zip(renewals, watches, strict=True):
                renewal.watch[:] = watch.data.cast("B")
            of_rows, span = of_rows[: len(points)], slice(start, start + len(points))
        counts = np.bincount(of_rows, minlength=len(states))
        seqs = np.empty(len(points), np.int64)
        firsts = np.array([state.seq for state in states]) - (np.cumsum(counts) - counts)
        seqs[np.argsort(of_rows, kind="stable")] = np.arange(len(points)) + np.repeat(firsts, counts)
        self._write_steps(tape, states, of_rows, seqs, points, span)
        self._write_notes(
            tape, [states[number] for number in of_rows.tolist()], seqs.tolist(), points.tolist(), span
        )
        for state, taken in zip(states, counts.tolist(), strict=True):
            state.count_plain(taken)
        return len(points)

    def _write_steps(
        self, tape: Tape, states: list[KeyState], of_rows: Array, seqs: Array, points: Array, span: slice
    ) -> None:
        blanks = b"".join([state.blank_steps() for state in states])
        words = np.frombuffer(blanks, np.int64).reshape(len(states), -1)[of_rows]
        floats, settle = words.view(np.float64), words.shape[1] - step.WORDS
        words[:, step.SEQ] = words[:, settle + step.SEQ] = seqs
        floats[:, step.POINT] = floats[:, settle + step.POINT] = points
        floats[:, settle - self._values.shape[1] : settle] = self._values[span]
        if times := self._rows.times[span]:
            floats[:, step.Y] = [time.timestamp() if time else 0.0 for time in times]
        floats[:, settle + step.Y] = self._labels[span]
        words[:, settle + step.FLAGS] |= len(tape.issues) // NOTES + np.arange(len(seqs)) << step.FLAG_BITS
        tape.steps += words.tobytes()
        tape.results.order += bytes([PREDICTIONS, OUTCOMES]) * len(seqs)

    def _write_notes(
        self, tape: Tape, owners: list[KeyState], seqs: list[int], points: list[float], span: slice
    ) -> None:
        rows, notes = self._rows, list[Any]([None] * (NOTES * len(owners)))
        columns: list[Any] = [
            owners,
            [owner.monitor for owner in owners],
            rows.keys[span],
            rows.ids[span],
            rows.times[span],
            seqs,
        ]
        for at, column in enumerate(columns):
            if column:
                notes[at::NOTES] = column
        notes[NOTES - 1 :: NOTES] = points
        tape.issues += notes
        notes[NOTES - 1 :: NOTES] = rows.labels[span]
        tape.settles += notes
        for owner, id, mark in (
            zip(owners, rows.ids[span], rows.marks[span], strict=True) if rows.marks else ()
        ):
            owner.remember(id, None, mark)
