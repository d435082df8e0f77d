"""The monitor of outcomes and inputs."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from msgspec import structs

from streamcp.conformal import Batch, Outcome, checks
from streamcp.conformal.compiled import NO_ROOM
from streamcp.conformal.score_row import head_of
from streamcp.monitors.alerts import Alert
from streamcp.monitors.detectors import outcome_bets
from streamcp.monitors.detectors.batches import heads_of, rows_by_category
from streamcp.monitors.detectors.bets import BET_COUNTS, KINDS, UNDER
from streamcp.monitors.detectors.inputs import InputDetector
from streamcp.monitors.detectors.outcomes import GroupDetectors, OutcomeDetectors

INPUT_SHARE = 0.15  # of the false-alarm budget
GROUP_SHARE = 0.1  # on top of it
MOST_INPUTS = 32
SAME_CHANGE = 25  # events: change points are only so exact


class ValidityMonitor:
    """Alert when the error rate leaves ε, or when a model's errors stop being exchangeable.

    In the first t outcomes the expected number of false alarms, all detectors together, is at most
    t / `events_between_false_alarms`. That holds if errors are independent and identically distributed
    and each region misses with probability ε given the past. It is a rate, not a promise of silence.
    Where errors come in runs, or inputs wander, the monitor learns that and asks for more evidence.

    Parameters
    ----------
    epsilon
        The promised error rate, or several.
    events_between_false_alarms
        How many outcomes pass, on average and at least, between alarms when nothing is wrong.
    tolerance
        How far the error rate may sit from ε without counting as wrong. "auto" is 0 for prompt
        labels, and grows with the delay seen.
    stride
        Watch only every so many outcomes.
    learning_events
        For this many outcomes the model counts as still learning, and `bias` is only info.
    inputs
        The features that `update_inputs` watches. By default, the first 32. An alert quotes the text values
        of these alone, since others may be private.
    seed
        Fixes the random draws.

    Examples
    --------
    >>> monitor = ValidityMonitor(epsilon=0.1)
    >>> outcomes = [Outcome(seq, y=0.0, score=1.0, missed=(0.1,) * (seq >= 500)) for seq in range(600)]
    >>> [(alert.kind, alert.status) for outcome in outcomes for alert in monitor.update(outcome)]
    [('over_coverage', 'firing'), ('over_coverage', 'resolved'), ('under_coverage', 'firing')]
    """

    def __init__(
        self,
        epsilon: checks.Epsilon = 0.1,
        *,
        events_between_false_alarms: float = 1_000_000,
        tolerance: float | Literal["auto"] = "auto",
        stride: int = 1,
        learning_events: int = 1000,
        seed: int = 0,
        inputs: Sequence[str] | None = None,
    ) -> None:
        if not 1 <= events_between_false_alarms < checks.LARGEST:
            raise ValueError(
                f"events_between_false_alarms must be at least 1; got {events_between_false_alarms}"
            )
        if tolerance != "auto" and (isinstance(tolerance, str) or not 0 <= tolerance < 1):
            raise ValueError(f'tolerance must be "auto" or a rate from 0 to 1; got {tolerance!r}')
        stride = checks.count("stride", stride)
        self.epsilons = checks.levels(epsilon)
        self._learning_events = learning_events
        self._seed = checks.seed(seed)
        self._watches: dict[Any, OutcomeDetectors] = {}
        self._of_groups: dict[str, OutcomeDetectors] = {}
        self._inputs: InputDetector | None = None
        self._most_inputs = MOST_INPUTS
        self._samples_outcomes = True
        self._named: Sequence[str] = ()
        self._tune(
            events_between_false_alarms, tolerance, stride, [inputs] if isinstance(inputs, str) else inputs
        )

    @property
    def open_incidents(self) -> list[Alert]:
        """The firing alert of each incident that has not resolved."""
        return [alert for incidents in self._open() for alert in incidents.values()]

    def _open(self) -> list[dict[int, Alert]]:
        return [each.open for each in (*self._all_watches(), self._inputs) if each]

    def _all_watches(self) -> list[OutcomeDetectors]:
        return [*self._watches.values(), *self._of_groups.values()]

    @property
    def clock_inputs(self) -> list[Any]:
        """The features that have been set aside as clocks, such as an hour or a date."""
        return self._inputs.clocks(thorough=True) if self._inputs else []

    @property
    def unwatched_inputs(self) -> list[Any]:
        """The features that are left out only because there are too many. Name them in `inputs` to watch them."""
        return self._inputs.unwatched if self._inputs else []

    def evidence(self) -> dict[str, float]:
        """Each kind's capital as a share of the threshold at which it alarms."""
        shares = {"input_drift": self._inputs.evidence} if self._inputs and self._inputs.offered else {}
        for watch in self._watches.values():
            capitals = watch.detectors["capital"].sum(axis=1) / watch.states["threshold"][0]
            for kind, share in zip(watch.detectors["kind"].tolist(), capitals.tolist(), strict=True):
                shares[KINDS[kind]] = max(shares.get(KINDS[kind], 0.0), share)
        return shares

    def update_inputs(self, x: Mapping[Any, Any], seq: int | None = None) -> list[Alert]:
        """Take one example's features as it is predicted, to find drift without labels.

        `seq` must be the prediction's, if outcomes are fed too. It defaults to a count of these calls.
        """
        inputs, self._samples_outcomes = self._inputs or self._new_inputs(), False
        return self._grouped(inputs.update(checks.features(x), inputs.offered if seq is None else seq))

    def update(self, outcome: Outcome) -> list[Alert]:
        """Take one outcome, once, in the order in which labels come. Returns a list, usually empty."""
        try:
            error = outcome.score if outcome.error is None else outcome.error
        except AttributeError:
            raise checks.wrong_type("the outcome that `observe` returns", outcome) from None
        residual = outcome.residual
        if error != error or residual != residual:
            raise ValueError("an outcome's score and residual cannot be NaN")
        watch = self._watches.get(outcome.category) or self._first_watch(outcome)
        if self._samples_outcomes and outcome.prediction and outcome.prediction.x:
            (self._inputs or self._new_inputs()).record(outcome.prediction.x, outcome.seq)
        news = self._take(watch, head := head_of(outcome, self.epsilons))
        if outcome.prediction and (extras := outcome.prediction.extras) and extras.groups:
            news += self._take_groups(extras.groups, head)
        return news

    def _take_groups(
        self, groups: tuple[str, ...], head: bytes, catch_up: Callable[[], None] | None = None
    ) -> list[Alert]:
        """A group pages only while no other page is open: the same misses would else page in every field."""
        news = []
        for watch in map(self._watch_of_group, groups):
            while (
                found := outcome_bets.update.call(watch.block.handle, self._tuning, head, 0)[0]
            ) == NO_ROOM:
                watch.make_room(1)
            if found:
                if catch_up:
                    catch_up()
                others = (each for each in self._all_watches() if each is not watch)
                watch.is_muted = any(
                    alert.kind == KINDS[UNDER] for each in others for alert in each.open.values()
                )
                news += self._news(watch)
        return news

    def _watch_of_group(self, group: str) -> OutcomeDetectors:
        if group not in self._of_groups:
            seed = (self._seed + zlib.crc32(group.encode(errors="replace"))) % 2**63
            self._of_groups[group] = GroupDetectors(group, len(self.epsilons), False, seed)
            self._set_thresholds()
        return self._of_groups[group]

    def _take(self, watch: OutcomeDetectors, heads: bytes) -> list[Alert]:
        news, taken = list[Alert](), 0
        while True:
            found, taken = outcome_bets.update.call(watch.block.handle, self._tuning, heads, taken)
            if found == NO_ROOM:
                watch.make_room(1)
            elif found:
                news += self._news(watch)
            else:
                return news

    def run(self, batch: Batch) -> list[Alert]:
        """Take a calibrator's results over arrays, as if one outcome at a time."""
        self._require_levels(batch.epsilon)
        if batch.outcomes is not None:
            return [alert for outcome in batch.outcomes for alert in self.update(outcome)]
        if np.isnan(batch.errors).any() or (batch.residuals is not None and np.isnan(batch.residuals).any()):
            raise ValueError("an outcome's score and residual cannot be NaN")
        heads, news = heads_of(batch, self.epsilons), []
        for category, rows in rows_by_category(batch).items():
            watch = self._watches.get(category) or self._new_watch(category, batch.residuals is not None)
            news += self._take(watch, heads[rows].tobytes())
        return sorted(news, key=lambda alert: alert.seq)

    def _news(self, watch: OutcomeDetectors) -> list[Alert]:
        sample = self._inputs.sample if self._inputs and self._inputs.sample.names else None
        return self._grouped(watch.take_news(self.epsilons, self._learning_events, sample))

    def _grouped(self, news: list[Alert]) -> list[Alert]:
        """A new incident joins the group of an open one that had been found by the time its own change began."""
        for at, alert in enumerate(news):
            if alert.status == "firing" and alert.group is None:
                firsts = {
                    each.group: each.seq for each in sorted(self.open_incidents, key=lambda each: -each.seq)
                }
                fitting = [
                    (seq, group)
                    for group, seq in firsts.items()
                    if group and alert.since_seq <= seq + SAME_CHANGE
                ]
                news[at] = structs.replace(alert, group=max(fitting)[1] if fitting else alert.incident)
                for incidents in self._open():
                    incidents.update({index: news[at] for index, each in incidents.items() if each is alert})
        return news

    def _new_inputs(self) -> InputDetector:
        self._inputs = InputDetector((self._seed + 2**40) % 2**63, self._most_inputs)
        self._tune_inputs(self._inputs)
        return self._inputs

    def _tune_inputs(self, inputs: InputDetector) -> None:
        inputs.tune(self._budget / INPUT_SHARE, self._stride, self._chosen, self._named)

    def _tune(
        self,
        events_between_false_alarms: float,
        tolerance: float | str,
        stride: int,
        inputs: Sequence[str] | None,
    ) -> None:
        self._budget = events_between_false_alarms
        self._tuning = outcome_bets.tuning_for(self.epsilons, tolerance, stride)
        self._stride, self._chosen = stride, inputs

    def _set_threshold(self, watch: OutcomeDetectors) -> None:
        # Every bet gets an equal share of the budget. An outcome feeds one category, so each has it whole.
        kinds = watch.detectors["kind"][: None if watch.signed else -1]
        watch.states["threshold"] = BET_COUNTS[kinds].sum() * self._budget / (1 - INPUT_SHARE)

    def _set_thresholds(self) -> None:
        for watch in self._watches.values():
            self._set_threshold(watch)
        # An outcome feeds one group of each field.
        fields = len({group.partition("=")[0] for group in self._of_groups})
        for watch in self._of_groups.values():
            watch.states["threshold"] = (
                BET_COUNTS[UNDER] * len(self.epsilons) * fields * self._budget / GROUP_SHARE
            )

    def _first_watch(self, outcome: Outcome) -> OutcomeDetectors:
        if outcome.prediction is not None:
            self._require_levels(tuple(outcome.prediction.regions))
        return self._new_watch(outcome.category, outcome.residual is not None)

    def _new_watch(self, category: Any, signed: bool) -> OutcomeDetectors:
        seed = (self._seed + zlib.crc32(repr(category).encode())) % 2**63
        watch = self._watches[category] = OutcomeDetectors(category, len(self.epsilons), signed, seed)
        self._set_threshold(watch)
        return watch

    def _require_levels(self, issued: tuple[float, ...]) -> None:
        if not set(self.epsilons) <= set(issued):
            raise ValueError(f"the monitor watches epsilon {self.epsilons}, but regions came at {issued}")
