import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.transport import Partition
from streamcp.settings.sections import Kafka
from tests.conftest import without_broker
from tests.support.broker import JarCluster, NoBroker
from tests.support.faults import check, run_through_faults, wait_until_settled
from tests.support.pipeline import eventually
from tests.support.traffic import FIELDS, Traffic, create_topics

both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])

pytestmark = pytest.mark.slow  # these start brokers of their own


@pytest.mark.timeout(600)
def test_faults_on_three_brokers_leave_the_output_equal_to_the_replay(tmp_path):
    """faust 340 (lost after kill -9), faust-streaming 323 (repeated on a rebalance) and 47 (hangs on markers)."""
    try:
        cluster = JarCluster({"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 500})
    except NoBroker as reason:
        without_broker(reason)
    shares = {
        "kafka-python": ("kill", "freeze", "leave", "accept", "kill_leader"),
        "confluent": ("kill", "join", "kill_during_restore", "reset_a_key", "freeze_coordinator"),
    }
    with cluster:
        for client, kinds in shares.items():
            fed, stalls, verdict = run_through_faults(tmp_path, cluster, client, 4000, 8, kinds, seed=0)
            assert set(stalls) == set(kinds) and not verdict.harm
            assert len(verdict.lines["outcomes"]) == fed >= 4000 and verdict.lines["alerts"]
        assert_admins_go_on_without_a_broker(cluster, list(shares))


def assert_admins_go_on_without_a_broker(cluster, clients):
    """Each broker leads one partition, so each request for offsets is with the one that dies.

    confluent asks the controller about topics. Each admin is told of one at random, so about a third have that one.
    """
    partitions = [Partition("spread", number) for number in range(3)]
    victim = cluster.brokers[2].process
    with contextlib.ExitStack() as stack:

        def connect(client):
            transport = open_transport(Kafka(cluster.bootstrap, client, connect_timeout="2m"))
            return stack.enter_context(contextlib.closing(transport.admin()))

        def ends(admin):
            return admin.offsets(partitions, "end")

        admins, counters = [connect(client) for client in clients], [connect("confluent") for _ in range(12)]
        admins[0].create("spread", 3, 3, {})
        for admin in admins:
            eventually(lambda admin=admin: admin.partition_counts(["spread"]))
            ends(admin)
        threads = stack.enter_context(ThreadPoolExecutor(len(admins) + len(counters)))
        victim.send_signal(signal.SIGSTOP)
        offsets = threads.map(ends, admins)
        counts = threads.map(lambda admin: admin.partition_counts(["absent"]), counters)
        time.sleep(0.5)
        victim.kill()
        assert list(offsets) == [dict.fromkeys(partitions, 0)] * len(admins)
        assert list(counts) == [{}] * 12


def wake_a_zombie(make_pipeline, client, program):
    """A worker freezes with uncommitted work, another does all of that work, and the first wakes."""
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"labels": "NAME.labels"})
    create_topics(pipeline, examples=2, labels=2)
    traffic = Traffic(pipeline, keys=4)
    traffic.send(1000)
    traffic.flush()
    zombie = pipeline.start(program=("-m", program)).wait_for("freezing")
    successor = pipeline.start()
    wait_until_settled(pipeline, traffic.sent)
    successor.stop()
    zombie.freeze(False)
    zombie.wait_for("tried the stale commit")
    return pipeline, traffic, zombie


@both_clients
def test_a_woken_worker_is_fenced_and_drops_what_it_held(make_pipeline, client):
    """confluent-kafka-python 1013: records of revoked partitions were still processed."""
    pipeline, traffic, zombie = wake_a_zombie(make_pipeline, client, "tests.support.frozen_worker")
    traffic.send(500)
    traffic.flush()
    wait_until_settled(pipeline, traffic.sent)
    zombie.stop()
    assert zombie.said.count("is taken away") >= 2
    assert not check(pipeline, traffic.sent).harm


@both_clients
def test_the_check_fails_when_the_fence_is_broken(make_pipeline, client):
    pipeline, traffic, zombie = wake_a_zombie(make_pipeline, client, "tests.support.unfenced_worker")
    zombie.kill()
    verdict = check(pipeline, traffic.sent)
    assert verdict.repeated
    assert "predictions" in {output for output, _ in verdict.differing}
