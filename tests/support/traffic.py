"""Producing and reading with a plain client, so that a check shares no code with the worker."""

import json
import random
import time
from collections import deque

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

FIELDS = {"target": "y", "id": "id", "key": "shop"}
START = 1_700_000_000
# So that a stall is the workers', and not that of a client here which waits for a frozen broker.
IMPATIENT = {"socket.timeout.ms": 2000, "socket.connection.setup.timeout.ms": 2000}


def client_settings(pipeline):
    bootstrap = pipeline.sections["kafka"]["bootstrap"]
    return {"bootstrap.servers": bootstrap, "log_level": 0, "reconnect.backoff.max.ms": 500}


def create_topics(pipeline, **partitions):
    admin = AdminClient(client_settings(pipeline))
    topics = [NewTopic(f"{pipeline.name}.{role}", count) for role, count in partitions.items()]
    for created in admin.create_topics(topics).values():
        created.result(60)


class Traffic:
    """Examples, and their labels `delay` examples later, under record keys that mean nothing.

    A shop's noise grows fivefold, or shrinks back, after every `drift_every` of its examples.
    With `wait`, each example is a second after the last, and labels name no shop. One in fifty never comes.
    """

    def __init__(self, pipeline, keys, seed=0, delay=100, drift_every=1500, wait=0):
        self.sent_at = []
        """When each example was, by the clock."""
        self._wait, self._loses = wait, bool(wait)
        self.sent = {}
        """The shop of each id."""
        self._name, self._delay, self._drift_every = pipeline.name, delay, drift_every
        self._random = random.Random(seed)
        self._counts = [0] * keys
        self._labels = deque()
        self._errors = []
        # Idempotent and patient, so that a broker's restart neither loses nor repeats an input.
        self._producer = Producer(
            client_settings(pipeline) | IMPATIENT | {"enable.idempotence": True, "message.timeout.ms": 0}
        )

    def send(self, count):
        for _ in range(count):
            number = self._random.randrange(len(self._counts))
            scale = 5 if self._counts[number] // self._drift_every % 2 else 1
            self._counts[number] += 1
            a, b, noise = (round(self._random.gauss(0, 1), 3) for _ in range(3))
            names = {"id": f"e{len(self.sent)}", "shop": f"shop{number}"}
            self.sent[names["id"]] = names["shop"]
            at = {"at": START + len(self.sent)} if self._wait else {}
            self.sent_at.append(time.monotonic())
            self.produce("examples", json.dumps(names | at | {"a": a, "b": b}))
            label = ({"id": names["id"]} | at if self._wait else names) | {
                "y": round(2 * a - b + scale * noise, 3)
            }
            if not (self._loses and self._random.random() < 0.02):
                self._labels.append(json.dumps(label))
            if len(self._labels) > self._delay:
                self.produce("labels", self._labels.popleft())
        self._producer.poll(0)

    def produce(self, role, value, partition=-1):
        key = self._random.randbytes(4)
        while True:
            try:
                topic = f"{self._name}.{role}"
                return self._producer.produce(topic, value, key, partition, on_delivery=self._delivered)
            except BufferError:
                self._producer.poll(0.1)

    def flush(self):
        """Send the labels that are held back too, and wait until the broker has everything."""
        self._loses = False
        self.send(2 * self._wait)  # so that every wait for a label that never comes is over
        while self._labels:
            self.produce("labels", self._labels.popleft())
        assert self._producer.flush(120) == 0 and not self._errors, self._errors[:3]

    def _delivered(self, error, _):
        if error:
            self._errors.append(error)


class Committed:
    """The committed messages of a topic, from its start."""

    def __init__(self, pipeline, role):
        self.messages = []
        self._consumer = Consumer(
            client_settings(pipeline)
            | IMPATIENT
            | {"group.id": "checks", "enable.auto.commit": False, "isolation.level": "read_committed"}
            | {"enable.partition.eof": True, "fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 20}
        )
        topic = f"{pipeline.name}.{role}"
        numbers = self._consumer.list_topics(topic, 60).topics[topic].partitions
        assert numbers, f"there is no topic {topic}"
        self._consumer.assign([TopicPartition(topic, number, 0) for number in numbers])
        self._unfinished = set(numbers)

    def fetch(self):
        """Return the messages that are new."""
        fetched = []
        for message in self._consumer.consume(10_000, 0.1):
            if not (error := message.error()):
                fetched.append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._unfinished.discard(message.partition())
            elif error.fatal():
                raise KafkaException(error)
        self.messages += fetched
        return fetched

    def to_end(self):
        """Up to the first open transaction, if there is one."""
        while self._unfinished:
            self.fetch()
        self.close()
        return self.messages

    def close(self):
        self._consumer.close()
