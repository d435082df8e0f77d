"""What all of an engine's keys share. None of it is state."""

from collections import Counter, deque

from streamcp.engine.reading import Reader
from streamcp.engine.records import Record
from streamcp.engine.sections import seconds
from streamcp.engine.settings import Settings

COUNTERS = ("expired", "defaulted", "not_held", "labels_unmatched", "ids_forgotten", "keys_expired")


class Context:
    def __init__(self, settings: Settings, secret: bytes | None) -> None:
        self.secret = secret
        self.counters: Counter[str] = Counter()
        # Records for a stage, each with its key set, which whoever drives the engine must pass on.
        self.forwarded: deque[tuple[str, Record]] = deque()
        # When the records in hand entered the ordered log, in epoch seconds. A file has no such time.
        self.arrival: float | None = None
        self.adopt(settings)

    def adopt(self, settings: Settings) -> None:
        self.settings = settings
        self.reader = Reader(settings)
        self.limits = settings.limits
        self.wait = None if settings.labels.wait is None else seconds(settings.labels.wait)
        self.grace = seconds(settings.labels.grace)
        self.idle = None if settings.limits.key_idle is None else seconds(settings.limits.key_idle)
        self.by_id = settings.finds_keys_by_id
