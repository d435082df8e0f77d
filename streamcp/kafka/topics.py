"""A pipeline's topics: their names, how they are created, and what existing ones must be like."""

import functools
import logging
import time
from collections.abc import Iterator

from kafka.partitioner.default import murmur2

from streamcp.engine.controls import BY_ID, KEYS
from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.transport import LARGEST_MESSAGE, Admin, Outgoing, Partition, Unavailable
from streamcp.settings import Settings

log = logging.getLogger("streamcp")

SMALLEST_LIMIT = 1_000_000  # bytes in a message: just under the brokers' own default
COPIES, IN_SYNC = 3, 2  # one broker may then fail, and nothing is lost or held up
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


def config_of(admin: Admin, topic: str) -> dict[str, str]:
    for _ in range(50):  # a new topic takes a moment to reach every broker
        facts = admin.facts([topic]).get(topic)
        if facts and facts.allowed is not None and "DESCRIBE_CONFIGS" not in facts.allowed:
            break
        if config := admin.config(topic):
            return config
        time.sleep(0.1)
    raise Stopped(
        f"cannot read the settings of the topic {topic}. This user needs the permission DescribeConfigs on it"
    )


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
        self.largest = LARGEST_MESSAGE  # that every topic which holds records takes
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
        wanted = {topic: self.wanted_config(topic) for topic in (*self.outputs, *self.internal)}
        self._create(admin, wanted, self.counts[self.log])
        for topic in self.every:
            for problem in self.problems(topic, config := config_of(admin, topic)):
                raise Stopped(problem)
            if self._holds_records(topic):
                self.largest = min(self.largest, int(config.get("max.message.bytes") or LARGEST_MESSAGE))
        self._identify(admin)

    def _create(self, admin: Admin, configs: dict[str, dict[str, str]], partitions: int) -> None:
        topics = list(configs)
        for _ in range(100):  # a new topic takes a moment to reach every broker
            self.counts |= admin.partition_counts(topics)
            if not (missing := [topic for topic in topics if topic not in self.counts]):
                return
            for topic in missing:
                self.create(admin, topic, partitions, configs[topic])
            time.sleep(0.1)
        raise Unavailable(f"the topic {missing[0]} did not appear")

    def create(
        self, admin: Admin, topic: str, partitions: int, config: dict[str, str], only_ask: bool = False
    ) -> int:
        """As safe as the cluster allows: a managed one may forbid a setting. Returns the copies asked for, or -1."""
        copies = self._kafka.replication_factor or min(COPIES, admin.broker_count())
        safe = config | ({"min.insync.replicas": str(IN_SYNC)} if copies >= COPIES else {})
        tries, first = [(copies, safe)], None
        for name in ("segment.ms", "max.message.bytes", "min.insync.replicas"):
            tries.append((copies, {own: value for own, value in tries[-1][1].items() if own != name}))
        tries.append((self._kafka.replication_factor or -1, tries[-1][1]))
        for at, (replicas, asked) in enumerate(tries):
            try:
                if (replicas, asked) not in tries[:at]:
                    admin.create(topic, partitions, replicas, asked, only_ask)
                    if first and not only_ask:
                        log.warning(
                            "the topic %s was made with only %s, since at first %s", topic, asked, first
                        )
                    return replicas
            except Stopped as error:
                first = first or error
        raise Stopped(f"cannot create the topic {topic}. {first}")

    def wanted_config(self, topic: str) -> dict[str, str]:
        return _COMPACTED if topic == self.state else _ROOMY

    def _holds_records(self, topic: str) -> bool:
        return topic in (*self.internal, self.outputs[-1])

    def problems(self, topic: str, config: dict[str, str]) -> Iterator[str]:
        """With which it would lose data. A service may keep some settings to itself."""
        needed = self.wanted_config(topic)["cleanup.policy"]
        if (policy := config.get("cleanup.policy") or needed) != needed:
            loss = "old state would be deleted" if topic == self.state else "compaction would drop events"
            yield f"the topic {topic} has cleanup.policy={policy}, so {loss}. Set cleanup.policy={needed} on it"
        if (
            self._holds_records(topic)
            and int(limit := config.get("max.message.bytes") or LARGEST_MESSAGE) < SMALLEST_LIMIT
        ):
            yield (
                f"the topic {topic} has max.message.bytes={limit}, so one large record could block it. "
                f"Set it to at least {SMALLEST_LIMIT}, or to {LARGEST_MESSAGE} for records of that size"
            )

    def follow_growth(self, counts: dict[str, int]) -> bool:
        """Take the inputs' new partition counts. Returns whether any has grown."""
        grown = {topic: counts[topic] for topic in self.inputs if counts.get(topic, 0) > self.counts[topic]}
        for topic, count in grown.items():
            log.info("the topic %s has grown from %d partitions to %d", topic, self.counts[topic], count)
        self.counts |= grown
        return bool(grown)
