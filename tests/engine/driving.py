"""Short ways to set up an engine and read its events."""

import json

from streamcp.engine import Engine, Record, Settings
from streamcp.engine.events import CHANNELS
from streamcp.engine.state.snapshot import Snapshot

MODELS = "tests.engine.user_models"


def settings(fields=(), **sections):
    return Settings.from_dict({"fields": {"target": "y", **dict(fields)}, **sections})


def learnt(engine):
    """All of the state but the counts of what became of records."""
    keys = Snapshot.from_bytes(engine.snapshot()).keys
    return {
        key: {name: part for name, part in parts.items() if name != "gaps"}
        for key, parts in keys
        if key or "calibrator" in parts
    }


def lines(engine, records):
    return [output.to_json() for record in records for output in engine.handle(record)]


class Pipeline:
    """Sends dicts or raw bytes as JSON, and keeps what comes out by channel."""

    def __init__(self, fields=(), **sections):
        self.settings = settings(fields, **sections)
        self.engine = Engine(self.settings)
        self.predictions, self.outcomes, self.alerts, self.rejected = [], [], [], []
        self._sent = 0

    def send(self, *rows, **options):
        for row in rows:
            raw = row if isinstance(row, bytes) else json.dumps(row).encode()
            for output in self.engine.handle(Record(str(self._sent), raw=raw, **options)):
                event = json.loads(output.to_json(), parse_constant=_not_strict)
                getattr(self, CHANNELS[output.channel]).append(event)
            self._sent += 1
        return self

    @property
    def reasons(self):
        return [rejection["reason"] for rejection in self.rejected]

    def alerts_of(self, kind):
        return [alert for alert in self.alerts if alert["kind"] == kind]

    @property
    def labelled(self):
        return [outcome["id"] for outcome in self.outcomes]


def joined(fields=(), labels=(), **sections):
    return Pipeline(fields, labels={"mode": "joined", **dict(labels)}, **sections)


def _not_strict(constant):
    raise AssertionError(f"{constant} is not JSON")
