"""The tape: the one way from records to results, for a batch of any size.

The problem
-----------
Deciding what a record means takes dictionaries and rules: its key, its id, which prediction a label belongs to,
what to reject. That is Python's work. What follows is arithmetic on a key's arrays, and takes under a
microsecond once compiled. Python objects around each such sum would cost ten times as much as the sum.

So the two are kept apart:

    records --read--> readings --bind--> steps --run--> tickets, score rows --cut--> results
           by column         in Python,         one compiled                 by column
                             one at a time      loop for all keys

Bind
----
`Scorer` makes every decision, and writes it down as an ISSUE or a SETTLE step (step.py has their format). All that
can reject a record comes before its first step is written, so a step never fails. Models run here, since a user's
model may raise. So do predictors whose regions are not two numbers a level: sets, the exact ones, and those fitted
to a decision. They put their finished event and score row on the tape, and the loop does only the monitors' part.

Run
---
The loop takes the steps in order. It calibrates, feeds the monitors, and fills a ticket for each ISSUE and a score
row for each SETTLE. A label that comes in the same batch as its example names its ticket by number.

The loop stops for two things, and goes on where it left off. An array is full, and its owner makes room. Or a
detector has news, and Python words the alert. No later step has run then, so the alert explains the state as it
was at that event.

Until the tape has run, a key's calibrator and monitors are behind its records. Whoever reads or replaces them
during a batch must call `run` first. That is rare: a new input, a new model version, a key that ends.

Cut
---
`cut` runs what is left, turns the columns into events, and leaves the tape blank. Predictions that still wait for
a label get their tickets then, and go into storage. Between batches the tape holds nothing, so it is never saved.

A key's steps touch only that key's arrays, in the order of its records. So neither other keys nor the size of a
batch can change what comes out.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from itertools import repeat
from operator import eq
from typing import Any, Protocol

from msgspec import UNSET, structs

from streamcp.conformal import Intervals, score_row
from streamcp.conformal.intervals import ticket_size
from streamcp.conformal.prediction import levels_in
from streamcp.engine import step
from streamcp.engine.events import (
    ALERTS,
    OUTCOMES,
    PREDICTIONS,
    REJECTED,
    IntervalEvent,
    OutcomeEvent,
    Rejection,
)
from streamcp.engine.results import Results
from streamcp.errors import Unusable
from streamcp.monitors import Alert
from streamcp.monitors.detectors.outcome_bets import tuning_for
from streamcp.records.record import Record
from streamcp.settings import Settings

NOTES = 9  # items for each step


class Owner(Protocol):
    def attend(self, stop: int, monitor: Any, seq: int, category: Any) -> list[Alert]:
        """Do what the loop has stopped for."""


class Holder(Protocol):
    def seal(self) -> None:
        """Take the tickets of the predictions that still wait."""


class Tape:
    def __init__(self, settings: Settings) -> None:
        self.epsilons = settings.conformal.levels
        is_adaptive = settings.conformal.calibration == "adaptive"
        self.ticket_width = ticket_size(len(self.epsilons), is_adaptive, has_time=bool(settings.fields.time))
        self._row_width = score_row.row_width(len(self.epsilons))
        self.tune(settings)
        self._blank()

    def tune(self, settings: Settings) -> None:
        self._tuning = tuning_for(self.epsilons, settings.monitor.tolerance, settings.monitor.stride)
        self._most_kept, self._is_fitted = settings.conformal.window, bool(settings.fitting)

    def _blank(self) -> None:
        self.steps = bytearray()
        # What the loop does not need of each step, as so many items of a flat list. Slicing gives a column.
        self.issues: list[Any] = []  # owner, monitor, key, id, time, seq, category, prediction, point
        self.settles: list[
            Any
        ] = []  # owner, monitor, key, id, time, seq, monitor's category, prediction, label
        self.results = Results(self.epsilons)
        self.unsealed: dict[Holder, None] = {}
        self._tickets, self._position = bytearray(), bytearray(8 * 3)
        self._news: list[tuple[int, int, list[Alert]]] = []  # each after so many events of a channel

    def alert(self, alerts: Iterable[Alert], key: str | None, time: datetime | None) -> None:
        for alert in alerts:
            self.results.alerts.append(structs.replace(alert, key=key, time=time))
            self.results.order.append(ALERTS)

    def reject(self, record: Record, error: Unusable, is_label: bool) -> None:
        message = str(error).encode(errors="replace").decode()
        self.results.rejected.append(Rejection.of(record, error.reason, message))
        self.results.order.append(REJECTED)
        if not error.harmless:  # nothing is lost with a delete, or with an exact repeat
            self.results.losses.append("label" if is_label else "record")

    def ticket(self, number: int) -> bytes:
        """Once the tape has run."""
        size = 8 * self.ticket_width
        return bytes(self._tickets[size * number : size * (number + 1)])

    def run(self) -> None:
        if not self.steps:
            return
        tickets, rows, progress = self._tickets, self.results.score_rows, memoryview(self._position).cast("q")
        tickets += bytes(8 * self.ticket_width * (len(self.issues) // NOTES) - len(tickets))
        rows += bytes(8 * self._row_width * (len(self.settles) // NOTES) - len(rows))
        tables = (tickets, self.ticket_width, rows, self._row_width)
        while stop := step.run.call(self.steps, self._position, self._tuning, self._most_kept, *tables):
            is_issue = stop in (step.INPUT_NEWS, step.SAMPLE_FULL, step.INPUTS_FULL)
            done = progress[step.ISSUED if is_issue else step.SETTLED]
            at = NOTES * (done - (stop in (step.INPUT_NEWS, step.OUTCOME_NEWS)))
            owner: Owner
            owner, monitor, key, _, time, seq, category = (self.issues if is_issue else self.settles)[
                at : at + 7
            ]
            if alerts := owner.attend(stop, monitor, seq, category):
                own = [structs.replace(alert, key=key, time=time) for alert in alerts]
                self._news.append((PREDICTIONS if is_issue else OUTCOMES, done, own))
        self.steps, progress[step.WORD] = bytearray(), 0

    def cut(self) -> Results:
        self.run()
        for holder in self.unsealed:
            holder.seal()
        results = self.results
        if self.issues:
            keys, ids, times, seqs, _, issued, points = (self.issues[at::NOTES] for at in range(2, NOTES))
            results.prediction_keys, results.prediction_seqs, results.issued = keys, seqs, issued
            results.predictions = results.predictions or self._intervals(ids, keys, seqs, times, points)
        if self.settles:
            keys, ids, results.outcome_times, seqs, categories, settled, labels = (
                self.settles[at::NOTES] for at in range(2, NOTES)
            )
            results.outcome_keys, results.categories, results.settled = keys, categories, settled
            results.outcomes = self._outcomes(ids, keys, seqs, labels)
        if self._news:
            results.place(self._news)
        self._blank()
        return results

    def _intervals(self, *columns: list[Any]) -> list[Any]:
        values, levels, unbounded = memoryview(self._tickets).cast("d"), [], {}
        for at, epsilon in enumerate(self.epsilons):
            lower, upper = (values[end + 2 * at :: self.ticket_width].tolist() for end in (1, 2))
            unbounded[epsilon] = list(map(eq, upper, repeat(math.inf)))
            ends = zip(zip(lower, upper, strict=True), strict=True)
            levels.append(map(Intervals, repeat(epsilon), ends, unbounded[epsilon]))
        warming_up = (
            map(any, zip(*unbounded.values(), strict=True)) if len(levels) > 1 else unbounded[epsilon]
        )
        return list(map(IntervalEvent, *columns, warming_up, zip(*levels, strict=True)))

    def _outcomes(self, *columns: list[Any]) -> list[OutcomeEvent]:
        values = memoryview(self.results.score_rows).cast("d")
        scores, ranks, masks = (
            values[column :: self._row_width].tolist()
            for column in (score_row.SCORE, score_row.P_VALUE, score_row.MISSED)
        )
        missed = {mask: levels_in(int(mask), self.epsilons) for mask in set(masks)}
        p_values = [rank if rank == rank else None for rank in ranks]
        events = list(map(OutcomeEvent, *columns, scores, p_values, map(missed.__getitem__, masks)))
        chances, outside = (values[at :: self._row_width] for at in (score_row.CHANCE, score_row.OUTSIDE))
        for event, chance, is_outside in (
            zip(events, chances, outside, strict=True) if self._is_fitted else ()
        ):
            event.chance, event.out_of_bounds = chance or UNSET, bool(is_outside) or UNSET
        return events
