"""What each client must do on a real broker, with a test for each way in which one is known not to."""

import contextlib
import json
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from random import Random
from types import SimpleNamespace

import confluent_kafka
import kafka
import pytest

from streamcp.errors import Refused, Stopped
from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.inbox import Inbox
from streamcp.kafka.client.transport import LARGEST_MESSAGE, OutOfRange, Partition, Unavailable
from streamcp.kafka.commit import Transactions
from streamcp.kafka.membership import Membership
from streamcp.kafka.topics import partition_of
from streamcp.settings.sections import Kafka
from tests.conftest import without_broker
from tests.kafka.member import identity
from tests.support.broker import JarBroker, NoBroker
from tests.support.pipeline import eventually

CLIENTS = ["kafka-python", "confluent"]


class Cluster:
    """One client, with a topic and a group that share a new name."""

    def __init__(self, closing, bootstrap, client, partitions=2, config=None, **settings):
        self.closing, self.bootstrap, self.client = closing, bootstrap, client
        self.transport = open_transport(Kafka(bootstrap, client, session_timeout="6s", **settings))
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.partitions = [Partition(self.name, number) for number in range(partitions)]
        self.first = self.partitions[0]
        self.admin = self.keep(self.transport.admin())
        self.admin.create(self.name, partitions, -1, config or {})
        eventually(lambda: self.admin.partition_counts([self.name]))
        self.inbox = Inbox(self.keep(self.transport.reader(self.name)), patience=20)

    def keep(self, thing):
        return self.closing.enter_context(contextlib.closing(thing))

    def member(self):
        topics = SimpleNamespace(group=self.name, log=self.name)
        return self.keep(Membership(SimpleNamespace(transport=self.transport, topics=topics)))

    def grant(self):
        return settled(self.member(), partitions=len(self.partitions))[0]

    def transactions(self, worker="a"):
        return self.keep(Transactions(self.transport, f"{self.name}.{worker}"))

    def messages(self, *values, key=None):
        return [(self.name, 0, key, value, None) for value in values]

    def send(self, messages):
        with contextlib.closing(self.transport.producer(None)) as producer:
            producer.send(messages)

    def leave_open(self, transactions, *values):
        producer = transactions.open()
        producer.begin()
        producer.send(self.messages(*values))
        return producer

    def edge(self, edge):
        return self.admin.offsets([self.first], edge)[self.first]

    def read(self, start=0, partition=None):
        """As a restore does: the committed messages, up to the true end."""
        partition = partition or self.first
        end, found = self.admin.offsets([partition], "end")[partition], []
        self.inbox.open(partition, start, 1000)
        for message in self.inbox.until(partition, end):
            found.append(message) if message else self.inbox.poll(0.1)
        return found

    def values(self, start=0):
        return [message.value for message in self.read(start)]

    def committed(self):
        return self.inbox.reader.committed(self.partitions)


def settled(*members, partitions=2):
    """The members' grants, once they are of one generation and give each member a share."""

    def shared_out():
        grants = [member.grant for member in members]
        if all(grant and grant.tenures for grant in grants) and len({identity(g)[0] for g in grants}) == 1:
            return sorted(n for grant in grants for n in grant.tenures) == list(range(partitions)) and grants
        return None

    return eventually(shared_out, 40, "a stable group")


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def make_cluster(broker, client):
    with contextlib.ExitStack() as closing:
        yield lambda **settings: Cluster(closing, broker, client, **settings)


@pytest.fixture
def cluster(make_cluster):
    return make_cluster()


def test_topics_are_created_once_and_described(cluster):
    admin, name = cluster.admin, cluster.name
    admin.create(name, 5, -1, {"cleanup.policy": "compact"})
    assert admin.partition_counts([name, f"{name}.absent"]) == {name: 2}
    assert admin.config(name)["cleanup.policy"] == "delete"
    assert admin.member_count(name) == 0
    assert uuid.UUID(admin.topic_ids([name])[name]).version == 4
    assert admin.offsets([], "end") == admin.partition_counts([]) == {}
    with pytest.raises(Stopped, match=r"(?i)replication"):
        admin.create(f"{name}.wide", 1, 50, {})


def test_messages_arrive_as_they_were_sent(make_cluster):
    cluster = make_cluster(config={"max.message.bytes": str(LARGEST_MESSAGE)})
    sent = [
        (b"key", b"\xff\x00", [("a", b"1"), ("a", b""), ("é", b"2")]),
        (b"key", None, []),
        (b"", b"", []),
        (None, b"x" * (LARGEST_MESSAGE - 1000), []),
    ]
    before = time.time()
    cluster.send([(cluster.name, 0, *message) for message in sent])
    found = cluster.read()
    assert [(m.key, m.value, list(m.headers or [])) for m in found] == sent
    assert [m.offset for m in found] == [0, 1, 2, 3]
    assert all(before - 1 <= m.timestamp / 1000 <= time.time() + 1 for m in found)


