"""A batch that cannot be read is never skipped or misread, and hangs nothing."""

import contextlib
import re

import msgspec
import pytest

from streamcp.errors import Stopped
from streamcp.kafka.client.transport import Partition
from streamcp.monitors.alerts import firing
from streamcp.ops.receivers import Webhook
from streamcp.ops.sender import Sender
from tests.conftest import without_broker
from tests.kafka.small import FIELDS, assert_equals, feed, rows
from tests.kafka.test_transport import CLIENTS, Cluster
from tests.support.broker import JarBroker, NoBroker
from tests.support.damage import (
    damage,
    flip_a_bit,
    spoil_a_header_name,
    spoil_the_compression,
    use_an_unknown_codec,
)
from tests.support.pipeline import Pipeline, eventually

pytestmark = [pytest.mark.parametrize("client", CLIENTS), pytest.mark.timeout(120), pytest.mark.slow]
NEVER_GIVES_UP = """
from streamcp import cli
from streamcp.kafka.client import renewing_reader

renewing_reader.TRIES = 10**9
raise SystemExit(cli.main())
"""


@pytest.fixture(scope="module")
def own():
    """A broker whose files are within reach."""
    try:
        broker = JarBroker()
    except NoBroker as reason:
        without_broker(reason)
    with broker:
        yield broker


@pytest.fixture(autouse=True)
def short_rests(monkeypatch):
    monkeypatch.setattr("streamcp.kafka.client.renewing_reader.REST", 0.05)


@pytest.fixture
def cluster(own, client):
    """Three batches of one message each."""
    with contextlib.ExitStack() as closing:
        made = Cluster(closing, own.bootstrap, client)
        producer = made.keep(made.transport.producer(None))
        for value in (b"before", b"damaged", b"after"):
            producer.send(made.messages(value))
        yield made


@pytest.fixture
def pipeline(own, client, tmp_path):
    made = Pipeline(tmp_path, own.bootstrap, client, fields=FIELDS, kafka={"partitions": 1})
    with contextlib.closing(made):
        yield made


def values_until_it_stops(cluster, between_polls=lambda: None):
    queue = cluster.inbox.open(cluster.first, 0, 1000)
    with pytest.raises(Stopped) as stop:
        for _ in range(200):
            cluster.inbox.poll(0.1)
            between_polls()
    assert cluster.inbox.reader.position(cluster.first) == len(queue)
    return [message.value for message in queue], str(stop.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [(flip_a_bit, "crc"), (spoil_the_compression, "lz4|decompress"), (use_an_unknown_codec, "compression")],
)
def test_reading_stops_at_a_damaged_batch_and_goes_on_once_it_is_mended(own, cluster, change, cause):
    mend = damage(own, cluster.first, 1, change)
    values, said = values_until_it_stops(cluster)
    assert values == [b"before"]
    assert f"cannot read {cluster.first} from offset 1" in said and re.search(cause, said, re.IGNORECASE)
    mend()
    assert cluster.values(1) == [b"damaged", b"after"]


def test_damage_that_passes_costs_nothing(own, cluster, caplog):
    mend = damage(own, cluster.first, 1)
    cluster.send([(cluster.name, 1, None, b"beside", None)])
    queues = [cluster.inbox.open(partition, 0, 1000) for partition in cluster.partitions]
    eventually(lambda: cluster.inbox.poll(0.1) or "cannot read" in caplog.text, 20)
    mend()
    eventually(lambda: cluster.inbox.poll(0.1) or sum(map(len, queues)) >= 4, 20)
    assert [[m.value for m in queue] for queue in queues] == [[b"before", b"damaged", b"after"], [b"beside"]]


def test_a_pause_does_not_hide_the_fault(own, cluster):
    damage(own, cluster.first, 1)
    reader = cluster.inbox.reader

    def pause_once():
        if cluster.inbox.has_queued(cluster.first) and not paused:
            paused.append(reader.pause(cluster.first, True))
            assert reader.poll(0.1) == {}
            reader.pause(cluster.first, False)

    paused = []
    assert values_until_it_stops(cluster, pause_once)[0] == [b"before"] and paused


def test_an_error_that_is_not_the_clients_own_names_its_place_too(own, cluster):
    cluster.send([(cluster.name, 0, None, b"named", [("name", b"")])])
    damage(own, cluster.first, 3, spoil_a_header_name)
    values, said = values_until_it_stops(cluster)
    assert values == [b"before", b"damaged", b"after"]
    assert f"{cluster.first} from offset 3" in said and "UnicodeDecodeError" in said


def test_a_worker_stops_at_a_damaged_batch_and_heeds_sigterm_meanwhile(own, pipeline):
    for start in (0, 20, 40):
        feed(pipeline, start, start + 20)
    examples = Partition(f"{pipeline.name}.examples", 0)
    damage(own, examples, 20)
    failing = pipeline.start(program=("-c", NEVER_GIVES_UP)).wait_for("trying again")
    pipeline.wait_for("outcomes", 20)
    failing.stop()

    words = pipeline.start().last_words()
    assert f"cannot read {examples} from offset 20" in words and "crc" in words.lower()
    assert_equals(pipeline, pipeline.replay(rows(pipeline, 0, 20)))
    with pipeline.link() as link:
        assert link.inbox.reader.committed([examples]) == {examples: 20}

    commands = {
        "outcomes": ("tail", pipeline.config, "outcomes", "--until-end"),
        "log": ("replay", "--from-kafka", "--config", pipeline.config, "--out", pipeline.folder / "out"),
        "state": ("state", "inspect", pipeline.config),
    }
    for role, words in commands.items():
        damage(own, partition := Partition(f"{pipeline.name}.{role}", 0), 0)
        assert f"cannot read {partition} from offset 0" in pipeline.command(*words, status=1).stderr


def test_a_webhook_reports_a_damaged_batch_and_sends_it_once_it_is_mended(own, pipeline, monkeypatch, caplog):
    alerts, sent, counted = Partition(f"{pipeline.name}.alerts", 0), [], []
    with pipeline.link() as link, contextlib.closing(link.transport.producer(None)) as producer:
        link.topics.prepare(link.admin)
        producer.send([(*alerts, None, msgspec.json.encode(firing("bias", (), 1, 0, "an alert")), None)])
    mend = damage(own, alerts, 0)
    monkeypatch.setattr(Webhook, "_post", lambda _, alert, headers: sent.append(alert.message))
    pipeline.configure(alerts={"group_wait": "10ms"})
    with contextlib.closing(Sender(pipeline.settings, "webhook", counted.append)) as webhook:
        webhook.start()
        eventually(lambda: f"starts again: cannot read {alerts} from offset 0" in caplog.text, 30)
        assert counted[0] == "failed" and not sent
        mend()
        assert eventually(lambda: sent, 30) == ["an alert"]
