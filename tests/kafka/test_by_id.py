import json
from random import Random

from streamcp.kafka.state.reading import read_state
from tests.kafka.small import assert_equals
from tests.support.pipeline import eventually


def publish(pipeline, role, rows):
    with pipeline.link() as link:
        link.topics.create_inputs(link.admin)
        producer = link.transport.producer(None)
        producer.send([(f"{pipeline.name}.{role}", 0, None, json.dumps(row).encode(), None) for row in rows])
        producer.close()


def test_labels_find_their_keys_after_a_crash_and_idle_keys_leave_the_state(make_pipeline):
    pipeline = make_pipeline(
        fields={"target": "y", "key": "city", "time": "at"},
        labels={"id": "trip", "target": "took", "settle_all": True, "grace": "1ms"},
        limits={"key_idle": 2000},
        kafka={"labels": "NAME.labels", "partitions": 1},
    )
    rng = Random(0)

    def legs(trips, city):
        return [
            {"id": trip, "city": city(trip, leg), "at": 2 * trip + leg} for trip in trips for leg in (0, 1)
        ]

    publish(pipeline, "examples", legs(range(500), lambda trip, leg: f"old{(trip + leg) % 5}"))
    worker = pipeline.start()
    pipeline.wait_for("predictions", 1000)
    worker.kill()  # its successor has seen none of these ids, and 500 to 599 have no example yet
    publish(pipeline, "labels", [{"trip": trip, "took": rng.random()} for trip in range(600)])
    publish(pipeline, "labels", [{"trip": f"stray{n}", "took": 0} for n in range(300)])
    worker = pipeline.start()
    pipeline.wait_for("outcomes", 1000)
    publish(pipeline, "examples", legs(range(500, 2000), lambda *_: "new"))
    pipeline.wait_for("outcomes", 1200)
    pipeline.wait_for("predictions", 4000)
    eventually(lambda: any(b"labels_unmatched" in alert for alert in pipeline.read("alerts")))
    worker.kill()
    worker = pipeline.start().wait_for("is ready")

    def old_keys():
        with pipeline.link() as link:
            return [name for name in link.inbox.finish(read_state(link, 0)).values if b'["keys","old' in name]

    worker.stop()
    pipeline.configure(kafka={"snapshot_interval": "1s"})  # a key's tombstones go with its next snapshot
    worker = pipeline.start()
    publish(pipeline, "examples", legs(range(2000, 3100), lambda *_: "new"))  # the stream's time goes on
    eventually(lambda: not old_keys(), what="the idle keys' tombstones")
    worker.stop()
    assert len(pipeline.read("outcomes")) == 1200 and pipeline.read("rejected") == []
    assert_equals(pipeline, pipeline.replay("--from-kafka"))
