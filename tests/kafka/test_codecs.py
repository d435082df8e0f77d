"""Producers and brokers choose the compression, so each client reads every kind."""

import contextlib

import pytest

from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.inbox import Inbox
from streamcp.settings.sections import Kafka
from tests.kafka.test_transport import CLIENTS, Cluster


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_client_reads_a_codec_as_java_and_as_either_client_writes_it(broker, codec):
    with contextlib.ExitStack() as closing:
        # The broker compresses what comes plain, and the large messages fit only if they are compressed.
        config = {"compression.type": codec, "max.message.bytes": "20000"}
        cluster = Cluster(closing, broker, "kafka-python", partitions=1, config=config)
        cluster.send(cluster.messages(b"a" * 10_000))
        transports = [open_transport(Kafka(broker, c, options={"compression.type": codec})) for c in CLIENTS]
        for transport in transports:
            cluster.keep(transport.producer(None)).send(cluster.messages(b"b" * 100_000))
        for transport in transports:
            cluster.inbox = Inbox(cluster.keep(transport.reader(cluster.name)), patience=20)
            assert cluster.values() == [b"a" * 10_000, b"b" * 100_000, b"b" * 100_000]
