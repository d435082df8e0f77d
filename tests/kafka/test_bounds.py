"""Large records and slow models."""

from types import SimpleNamespace

import pytest

from streamcp.kafka.client.inbox import QUEUED_BYTES, Inbox
from streamcp.kafka.client.transport import Message, Partition
from streamcp.kafka.commands.maintenance import stored_contents
from streamcp.kafka.slicing import Slicing
from streamcp.kafka.wire import BATCH_ENTRIES
from tests.kafka.small import FIELDS, assert_equals
from tests.support import burdens
from tests.support.broker import free_port
from tests.support.pipeline import REAL, eventually, status_of


@pytest.mark.parametrize("client", ["kafka-python", pytest.param("confluent", marks=pytest.mark.long)])
def test_a_backlog_of_large_records_stays_under_600_megabytes(make_pipeline, client):
    pipeline = make_pipeline(client, fields=FIELDS, kafka={"partitions": 2})
    burdens.publish(pipeline, burdens.large_rows(12_000), partitions=8, codec="lz4", run=1500)
    worker = pipeline.start(program=REAL).wait_for("is ready")
    pipeline.wait_for("outcomes", 1500)  # by now, all that waits in the other partitions could be fetched
    assert burdens.peak_of(worker) < 600


def test_fetching_rests_while_a_queue_holds_its_share_of_bytes():
    partition, value, paused, offsets = Partition("t", 0), bytes(QUEUED_BYTES // 8), {}, iter(range(100))

    def poll(_):
        return {} if paused.get(partition) else {partition: [Message(next(offsets), 0, None, value)]}

    inbox = Inbox(SimpleNamespace(add=lambda *_: None, pause=paused.__setitem__, poll=poll), 1)
    queue = inbox.open(partition, 0, 1000)
    for _ in range(20):
        inbox.poll(0)
    assert len(queue) == 9
    for _ in range(7):
        queue.popleft()
    inbox.poll(0)
    assert [message.offset for message in queue] == [7, 8, 9]


def test_slices_grow_to_whole_messages_and_outlast_a_run_of_quick_entries():
    slicing = Slicing()
    assert slicing.size == 1
    slicing.note(3000, 0.03)
    assert slicing.size == BATCH_ENTRIES
    slicing.note(1, 0.6)
    slicing.note(BATCH_ENTRIES, 0.003)
    assert slicing.size == 1


def entries_done(pipeline):
    """Of the log's first message, if the cursor is inside it."""
    with pipeline.link() as link:
        (contents,) = stored_contents(link)
        return next(lane.next_entry for name, lane in contents.cursor.lanes.items() if name == "keys")


def test_a_slow_model_commits_within_a_batch_through_a_stop_a_reset_and_a_kill(make_pipeline):
    address = f"127.0.0.1:{free_port()}"
    pipeline = make_pipeline(
        "confluent",
        fields=FIELDS,
        model=burdens.SLOW_MODEL,
        kafka={"partitions": 1, "worker": "only"},
        ops={"listen": address, "stalled_after": "3s"},
    )
    # The rejections have no key, so no snapshot keeps them from being sent again.
    burdens.publish(pipeline, ([] if row["id"] % 4 == 1 else row for row in burdens.slow_rows(200)))

    def start(seconds):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(pipeline.env, "STALL_SECONDS", str(seconds))
            return pipeline.start().wait_for("is ready")

    def has_predicted(count):
        assert status_of(address, "/healthz") == 200
        return len(pipeline.read("predictions")) >= count

    worker = start(0.6)
    eventually(lambda: has_predicted(6))
    worker.stop()
    stopped_at = entries_done(pipeline)
    assert 0 < stopped_at < 200
    assert_equals(pipeline, pipeline.replay("--from-kafka"))

    pipeline.command("state", "reset", pipeline.config, "--all")
    worker = start(0.3)
    eventually(lambda: has_predicted(stopped_at + 3))
    worker.kill()
    worker = start(0)
    pipeline.wait_for("outcomes", 150)
    worker.stop()
    assert (len(pipeline.read("predictions")), len(pipeline.read("rejected"))) == (150, 50)
    assert_equals(pipeline, pipeline.replay("--from-kafka"))
