"""What the writer of the fixtures and their tests share: the files, and ways to go on from stored state."""

import gzip
import json
import os
from collections import deque
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import msgspec

from streamcp.conformal import exact
from streamcp.engine import Record
from streamcp.engine.events import CHANNELS
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.shard import Shard
from streamcp.kafka.state.stored import Contents
from streamcp.kafka.topics import Topics
from streamcp.settings.changes import require_fit

FIXTURES = Path(__file__).parent / "fixtures"
SECRET = {"STREAMCP_STATE_KEY": "compatibility"}
# What stored state decides. Regions and alerts are left out, so that a later version may improve them.
FACTS = {
    "predictions": ("id", "key", "seq", "prediction", "warming_up"),
    "outcomes": ("id", "key", "seq", "y", "missed"),
    "rejected": ("reason",),
}


def settings_in(fixture):
    return json.loads(fixture.with_suffix(".json").read_text())


def recorded_with(fixture):
    return json.loads(gzip.decompress(fixture.with_suffix(".recorded.gz").read_bytes()))


def records(rows):
    return [Record(f"row {at}", raw=json.dumps(row).encode()) for at, row in enumerate(rows)]


def facts(outputs):
    events = [(CHANNELS[output.channel], json.loads(output.to_json())) for output in outputs]
    return [{name: event[name] for name in FACTS[channel]} for channel, event in events if channel in FACTS]


def go_on(engine, rows):
    return facts(output for record in records(rows) for output in engine.handle(record))


def census(streams):
    return {
        str(key): {
            "predictions": stream.seq,
            "pending": stream.pending,
            "early": stream.early,
            "incidents": sorted(alert.kind for alert in stream.open_incidents),
        }
        for key, stream in streams.members.items()
        if stream.seq or stream.early or key is not None
    }


def exact_predictor(settings):
    options = dict(settings)
    if options["class"] == "GeneralPredictor":
        options["measure_or_model"] = lambda _, example: example[0]["a"] * (-1) ** (example[1] == "high")
    return getattr(exact, options.pop("class"))(**options)


def exact_answers(predictor, examples):
    return [predictor.observe(predictor.predict_region(x), y).p_value for x, y in examples]


class Brokerless:
    """A worker's only shard, whose internal topics lead straight back to it."""

    def __init__(self, settings, cursor):
        self.topics = Topics(settings)
        self.topics.counts = dict.fromkeys(self.topics.every, 1)
        with mock.patch.dict(os.environ, SECRET):
            self.shard = Shard(SimpleNamespace(settings=settings, topics=self.topics), 0, cursor)
        self.lanes = {lane.name: lane for lane in self.shard.lanes}

    @classmethod
    def restored(cls, settings, topics):
        """From the bytes of a `.kafka` fixture. Gives also the state topic's contents, and the log still to do."""
        topics, contents = msgspec.msgpack.decode(topics), Contents(Partition("state", 0))
        for offset, (key, value) in enumerate(topics["state"]):
            contents.take(Message(offset, 0, key, value))
        require_fit(contents.cursor.shape, settings, "")
        worker = cls(settings, contents.cursor)
        for name, lane in worker.lanes.items():
            for key_state in contents.snapshots(name):
                lane.snapshots.load(*key_state)
            for offset, time, value in topics.get("processed", {}).get(name, ()):
                lane.take(Message(offset, time, None, value))
        return worker, contents, topics["log"]

    def take(self, batches):
        """From pairs of a lane's name and a message's value, all the outputs that follow."""
        names, queue, outputs = {topic: name for name, topic in self.topics.lanes.items()}, deque(batches), []
        while queue:
            name, value = queue.popleft()
            lane = self.lanes[name]
            lane.take(Message(lane.next, 0, None, value))
            queue += [(names[topic], value) for topic, _, _, value, _ in lane.messages() if topic in names]
            outputs += [output for results in lane.results for output in results.outputs()]
            lane.mark_committed()
        return outputs
