"""One key's incidents, or a fleet's, in bounded memory. Past the bound, neighbours of a kind join, so none is lost."""

from datetime import datetime

from msgspec import Struct

from streamcp.monitors.alerts import SEVERITIES, Alert

MOST_OF_A_KIND = 30


class Span(Struct):
    """A stretch of events with `count` incidents, of which `alert` opened the first."""

    alert: Alert
    start: int
    raised: int
    end: int
    ended_at: datetime | None
    open: set[str]
    count: int = 1

    @property
    def moments(self) -> tuple[int, int, int]:
        return self.start, self.raised, self.end


class Incidents:
    def __init__(self) -> None:
        self._by_kind: dict[str, list[Span]] = {}

    def add(self, alert: Alert, shift: int = 0) -> None:
        """`shift` leads from the alert's count of events to the chart's."""
        if alert.worse and alert.status == "firing":
            return
        spans = self._by_kind.setdefault(alert.kind, [])
        start, seq = alert.since_seq + shift, alert.seq + shift
        if alert.status == "firing":
            spans.append(Span(alert, start, seq, seq, None, {alert.incident}))
        elif span := next((span for span in spans if alert.incident in span.open), None):
            span.open.remove(alert.incident)
            span.end, span.ended_at = max(span.end, seq), alert.time
        else:  # it opened before --load-state
            spans.append(Span(alert, start, start, seq, alert.time, set()))
        if len(spans) > MOST_OF_A_KIND:
            _join_nearest(spans)

    def spans(self) -> list[Span]:
        """The gravest first, and then the earliest."""
        every = (span for spans in self._by_kind.values() for span in spans)
        return sorted(every, key=lambda span: (-SEVERITIES.index(span.alert.severity), span.start))

    def count(self, kind: str | None = None) -> int:
        return sum(span.count for span in self.spans() if kind in (None, span.alert.kind))


def _join_nearest(spans: list[Span]) -> None:
    at = min(range(len(spans) - 1), key=lambda i: spans[i + 1].end - spans[i].start)
    kept, gone = spans[at], spans.pop(at + 1)
    if gone.end > kept.end:
        kept.end, kept.ended_at = gone.end, gone.ended_at
    kept.start = min(kept.start, gone.start)
    kept.open |= gone.open
    kept.count += gone.count
