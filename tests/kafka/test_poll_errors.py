"""Faults of the clients that no broker gives on demand."""

import contextlib
import threading
from types import SimpleNamespace

import kafka
import pytest

from streamcp.errors import Stopped
from streamcp.kafka.client.confluent import reader as confluent_reader
from streamcp.kafka.client.transport import Unavailable
from streamcp.settings.sections import Kafka
from tests.kafka.test_transport import Cluster
from tests.support.pipeline import eventually


@pytest.fixture
def make_cluster(broker, monkeypatch):
    monkeypatch.setattr("streamcp.kafka.client.renewing_reader.REST", 0.05)
    with contextlib.ExitStack() as closing:
        yield lambda **settings: Cluster(closing, broker, "kafka-python", partitions=1, **settings)


@pytest.mark.timeout(60)
def test_a_missing_codec_is_named(make_cluster, monkeypatch):
    cluster = make_cluster(config={"compression.type": "snappy"})
    cluster.send(cluster.messages(b"a"))
    monkeypatch.setattr(kafka.codec, "snappy", None)
    with pytest.raises(Stopped, match=rf"{cluster.name}\[0\] from offset 0 .*snappy"):
        cluster.read()


def test_messages_that_a_failing_poll_had_taken_are_fetched_again(make_cluster, monkeypatch):
    cluster, poll = make_cluster(), kafka.KafkaConsumer.poll
    cluster.send(cluster.messages(b"a", b"b"))

    def fails_once(consumer, **arguments):
        if poll(consumer, **arguments):
            monkeypatch.setattr(kafka.KafkaConsumer, "poll", poll)
            raise RuntimeError("a fault in the client")
        return {}

    monkeypatch.setattr(kafka.KafkaConsumer, "poll", fails_once)
    assert cluster.values() == [b"a", b"b"]


def test_an_error_of_the_cluster_is_borne_until_give_up_after(make_cluster, monkeypatch):
    cluster, borne = make_cluster(give_up_after="1s"), []

    def fails(*_, **__):
        raise kafka.errors.UnknownError

    def poll():
        try:
            cluster.inbox.poll(0.1)
        except Unavailable as error:
            borne.append(error)

    cluster.inbox.open(cluster.first, 0, 1000)
    monkeypatch.setattr(kafka.KafkaConsumer, "poll", fails)
    with pytest.raises(Stopped, match=rf"{cluster.name}\[0\] from offset 0 .*UnknownError"):
        eventually(poll, 20)
    assert borne


def test_the_admin_finds_a_broker_that_was_away_when_it_last_looked(make_cluster):
    cluster = make_cluster()
    cluster.send(cluster.messages(b"a"))
    manager = cluster.admin._client._admin._manager

    async def forget():
        """It is left with the address, as that of another broker."""
        (broker,) = manager.cluster.brokers()
        for connection in list(manager._conns.values()):
            connection.close()
        broker.node_id = 99
        manager.cluster._brokers, manager.cluster._need_update = {99: broker}, False

    manager.run(forget)
    with pytest.raises(Unavailable, match="UnknownBrokerId"):
        cluster.admin._client.offsets([cluster.first], "end")
    assert cluster.edge("end") == 1


def test_a_client_whose_close_never_returns_is_left_behind(monkeypatch):
    released, ended = threading.Event(), threading.Event()

    def close():
        released.wait(60)
        ended.set()

    monkeypatch.setattr(confluent_reader, "Consumer", lambda _: SimpleNamespace(close=close))
    monkeypatch.setattr(confluent_reader, "LONGEST_CLOSE", 0.05)
    confluent_reader.ConfluentReader(Kafka(), "g").close()
    assert not ended.is_set()
    released.set()