def test_a_header_may_have_no_value(cluster):
    cluster.send([(cluster.name, 0, None, b"a", (("bare", None),))])
    (message,) = cluster.read()
    assert [(name, value or None) for name, value in message.headers] == [("bare", None)]


def test_a_message_that_the_topic_refuses_is_not_dropped_in_silence(make_cluster):
    cluster = make_cluster(config={"max.message.bytes": "1000"})
    incompressible = Random(0).randbytes(5000)
    with pytest.raises(Stopped, match=r"(?i)too ?large"):
        cluster.transactions().commit(cluster.messages(incompressible), {cluster.first: 1}, cluster.grant())
    assert cluster.committed() == {}


def test_pausing_and_reopening_lose_and_repeat_nothing(cluster):
    values = [b"%0200d" % number for number in range(12_000)]
    cluster.send(cluster.messages(*values))
    reader, found = cluster.inbox.reader, []
    reader.add(cluster.first, 0)
    for _ in range(200):
        time.sleep(0.1)  # the client fetches ahead
        reader.pause(cluster.first, True)
        assert reader.poll(0.01) == {}
        assert reader.position(cluster.first) == len(found)
        if len(found) == len(values):
            break
        reader.pause(cluster.first, False)
        found += [message.value for message in reader.poll(0.5).get(cluster.first, [])]
    assert found == values
    reader.pause(cluster.first, False)
    reader.remove(cluster.first)
    assert cluster.values(11_000) == values[11_000:]
    assert cluster.values(5) == values[5:]


def test_reading_finishes_on_markers_and_aborted_messages(cluster):
    grant, transactions = cluster.grant(), cluster.transactions()
    transactions.commit(cluster.messages(b"kept"), {cluster.first: 1}, grant)
    cluster.leave_open(transactions, b"aborted", b"aborted")
    cluster.transactions().open()
    eventually(lambda: cluster.edge("stable") == 5)
    for start in range(5):
        assert cluster.values(start) == ([] if start else [b"kept"])
        assert cluster.inbox.next_offset(cluster.first) == 5


def test_reading_finishes_on_what_compaction_removed(make_cluster):
    compact = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    cluster = make_cluster(config=compact)
    cluster.send(cluster.messages(b"kept", key=b"a") + cluster.messages(b"old", b"old", key=b"b"))
    for key in (b"b", b"c"):
        time.sleep(0.3)  # only a closed segment is compacted
        cluster.send(cluster.messages(b"new", key=key))
    eventually(lambda: [message.offset for message in cluster.read()] == [0, 3, 4], what="compaction")
    assert cluster.values(1) == [b"new", b"new"]
    cluster.inbox.open(cluster.first, 0, 1000)
    steps = [message or cluster.inbox.poll(0.1) for message in cluster.inbox.until(cluster.first, 3)]
    assert [message.value for message in steps if message] == [b"kept"]


def test_an_open_transaction_does_not_hide_newer_state(cluster):
    grant = cluster.grant()
    cluster.leave_open(cluster.transactions("dead"), b"never")
    cluster.transactions("live").commit(cluster.messages(b"newer"), {cluster.first: 1}, grant)
    eventually(lambda: cluster.edge("end") == 3)
    assert cluster.edge("stable") == 0
    queue = cluster.inbox.open(cluster.first, 0, 1000)
    for _ in range(5):
        cluster.inbox.poll(0.1)
    assert not queue and cluster.inbox.next_offset(cluster.first) == 0
    abort = threading.Timer(0.5, cluster.transactions("dead").open)
    abort.start()
    assert cluster.values() == [b"newer"]
    abort.join()


def test_a_deleted_offset_is_out_of_range(cluster):
    cluster.send(cluster.messages(b"0", b"1", b"2"))
    with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=cluster.bootstrap)) as admin:
        admin.delete_records({kafka.TopicPartition(*cluster.first): 2})
    assert cluster.edge("start") == 2
    with pytest.raises(OutOfRange):
        cluster.read(1)
    time.sleep(0.5)  # time for the client to meet the same error again, which must not outlive this read
    assert cluster.values(2) == [b"2"]


