import csv
import gzip
import json

import pytest

from tests.kafka.small import assert_equals
from tests.support.data import data_file
from tests.support.pipeline import by_key, eventually


def test_labels_with_only_an_id_all_join_through_a_kill(make_pipeline, tmp_path):
    with gzip.open(data_file("taxis.csv.gz"), "rt") as file:
        trips = {f"trip-{number}": trip for number, trip in enumerate(csv.DictReader(file))}
    timed = []
    for id, trip in trips.items():
        example = {name: trip[name] for name in ("pickup", "pickup_borough", "distance", "passengers")}
        timed.append((trip["pickup"], example | {"id": id}))
        timed.append((trip["dropoff"], {"trip": id, "paid": trip["fare"]}))
    log = tmp_path / "taxis.jsonl"
    log.write_text("".join(json.dumps(event) + "\n" for _, event in sorted(timed, key=lambda pair: pair[0])))
    pipeline = make_pipeline(
        fields={"target": "fare", "key": "pickup_borough", "time": "pickup"},
        labels={"id": "trip", "target": "paid"},
        kafka={"labels": "NAME.labels", "partitions": 3},
    )
    pipeline.command("feed", log, "--config", pipeline.config)
    assert len(pipeline.read("examples")) == len(pipeline.read("labels")) == len(trips)

    # The first worker is slowed, so that it dies with work in flight.
    first = pipeline.start(program=("-m", "tests.support.slow_worker"))
    pipeline.wait_for("outcomes", 1)
    first.kill()
    assert 0 < len(pipeline.read("outcomes")) < len(trips)
    second = pipeline.start()
    pipeline.wait_for("outcomes", len(trips))
    second.stop()

    served = {output: pipeline.read(output) for output in ("predictions", "outcomes", "alerts")}
    joined = [(event["id"], event["key"], event["y"]) for event in map(json.loads, served["outcomes"])]
    expected = [(id, trip["pickup_borough"] or None, float(trip["fare"])) for id, trip in trips.items()]
    assert sorted(joined) == sorted(expected)
    assert len(served["predictions"]) == len(trips) and not pipeline.read("rejected")
    replayed = pipeline.replay("--from-kafka")
    for output, lines in served.items():
        assert by_key(lines) == by_key(replayed[output])


@pytest.mark.parametrize("codec", ["lz4", "snappy"])
def test_a_compressed_topic_is_served_as_its_log_is_replayed(make_pipeline, tmp_path, codec):
    with gzip.open(data_file("taxis.csv.gz"), "rt") as file:
        header, *trips = file.read().splitlines()
    assert header.startswith("pickup,")
    log = tmp_path / "taxis.csv"
    log.write_text("\n".join([header, *sorted(trips)]))
    features = ["distance", "passengers", "payment"]
    pipeline = make_pipeline(
        fields={"target": "fare", "key": "pickup_borough", "time": "pickup", "features": features}
    )
    with pipeline.link() as link:
        link.admin.create(link.topics.examples, 2, -1, {"compression.type": codec})
        eventually(lambda: link.admin.partition_counts([link.topics.examples]))
    pipeline.command("feed", log, "--config", pipeline.config)
    worker = pipeline.start()
    pipeline.wait_for("outcomes", len(trips))
    worker.stop()
    assert_equals(pipeline, pipeline.replay(log))
