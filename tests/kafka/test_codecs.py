"""Producers and brokers choose the compression, so each client reads every kind."""

import contextlib

import pytest

from streamcp.engine.sections import Kafka
from streamcp.kafka.connection import open_transport
from tests.kafka.test_transport import CLIENTS, Cluster


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_each_codec_is_read_as_java_and_as_the_clients_write_it(broker, client, codec):
    with contextlib.ExitStack() as closing:
        # The broker compresses what comes plain, and the large message fits only if it is compressed.
        config = {"compression.type": codec, "max.message.bytes": "20000"}
        cluster = Cluster(closing, broker, client, partitions=1, config=config)
        cluster.send(cluster.messages(b"a" * 10_000))
        for writer in CLIENTS:
            compressing = open_transport(Kafka(broker, writer, options={"compression.type": codec}))
            cluster.keep(compressing.producer(None)).send(cluster.messages(b"b" * 100_000))
        assert cluster.values() == [b"a" * 10_000, b"b" * 100_000, b"b" * 100_000]