def test_a_restart_aborts_and_fences_its_predecessor(make_cluster):
    cluster = make_cluster(transaction_timeout="5m")  # so that the abort cannot be the timeout's
    grant = cluster.grant()
    zombie = cluster.leave_open(cluster.transactions(), b"old")
    zombie.send_offsets({cluster.partitions[1]: 7}, grant.proof)
    cluster.transactions().commit(cluster.messages(b"new"), {cluster.first: 1}, grant)
    with pytest.raises(Unavailable):
        zombie.commit()
    assert cluster.values() == [b"new"]
    assert cluster.committed() == {cluster.first: 1}


def test_offsets_that_are_absent_or_gone_are_left_out(cluster):
    assert cluster.committed() == {}
    member = cluster.member()
    cluster.transactions().commit(cluster.messages(b"a"), {cluster.first: 0}, *settled(member))
    assert cluster.committed() == {cluster.first: 0}
    assert cluster.admin.member_count(cluster.name) == 1
    member.close()
    assert cluster.admin.member_count(cluster.name) == 0
    assert cluster.values() == [b"a"]
    assert cluster.committed() == {cluster.first: 0}  # neither reading nor leaving commits
    with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=cluster.bootstrap)) as admin:
        admin.delete_groups([cluster.name])  # what expiry does
    assert cluster.committed() == {}


def test_offsets_are_read_only_once_no_transaction_can_change_them(cluster):
    grant, transactions = cluster.grant(), cluster.transactions()
    transactions.commit(cluster.messages(b"a"), {cluster.first: 1}, grant)
    producer = cluster.leave_open(transactions, b"b")
    producer.send_offsets({cluster.first: 2}, grant.proof)
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(cluster.committed)
        time.sleep(1)
        producer.commit()
        assert asked.result() == {cluster.first: 2}


def test_a_stale_commit_is_refused_and_leaves_nothing_to_the_next(cluster):
    member, transactions = cluster.member(), cluster.transactions()
    (stale,) = settled(member)
    fresh, _ = settled(member, cluster.member())
    with pytest.raises(Unavailable) as refusal:
        transactions.commit(cluster.messages(b"stale"), {cluster.partitions[1]: 9}, stale)
    assert refusal.type is Unavailable  # not in doubt
    transactions.commit(cluster.messages(b"fresh"), {cluster.first: 1}, fresh)
    assert cluster.values() == [b"fresh"]
    assert cluster.committed() == {cluster.first: 1}


def test_a_tenure_lasts_while_the_partition_stays(cluster):
    member, transactions = cluster.member(), cluster.transactions()
    (alone,) = settled(member)
    other = cluster.member()
    shared, _ = settled(member, other)
    (kept,) = shared.tenures
    other.close()
    (again,) = settled(member)
    assert alone.tenures[kept] == shared.tenures[kept] == again.tenures[kept]
    assert alone.tenures[1 - kept] != again.tenures[1 - kept]
    transactions.commit(cluster.messages(b"a"), {cluster.first: 1}, again)
    assert cluster.committed() == {cluster.first: 1}


def test_a_generation_that_moves_nothing_renews_the_proof(make_cluster):
    cluster = make_cluster(partitions=1)
    member = cluster.member()
    (before,) = settled(member, partitions=1)
    idle = cluster.member()
    assert eventually(lambda: idle.grant).tenures == {}
    after = eventually(lambda: (grant := member.grant) and identity(grant) != identity(before) and grant)
    assert after.tenures == before.tenures
    cluster.transactions().commit(cluster.messages(b"a"), {cluster.first: 1}, after)
    assert cluster.values() == [b"a"]


def test_a_join_that_ends_between_two_polls_is_kept(cluster):
    member = cluster.member()
    settled(member)
    slow = cluster.keep(cluster.transport.group(cluster.name, cluster.name))
    grant = eventually(lambda: time.sleep(0.5) or ((grant := slow.poll()) and grant.tenures and grant), 40)
    for _ in range(3):
        time.sleep(0.5)
        assert slow.poll() == grant


