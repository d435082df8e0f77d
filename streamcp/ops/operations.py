"""All that watches a running worker."""

import contextlib
import logging
from collections.abc import Iterator

from streamcp.kafka.client.plaintext import refuse_exposed_authorization
from streamcp.kafka.status import Commit, Status
from streamcp.monitors.detectors.inputs import unwatched_message
from streamcp.ops.health import Health
from streamcp.ops.metrics import Metrics
from streamcp.ops.receivers import RECEIVERS
from streamcp.ops.sender import Sender
from streamcp.ops.server import serving
from streamcp.settings import Settings
from streamcp.settings.sections import seconds

log = logging.getLogger("streamcp")


class Operations:
    def __init__(self, settings: Settings) -> None:
        self.health = Health(seconds(settings.ops.stalled_after))
        self.metrics = Metrics(settings, self.health)
        self._named_unwatched = self._named_wrong_clocks = False
        refuse_exposed_authorization(settings.alerts)
        kinds = [kind for kind in RECEIVERS if getattr(settings.alerts, kind)]
        self.senders = [Sender(settings, kind, self.metrics.count_delivery) for kind in kinds]

    def committed(self, commit: Commit) -> None:
        self.health.note_turn()
        self.metrics.add(commit)
        if commit.counters["times_distrusted"] and not self._named_wrong_clocks:
            log.warning(
                "some records have times far from all before them, which move no clock; check what produces them"
            )
            self._named_wrong_clocks = True
        for alert in [alert for results in commit.results for alert in results.alerts]:
            level = logging.WARNING if alert.status == "firing" and alert.severity != "info" else logging.INFO
            fields = {
                name: getattr(alert, name) for name in ("incident", "key", "kind", "status", "severity")
            }
            whose = "" if alert.key is None else f" for {alert.key}"
            log.log(
                level, "%s %s%s: %s", alert.kind, alert.status, whose, alert.message, extra={"fields": fields}
            )

    def surveyed(self, status: Status) -> None:
        for sender in self.senders if self.health.status is None else ():
            sender.start()  # not before the worker has made the topics
        if status.unwatched and not self._named_unwatched:
            log.warning("%s", unwatched_message(status.unwatched))
            self._named_unwatched = True
        self.health.status = status


@contextlib.contextmanager
def operating(settings: Settings) -> Iterator[Operations]:
    operations = Operations(settings)
    with serving(settings.ops.listen, operations.metrics, operations.health):
        try:
            yield operations
        finally:
            for sender in filter(Sender.is_alive, operations.senders):
                sender.close()
