"""Which of a replay's predictions got labels, from a sample over all keys together."""

from collections import Counter
from itertools import compress, count, groupby
from operator import attrgetter
from random import Random
from typing import Any

import numpy as np
from msgspec import Struct

from streamcp.conformal import Prediction
from streamcp.conformal.compiled import Array
from streamcp.engine.events import OUTCOMES, PREDICTIONS, OutcomeEvent
from streamcp.engine.results import Results
from streamcp.monitors.unjudged import Traits, selection_effect, traits_of

MOST_SAMPLED = 8000
MOST_CLASSES = 1000
SIGNIFICANCE = 0.001
SHORTEST_RUN = 20  # of predictions without a label; in a small log, fewer are just its untidy end


class Pick(Struct, gc=False):
    number: int
    """Among all predictions."""
    group: tuple[str | None, Any]
    """Its key and Mondrian category, each of which is calibrated apart."""
    traits: Traits
    labelled: bool


class Unlabelled(Struct):
    """How the predictions without a label lie. Each is a share of those whose labels have had time to come."""

    share: float = 0.0
    longest_run: float = 0.0
    whole_groups: float = 0.0
    """In keys or categories that never got a label, beyond what chance would give."""
    selection: float = 0.0


class Labelling:
    def __init__(self) -> None:
        self.classes: Counter[str] = Counter()
        self.predictions = 0
        self.sample: dict[tuple[str | None, int], Pick] = {}
        self._seqs: set[int] = set()  # of the sample, as a quick first test
        self._next_pick = 0  # its number among all predictions
        self._longest_delay = 0
        self._stride = 1
        self._random = Random(0)

    def add(self, results: Results, classifies: bool) -> None:
        order, first, done = np.frombuffer(bytes(results.order), np.uint8), self.predictions, 0
        issued_before = first + np.cumsum(order == PREDICTIONS)[order == OUTCOMES]  # each outcome
        self.predictions += len(results.predictions)
        while self._next_pick < self.predictions:
            if len(self.sample) >= MOST_SAMPLED:  # it is about to be thinned
                earlier = int(np.searchsorted(issued_before, self._next_pick, side="right"))
                self._label(results.outcomes[done:earlier], issued_before[done:earlier])
                done = earlier
            self._pick(results.predictions[self._next_pick - first], results.issued[self._next_pick - first])
        self._label(results.outcomes[done:], issued_before[done:])
        for name, times in Counter([event.y for event in results.outcomes] if classifies else ()).items():
            if len(self.classes) < MOST_CLASSES or name in self.classes:
                self.classes[name] += times

    def _pick(self, event: Any, issued: Prediction[Any] | None) -> None:
        category, traits = (issued.category, traits_of(issued)) if issued else (None, (event.prediction, 0.0))
        self.sample[event.key, event.seq] = Pick(self._next_pick, (event.key, category), traits, False)
        self._seqs.add(event.seq)
        if len(self.sample) > MOST_SAMPLED:
            self.sample = {at: seen for at, seen in self.sample.items() if self._random.random() < 0.5}
            self._seqs = {seq for _, seq in self.sample}
            self._stride *= 2
        # Uneven steps, since a stream's own periods would line up with even ones.
        self._next_pick += self._random.randint(1, 2 * self._stride - 1)

    def _label(self, outcomes: list[OutcomeEvent], issued_before: Array) -> None:
        for at in compress(count(), map(self._seqs.__contains__, map(attrgetter("seq"), outcomes))):
            pick = self.sample.get((outcomes[at].key, outcomes[at].seq))
            if pick and pick.number < (
                issued := int(issued_before[at])
            ):  # or its key has since started afresh
                pick.labelled = True
                self._longest_delay = max(self._longest_delay, issued - 1 - pick.number)

    def unlabelled(self) -> Unlabelled:
        due = [pick for pick in self.sample.values() if pick.number < self.predictions - self._longest_delay]
        labelled = sum(pick.labelled for pick in due)
        if not 0 < labelled < len(due):
            return Unlabelled()
        share = 1 - labelled / len(due)
        run = max(len(list(picks)) for flag, picks in groupby(pick.labelled for pick in due) if not flag)
        elsewhere = 1 - labelled / (len(due) - run)
        is_stop = run >= SHORTEST_RUN and len(due) * elsewhere**run < SIGNIFICANCE
        sizes, heard = Counter(pick.group for pick in due), {pick.group for pick in due if pick.labelled}
        silent = sum(size * ((group not in heard) - share**size) for group, size in sizes.items())
        # Its standard deviation, were labels to come at random.
        noise = sum(size**2 * share**size * (1 - share**size) for size in sizes.values()) ** 0.5
        sides = (np.array([pick.traits for pick in due if pick.labelled is side]) for side in (True, False))
        return Unlabelled(
            share,
            is_stop * run / len(due),
            max(0.0, silent - 3 * noise) / len(due),
            selection_effect(next(sides), next(sides), share),
        )
