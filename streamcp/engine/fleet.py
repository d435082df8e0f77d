"""The pipeline's fleet monitor, which is part of the null key's state.

It works downstream of the keys, on their outcomes, and so changes none of their events. In one process it takes each
batch's outcomes as the batch ends. On Kafka they travel to the null key as control records, so they are in the ordered
log: a restore, a rebalance and a replay of the log all come to the same page.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from streamcp.conformal import score_row
from streamcp.engine.controls import Outcomes
from streamcp.engine.results import Results
from streamcp.monitors import Alert, FleetMonitor
from streamcp.monitors.alerts import resolved
from streamcp.monitors.fleet import COLD, KIND
from streamcp.settings import Settings

MOST_IN_RECORD = 500  # outcomes, so that a control record fits in a message whatever the keys' names


def outcomes_in(results: Results, most: int = MOST_IN_RECORD) -> list[Outcomes]:
    """At the largest ε."""
    scores, level = results.scores(), int(np.argmax(results.epsilons))
    missed = scores[:, score_row.MISSED].astype(np.int64) >> level & 1
    is_cold = np.isnan(scores[:, score_row.HEAD + score_row.PER_LEVEL * level + score_row.SIZE])
    codes = np.where(is_cold, COLD, missed).astype(np.uint8).tobytes()
    parts = (slice(start, start + most) for start in range(0, len(codes), most))
    return [
        Outcomes(list(results.outcome_keys[part]), codes[part], results.outcome_times[part][-1])
        for part in parts
    ]


class Fleet(FleetMonitor):
    def take(self, outcomes: Outcomes, settings: Settings) -> list[tuple[int, Alert]]:
        monitor = settings.monitor
        tolerance = 0.0 if monitor.tolerance == "auto" else monitor.tolerance
        if (settings.conformal.levels, monitor) != getattr(self, "_tuned_for", None):
            self._tuned_for = settings.conformal.levels, monitor
            loosest = max((*settings.conformal.levels, *settings.conformal.class_epsilon.values()))
            self._tune(loosest, monitor.events_between_false_alarms, tolerance)
        return self._take(outcomes.keys, outcomes.codes)

    def closed(self) -> list[Alert]:
        """The end of its incident, for a monitor that is about to go."""
        return [resolved(alert, self._own.count, "restarted") for alert in self.open_incidents]

    def reopen(self, incidents: Sequence[Alert]) -> None:
        """Its own count may differ from that of the monitor that raised the page."""
        pages = [alert for alert in incidents if is_page(alert)]
        self._own.open = (
            structs.replace(pages[-1], seq=min(pages[-1].seq, self._own.count)) if pages else None
        )


def is_page(alert: Alert) -> bool:
    return alert.scope == "fleet" and alert.kind == KIND
