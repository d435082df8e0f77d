"""A pipeline's topics: their names, how they are created, and what existing ones must be like."""

import functools
import time

from kafka.partitioner.default import murmur2

from streamcp.engine.controls import BY_ID, KEYS
from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.transport import LARGEST_MESSAGE, Admin, Outgoing, Partition, Unavailable
from streamcp.settings import Settings

OUTPUTS = ("predictions", "outcomes", "alerts", "rejected")
_ROOMY = {"max.message.bytes": str(LARGEST_MESSAGE), "cleanup.policy": "delete"}
# Only closed segments are compacted, and a restore reads all that is not.
_COMPACTED = _ROOMY | {"cleanup.policy": "compact", "segment.ms": "600000"}


@functools.lru_cache(maxsize=2**17)
def _hash(key: str | None) -> int:
    return int(murmur2((key or "").encode())) & 0x7FFFFFFF


def partition_of(key: str | None, count: int) -> int:
    """Where Java's producer would put this key."""
    return _hash(key) % count


class Topics:
    def __init__(self, settings: Settings) -> None:
        self._kafka = kafka = settings.kafka

        def named(role: str) -> str:
            return str(getattr(kafka, role) or f"{settings.name}.{role}")

        self.group = kafka.group or settings.name
        self.examples, self.labels = named("examples"), kafka.labels
        self.inputs = [self.examples, self.labels] if self.labels else [self.examples]
        self.outputs = [named(role) for role in OUTPUTS]
        self.log, self.state = named("log"), named("state")
        self.serving = named("serving")  # made by a reader, so it is not among `every`
        self.lanes = {BY_ID: kafka.by_id or f"{settings.name}.by-id", KEYS: self.log}
        self.internal = [*self.lanes.values(), self.state]
        self.counts: dict[str, int] = {}
        self.ids: dict[str, str] = {}
        self.every = every = [*self.inputs, *self.internal, *self.outputs]
        for topic in sorted({topic for topic in every if [*every, self.serving].count(topic) > 1}):
            raise Refused(f"settings kafka: the topic {topic} has two roles; give each role its own")

    def partitions(self, topic: str) -> list[Partition]:
        return [Partition(topic, number) for number in range(self.counts[topic])]

    def lane_of(self, lane: str, key: str | None) -> Partition:
        return Partition(self.lanes[lane], partition_of(key, self.counts[self.log]))

    def output(self, channel: int, key: str | None, event: bytes) -> Outgoing:
        topic = self.outputs[channel]
        return (
            topic,
            partition_of(key, self.counts[topic]),
            None if key is None else key.encode(),
            event,
            None,
        )

    def inputs_of(self, shard: int) -> list[Partition]:
        shards = self.counts[self.log]
        return [p for topic in self.inputs for p in self.partitions(topic) if p.number % shards == shard]

    @property
    def shaping_counts(self) -> dict[str, int]:
        """The partition counts that stored state depends on."""
        return {topic: self.counts[topic] for topic in (*self.inputs, *self.internal)}

    def find(self, admin: Admin, topics: list[str]) -> None:
        self.counts |= admin.partition_counts(topics)
        if missing := [topic for topic in topics if topic not in self.counts]:
            raise Stopped(
                f"the topic {missing[0]} does not exist. Check `name` and the [kafka] settings, or start "
                "`streamcp run` first, which creates it"
            )
        self._identify(admin)

    def with_other_ids(self, ids: dict[str, str]) -> list[str]:
        return [topic for topic, id in ids.items() if id and self.ids.get(topic, "") not in ("", id)]

    def made_anew(self, stored_ids: dict[str, str]) -> list[str]:
        """None, if the state topic that holds these ids is new too: then all were copied from elsewhere."""
        changed = self.with_other_ids(stored_ids)
        return [] if self.state in changed else changed

    def _identify(self, admin: Admin) -> None:
        self.ids = admin.topic_ids(
            [topic for topic in (*self.inputs, *self.internal) if topic in self.counts]
        )

    def create_inputs(self, admin: Admin) -> None:
        self._create(admin, {self.examples: _ROOMY}, self._kafka.partitions or -1)
        self._create(admin, dict.fromkeys(self.inputs, _ROOMY), self.counts[self.examples])

    def create_serving(self, admin: Admin) -> None:
        """A new reader reads all that has not been compacted, and this topic turns over fast."""
        self._create(admin, {self.serving: _COMPACTED | {"segment.ms": "60000"}}, 1)

    def prepare(self, admin: Admin) -> None:
        """Create what is missing, and stop if a topic that exists would lose data."""
        self.create_inputs(admin)
        self._create(admin, {self.log: _ROOMY}, self._kafka.partitions or self.counts[self.examples])
        wanted = dict.fromkeys([*self.outputs, *self.internal], _ROOMY) | {self.state: _COMPACTED}
        self._create(admin, wanted, self.counts[self.log])
        for topic in self.every:
            self._check(topic, admin.config(topic))
        self._identify(admin)

    def _create(self, admin: Admin, configs: dict[str, dict[str, str]], partitions: int) -> None:
        topics = list(configs)
        for _ in range(100):  # a new topic takes a moment to reach every broker
            self.counts |= admin.partition_counts(topics)
            if not (missing := [topic for topic in topics if topic not in self.counts]):
                return
            for topic in missing:
                admin.create(topic, partitions, self._kafka.replication_factor or -1, configs[topic])
            time.sleep(0.1)
        raise Unavailable(f"the topic {missing[0]} did not appear")

    def _check(self, topic: str, config: dict[str, str]) -> None:
        policy, needed = config["cleanup.policy"], "compact" if topic == self.state else "delete"
        if policy != needed:
            loss = "old state would be deleted" if topic == self.state else "compaction would drop events"
            raise Stopped(
                f"the topic {topic} has cleanup.policy={policy}, so {loss}. Set cleanup.policy={needed} on it"
            )
        holds_records = topic in (*self.internal, self.outputs[-1])
        if holds_records and int(config["max.message.bytes"]) < LARGEST_MESSAGE:
            raise Stopped(
                f"the topic {topic} has max.message.bytes={config['max.message.bytes']}, so one large record "
                f"could block it. Set max.message.bytes={LARGEST_MESSAGE} on it"
            )