def test_an_evicted_member_cannot_commit_and_starts_new_tenures(cluster):
    command = [sys.executable, "-m", "tests.kafka.member", cluster.bootstrap, cluster.client, cluster.name]
    pipe = subprocess.PIPE
    frozen = cluster.closing.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
    cluster.closing.callback(frozen.kill)
    said = []

    def hear(wanted):
        while not any(map(wanted, said)):
            said.append(json.loads(frozen.stdout.readline()))
        return next(filter(wanted, said))

    before = hear(lambda line: line.get("tenures"))["tenures"]
    frozen.send_signal(signal.SIGSTOP)
    successor = cluster.member()
    cluster.transactions().commit(cluster.messages(b"successor"), {cluster.first: 1}, *settled(successor))
    successor.close()
    print("first", file=frozen.stdin, flush=True)
    frozen.send_signal(signal.SIGCONT)
    assert hear(lambda line: "commit" in line) == {"commit": "Unavailable"}

    after = hear(lambda line: line.get("tenures") not in (None, {}, before))["tenures"]
    assert after.keys() == before.keys() and all(after[number] != before[number] for number in after)
    print("latest", file=frozen.stdin, flush=True)
    hear(lambda line: line.get("commit") == "done")
    assert all(line["fenced"] for line in said if "tenures" in line)
    assert cluster.values() == [b"successor", b"latest"]


def test_the_two_clients_can_share_a_group(broker, cluster):
    member = cluster.member()
    settled(member)
    (other,) = set(CLIENTS) - {cluster.client}
    cluster.transport = open_transport(Kafka(broker, other, session_timeout="6s"))
    _, joined = settled(member, cluster.member())
    cluster.transactions().commit(cluster.messages(b"a"), {cluster.first: 1}, joined)
    assert cluster.values() == [b"a"]


def test_a_key_goes_where_the_java_partitioner_puts_it(make_cluster):
    cluster = make_cluster(partitions=5)
    keys = [f"clé-{number}" for number in range(200)]
    cluster.send([(cluster.name, partition_of(key, 5), key.encode(), b"ours", None) for key in keys])
    theirs = confluent_kafka.Producer({"bootstrap.servers": cluster.bootstrap, "partitioner": "murmur2"})
    for key in keys:
        theirs.produce(cluster.name, b"theirs", key.encode())
    assert theirs.flush(30) == 0
    for partition in cluster.partitions:
        found = cluster.read(partition=partition)
        ours = {message.key for message in found if message.value == b"ours"}
        assert ours and ours == {message.key for message in found if message.value == b"theirs"}


def test_options_reach_the_client(make_cluster):
    cluster = make_cluster(options={"compression": {"type": "gzip"}}, config={"max.message.bytes": "2000"})
    cluster.send(cluster.messages(b"x" * 100_000))  # fits only if it is compressed
    assert cluster.values() == [b"x" * 100_000]


@pytest.mark.parametrize(
    "name", ["lingerr_ms", "isolation.level", "enable_auto_commit", "acks", "topic.auto.offset.reset"]
)
def test_an_unknown_or_guarded_option_is_refused_by_name(broker, client, name):
    with pytest.raises(Refused, match=name):
        open_transport(Kafka(broker, client, options={name: "1"})).admin()


@pytest.mark.parametrize("name", ["linger.ms", "compression.type"])
def test_an_option_with_a_bad_value_is_refused(broker, client, name):
    with pytest.raises(Refused, match=r"kafka\.options"):
        open_transport(Kafka(broker, client, options={name: "plenty"})).producer(None)


@pytest.fixture(scope="module")
def outage():
    """For each client, a transaction that was about to commit when its broker died."""
    try:
        doomed = JarBroker()
    except NoBroker as reason:
        without_broker(reason)
    with doomed, contextlib.ExitStack() as closing:
        ready = {}
        for client in CLIENTS:
            cluster = Cluster(
                closing, doomed.bootstrap, client, transaction_timeout="4s", connect_timeout="4s"
            )
            member, idle, transactions = (
                cluster.member(),
                cluster.transactions("idle"),
                cluster.transactions(),
            )
            ready[client] = SimpleNamespace(
                cluster=cluster, member=member, idle=idle, grant=settled(member)[0]
            )
            ready[client].admin = cluster.keep(cluster.transport.admin())  # an admin serves one thread
            idle.open()
            ready[client].producer = cluster.leave_open(transactions, b"a")
        doomed.kill()
        yield ready


@pytest.mark.timeout(120)
@pytest.mark.slow
def test_no_call_waits_for_ever_on_a_broker_that_is_down(outage, client):
    down = outage[client]
    cluster = down.cluster
    calls = [
        down.producer.commit,
        lambda: down.idle.commit(cluster.messages(b"b"), {cluster.first: 1}, down.grant),
        cluster.transactions("new").open,
        cluster.committed,
        lambda: cluster.edge("end"),
        lambda: down.admin.partition_counts([cluster.name]),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        failures = [future.exception() for future in [pool.submit(call) for call in calls]]
    assert [type(failure) for failure in failures] == [Unavailable] * len(calls)
    assert down.member.grant in (None, down.grant)  # an outage does not end the membership's thread
