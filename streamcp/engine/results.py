"""What a batch of records came to, as columns."""

from collections.abc import Iterator, Sequence
from copy import copy
from datetime import datetime
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np

from streamcp.conformal import Prediction, score_row
from streamcp.conformal.compiled import Array
from streamcp.engine.events import (
    ALERTS,
    CHANNELS,
    OUTCOMES,
    PREDICTIONS,
    OutcomeEvent,
    Output,
    PredictionEvent,
    Rejection,
)
from streamcp.monitors import Alert

MARK = len(CHANNELS)  # in `order`: a place that the driver has marked


class Shadowed(NamedTuple):
    """How a challenger fared on one label."""

    name: str
    score_row: bytes
    champion_loss: float
    loss: float


class Results:
    """The events of each channel, in order. Files, totals and metrics each read a whole list at once."""

    __slots__ = (
        *("predictions", "outcomes", "alerts", "rejected", "order"),
        *(
            "prediction_keys",
            "prediction_seqs",
            "outcome_keys",
            "outcome_times",
            "issued",
            "settled",
            "categories",
            "score_rows",
            "epsilons",
            "losses",
            "versions",
            "shadowed",
        ),
    )

    def __init__(self, epsilons: tuple[float, ...]) -> None:
        self.epsilons = epsilons  # the levels of its score rows
        self.predictions: list[PredictionEvent] = []
        self.outcomes: list[OutcomeEvent] = []
        self.alerts: list[Alert] = []
        self.rejected: list[Rejection] = []
        self.order = bytearray()  # the channel of each event, in the order in which they came up
        self.prediction_keys: Sequence[str | None] = ()
        self.prediction_seqs: Sequence[int] = ()
        self.outcome_keys: Sequence[str | None] = ()
        self.outcome_times: Sequence[datetime | None] = ()  # of the records that settled them
        # For each of `predictions`: all that is known of it, or None if its event says it all.
        self.issued: Sequence[Prediction[Any] | None] = ()
        # For each of `outcomes`: the same, its monitor's Mondrian category, and its score row.
        self.settled: Sequence[Any] = ()
        self.categories: Sequence[Any] = ()
        self.score_rows = bytearray()
        self.versions: list[
            str | None
        ] = []  # of the model, for each of `outcomes`, if the settings name a field
        self.shadowed: list[Shadowed] = []
        self.losses: list[str] = []  # what went unjudged with a rejection: a "record" or a "label"

    @property
    def channels(self) -> tuple[list[Any], ...]:
        return self.predictions, self.outcomes, self.alerts, self.rejected

    def scores(self) -> Array:
        """The score rows, as a table. There must be one."""
        return np.frombuffer(self.score_rows).reshape(len(self.outcomes), -1)

    def sampled(self) -> "Results":
        """With only the outcomes that are a fair sample of all events: these, unless labels are picked by chance."""
        if not self.outcomes or not (skipped := self.scores()[:, score_row.SKIPPED]).any():
            return self
        fair, kept = copy(self), (skipped == 0).tolist()
        for name in ("outcomes", "outcome_keys", "outcome_times", "settled", "categories"):
            setattr(fair, name, list(compress(getattr(self, name), kept)))
        fair.score_rows = bytearray(self.scores()[skipped == 0].tobytes())
        return fair

    def in_order(self) -> Iterator[Any]:
        """The events of all channels, with None for each mark."""
        return map(next, map([*map(iter, self.channels), repeat(None)].__getitem__, self.order))

    def place(self, news: list[tuple[int, int, list[Alert]]]) -> None:
        """Put alerts straight after the events that brought them: each list after so many events of a channel."""
        order = np.frombuffer(bytes(self.order), np.uint8)
        places = {channel: np.flatnonzero(order == channel) for channel in (PREDICTIONS, OUTCOMES)}
        for channel, count, alerts in reversed(news):
            after = int(places[channel][count - 1]) + 1
            earlier = self.order.count(ALERTS, 0, after)
            self.alerts[earlier:earlier] = alerts
            self.order[after:after] = bytes([ALERTS] * len(alerts))

    def outputs(self) -> list[Output]:
        return [Output(*pair) for pair in zip(self.order, self.in_order(), strict=True) if pair[0] != MARK]

    def relevel(self, epsilons: tuple[float, ...]) -> None:
        """Give its score rows these levels. One that they lack counts as warming up."""
        if epsilons != self.epsilons and self.outcomes:
            self.score_rows = bytearray(score_row.releveled(self.scores(), self.epsilons, epsilons).tobytes())
        if epsilons != self.epsilons:
            self.shadowed = []
        self.epsilons = epsilons
