"""One key's incidents, in bounded memory. Past the bound, neighbours of a kind join, so none is lost."""

from msgspec import Struct

from streamcp.monitors.alerts import Alert

MOST_OF_A_KIND = 30


class Span(Struct):
    """A stretch of events with `count` incidents, of which `alert` opened the first."""

    alert: Alert
    start: int
    end: int
    open: set[str]
    count: int = 1


class Incidents:
    def __init__(self) -> None:
        self.by_kind: dict[str, list[Span]] = {}

    def add(self, alert: Alert) -> None:
        if alert.worse and alert.status == "firing":
            return
        spans = self.by_kind.setdefault(alert.kind, [])
        if alert.status == "firing":
            spans.append(Span(alert, alert.since_seq, alert.seq, {alert.incident}))
        elif span := next((span for span in spans if alert.incident in span.open), None):
            span.open.remove(alert.incident)
            span.end = max(span.end, alert.seq)
        else:  # it opened before --load-state
            spans.append(Span(alert, alert.since_seq, alert.seq, set()))
        if len(spans) > MOST_OF_A_KIND:
            _join_nearest(spans)

    def spans(self) -> list[Span]:
        return sorted(
            (span for spans in self.by_kind.values() for span in spans), key=lambda span: span.start
        )

    def count(self, kind: str | None = None) -> int:
        return sum(span.count for span in self.spans() if kind in (None, span.alert.kind))


def _join_nearest(spans: list[Span]) -> None:
    at = min(range(len(spans) - 1), key=lambda i: spans[i + 1].end - spans[i].start)
    kept, gone = spans[at], spans.pop(at + 1)
    kept.start, kept.end = min(kept.start, gone.start), max(kept.end, gone.end)
    kept.open |= gone.open
    kept.count += gone.count
