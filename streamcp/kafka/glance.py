"""What a shard says of itself in its cursor, so that `streamcp status` need read nothing else."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, structs

from streamcp.engine.results import Results
from streamcp.monitors.alerts import SEVERITIES, Alert
from streamcp.summary.lately import Lately, RecentKey, RecentLevel

MOST_INCIDENTS, LONGEST_MESSAGE = 10, 400  # the cursor is written with every commit
LOOK_EVERY = 1.0


class Glance(Struct, omit_defaults=True):
    keys: int = 0
    pending: int = 0
    early: int = 0
    levels: list[RecentLevel] = []
    worst: list[RecentKey] = []
    open: dict[str, int] = {}
    """How many incidents, by severity."""
    has_gap: bool = False
    incidents: list[Alert] = []
    """The gravest."""
    last_label: float | None = None
    """When one was last scored, in epoch seconds."""


def gravest(incidents: Iterable[Alert]) -> list[Alert]:
    return sorted(incidents, key=lambda alert: (-SEVERITIES.index(alert.severity), alert.scope != "fleet"))


class Glancing:
    """The recent rates go on from the last owner's. They are no part of any key's state."""

    def __init__(self, earlier: Glance | None) -> None:
        self.glance = earlier or Glance()
        self._lately = Lately(self.glance.levels, self.glance.worst)
        self._last_label, self._due, self._is_behind = self.glance.last_label, 0.0, True

    def add(self, results: Results) -> None:
        self._lately.add(results)
        self._is_behind |= bool(results.order)
        self._last_label = time.time() if results.outcomes else self._last_label

    def look(self, stages: list[Any], at_once: bool) -> None:
        """The last stage is that of the keys."""
        if not self._is_behind or ((started := time.monotonic()) < self._due and not at_once):
            return
        counts = [stage.census() for stage in stages]
        incidents = gravest(alert for own in counts for alert in own.incidents)
        self.glance = Glance(
            keys=sum(own.keys for own in counts),
            pending=sum(own.pending for own in counts),
            early=sum(own.early for own in counts),
            levels=self._lately.levels(),
            worst=self._lately.worst(stages[-1].names.__contains__),
            open=dict(Counter(alert.severity for alert in incidents)),
            has_gap=any(
                alert.kind == "monitoring_gap"
                and alert.lost is None
                and (alert.scope == "fleet" or alert.key is None)
                for alert in incidents
            ),
            incidents=[
                structs.replace(alert, explanation=None, keys=(), message=alert.message[:LONGEST_MESSAGE])
                for alert in incidents[:MOST_INCIDENTS]
            ],
            last_label=self._last_label,
        )
        self._is_behind = False
        self._due = started + max(
            LOOK_EVERY, 50 * (time.monotonic() - started)
        )  # many keys take a while to count
