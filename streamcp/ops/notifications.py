"""Which alerts reach a person. The alerts topic has them all, and one fault can put hundreds there.

- The incidents of a group are one story. A person hears of the gravest, and hears again only if a graver one opens or
  it gets much worse.
- A fleet's page stands in for the keys' own alerts while it is open. If some of their pages outlast it, one
  notification says so.
- Of warnings of one kind, a few keys' are told at a time. The cause that they share is then plain.
- An incident's end is told if its start was.

Nothing here does I/O, and a sender that starts again gets the same state by reading the topic again.
"""

from collections.abc import Iterable

from msgspec import structs

from streamcp.monitors.alerts import SEVERITIES, Alert

OUTLASTING = 900.0  # seconds for which keys' pages may trail the fleet's, as each needs its own labels to end
MOST_OF_A_KIND = 5  # stories below a page that are open, and have been told


def _rank(alert: Alert) -> int:
    return SEVERITIES.index(alert.severity) if alert.severity in SEVERITIES else 0


def _is_fleet_page(alert: Alert) -> bool:
    return alert.scope == "fleet" and alert.severity == "critical" and alert.status == "firing"


class Notifications:
    def __init__(self, min_severity: str = "warning") -> None:
        self._least = SEVERITIES.index(min_severity)
        self._told: dict[str, Alert] = {}  # open incidents, by id
        self._untold: dict[str, Alert] = {}
        self._held: dict[str, Alert] = {}  # the keys' pages that a fleet's has stood in for
        self._fleet_pages: set[str] = set()
        self._fleet_ended = 0.0

    def is_wanted(self, alert: Alert, upcoming: Iterable[Alert] = ()) -> bool:
        """Changes nothing. `upcoming` are the alerts that have come just after it."""
        if _rank(alert) < self._least:
            return False
        if alert.status == "resolved":
            return alert.incident not in self._untold
        if alert.group is None:
            return True
        soon = [each for each in upcoming if each.status == "firing"]
        if self._is_stood_in_for(soon):
            return False
        story = (alert.key, alert.group)
        told = [each for each in self._told.values() if (each.key, each.group) == story]
        if any(each.incident != alert.incident and _rank(each) >= _rank(alert) for each in told):
            return bool(alert.worse)
        alike = sum(
            (each.kind, each.severity) == (alert.kind, alert.severity) and each.key != alert.key
            for each in self._told.values()
        )
        if alert.severity != "critical" and alike >= MOST_OF_A_KIND:
            return False
        return not any((each.key, each.group) == story and _rank(each) > _rank(alert) for each in soon)

    def _is_stood_in_for(self, upcoming: Iterable[Alert]) -> bool:
        return bool(self._fleet_pages) or any(map(_is_fleet_page, upcoming))

    def note(self, alert: Alert, was_told: bool, now: float, upcoming: Iterable[Alert] = ()) -> None:
        incident = alert.incident
        if alert.status == "resolved":
            for incidents in (self._told, self._untold, self._held):
                incidents.pop(incident, None)
            if incident in self._fleet_pages:
                self._fleet_pages.remove(incident)
                self._fleet_ended = now
        elif was_told or incident in self._told:
            self._told[incident] = alert
            self._untold.pop(incident, None)
            self._held.pop(incident, None)
        else:
            self._untold[incident] = alert
            if alert.severity == "critical" and self._is_stood_in_for(upcoming):
                self._held[incident] = alert
        if _is_fleet_page(alert):
            self._fleet_pages.add(incident)

    def outlasting(self, now: float) -> Alert | None:
        """One notification for the keys that are still broken well after the fleet has recovered. Changes nothing."""
        if not self._held or self._fleet_pages or now < self._fleet_ended + OUTLASTING:
            return None
        first, *others = self._held.values()
        more = f", and so are those of {len(others):,} more keys" * bool(others)
        return structs.replace(
            first, message=f"The fleet has recovered, but this page is still open{more}. {first.message}"
        )

    def note_outlasting(self, told: Alert, now: float) -> None:
        self.note(told, True, now)
        self._held.clear()
