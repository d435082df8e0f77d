"""When the promise was broken: a replay's pages, and how regions have fared since."""

from collections import deque
from datetime import datetime

from msgspec import Struct

from streamcp.conformal import score_row
from streamcp.engine.results import Results
from streamcp.monitors.alerts import Alert

MOST_KEPT = 1000  # pages that have ended
LATELY = 1000  # outcomes


class Lapse(Struct):
    page: Alert
    end: Alert | None = None

    def __str__(self) -> str:
        page, end = self.page, self.end
        whose = (
            "over all keys " if page.scope == "fleet" else "" if page.key is None else f"for {page.key:.60} "
        )
        whose += "" if page.subgroup is None else f"in the group {page.subgroup:.60} "
        unit = "label" if page.scope == "fleet" else "event"
        start = f"{whose}from about {unit} {page.since_seq:,}{_moment(' (paged at {})', page.time)}"
        return start + (f" to {unit} {end.seq:,}{_moment(' ({})', end.time)}" if end else "")


def _moment(form: str, time: datetime | None) -> str:
    return form.format(f"{time:%Y-%m-%d %H:%M} UTC") if time else ""


class Lapses:
    def __init__(self, epsilons: tuple[float, ...]) -> None:
        self.open: dict[str, Lapse] = {}
        self.ended: deque[Lapse] = deque(maxlen=MOST_KEPT)
        self.count = 0
        self.paged: set[str | None] = set()
        self.of_fleet = 0
        self._epsilons = epsilons
        self._latest: deque[float] = deque(maxlen=LATELY)  # each outcome's missed levels, as bits

    def add(self, results: Results) -> None:
        if results.outcomes:
            self._latest.extend(results.scores()[-LATELY:, score_row.MISSED].tolist())
        for alert in (alert for alert in results.alerts if alert.kind == "under_coverage"):
            if alert.is_opening or alert.incident not in self.open:  # it may have opened before --load-state
                self._begin(alert)
            if alert.status == "resolved":
                self.ended.append(Lapse(self.open.pop(alert.incident).page, alert))

    def take_stock(self, incidents: list[Alert]) -> None:
        for alert in incidents:
            if alert.kind == "under_coverage" and alert.incident not in self.open:
                self._begin(alert)

    def _begin(self, page: Alert) -> None:
        self.open[page.incident] = Lapse(page)
        self.count += 1
        self.of_fleet += page.scope == "fleet"
        self.paged.add(page.key)

    def lately(self) -> dict[str, list[dict[str, float]]]:
        """In the form of summary.json."""
        scored = len(self._latest)
        misses = [
            sum(int(mask) >> level & 1 for mask in self._latest) for level in range(len(self._epsilons))
        ]
        return {
            "levels": [
                {"epsilon": epsilon, "scored": scored, "error_rate": count / max(1, scored)}
                for epsilon, count in zip(self._epsilons, misses, strict=True)
            ]
        }
