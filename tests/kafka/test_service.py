"""The reader, a rollout and `status` on a real broker, through a worker's kill and restart."""

import io
import json
import math
import os
import runpy
import threading
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pytest

from streamcp.kafka import Reader
from tests.support.pipeline import Pipeline, by_key, eventually

QUOTES = Path(__file__).parents[2] / "consumers" / "quotes"
both_clients = pytest.mark.parametrize("client", ["kafka-python", "confluent"])


def events(pipeline, output):
    return list(map(json.loads, pipeline.read(output)))


def status(pipeline, exit_status):
    return json.loads(pipeline.command("status", pipeline.config, "--json", status=exit_status).stdout)


def post(application, path, **body):
    data, said = json.dumps(body).encode(), []
    request = {"PATH_INFO": path, "CONTENT_LENGTH": len(data), "wsgi.input": io.BytesIO(data)}
    return json.loads(application(request, lambda status, _: said.append(status))[0]) | {"status": said[0]}


@both_clients
def test_served_regions_a_promotion_and_the_status_outlast_a_kill(make_pipeline, client):
    sections = tomllib.loads((QUOTES / "quotes.toml").read_text())
    del sections["name"], sections["kafka"]
    sections["conformal"]["bounds"] = [0, 1000]
    sections["fields"] |= {"challengers": ["rival"], "model_version": "build"}
    pipeline, rng, answers = make_pipeline(client, **sections, kafka={"partitions": 2}), Random(0), {}
    worker = pipeline.start().wait_for("is ready")

    def order(id, reader, late=0):
        minutes = 100 + rng.gauss(0, 5)
        record = {
            "order": id,
            "city": "ab"[id % 2],
            "build": "v1",
            "estimate": 100,
            "rival": minutes + rng.gauss(0, 1),
        }
        answers[str(id)] = reader.predict(record).as_dict(), minutes + late
        reader.label({"order": id, "minutes": minutes + late})

    def send(reader, ids, late=0):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda id: order(id, reader, late), ids))

    def caught_up(reader, outcomes):
        pipeline.wait_for("outcomes", outcomes)
        now = time.time()
        eventually(lambda: time.time() - reader.staleness > now, what="a fresh copy")

    with Reader(pipeline.config, wait=60) as reader:
        send(reader, range(300))
        caught_up(reader, 300)
        worker.kill()
        send(reader, range(300, 500))
        assert not answers["499"][0]["warming_up"] and reader.flush()
        worker = pipeline.start()
        caught_up(reader, 500)
        now = status(pipeline, 0)
        assert (now["workers"], now["keys"], {key["key"] for key in now["worst_keys"]}) == (1, 2, {"a", "b"})
        assert [alert["kind"] for alert in now["incidents"]].count("challenger_better") == 2
        worker.stop()
        assert status(pipeline, 3)["verdict"] == "not_judged"

        pipeline.configure(fields={"prediction": "rival", "challengers": []})
        worker = pipeline.start()
        caught_up(reader, 500)
        send(reader, range(500, 600))
        lower, upper = answers["500"][0]["regions"][0]["intervals"][0]
        assert 2 < upper - lower < 6  # the rival's own width, from its first answer
        caught_up(reader, 600)
        send(reader, range(600, 800), late=50)
        caught_up(reader, 800)
        assert reader.lost == reader.buffered == 0
    worker.stop()
    assert "critical: under_coverage" in pipeline.command("status", pipeline.config, status=3).stdout
    assert not pipeline.read("rejected")
    for event in events(pipeline, "predictions"):
        assert event["regions"] == answers[event["id"]][0]["regions"]
    for event in events(pipeline, "outcomes"):
        (lower, upper), y = answers[event["id"]][0]["regions"][0]["intervals"][0], answers[event["id"]][1]
        assert bool(event["missed"]) == (not lower <= y <= upper)
    replayed = pipeline.replay("--from-kafka")
    for output in ("predictions", "outcomes", "alerts"):
        assert by_key(replayed[output]) == by_key(pipeline.read(output))


@both_clients
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_web_handler_answers_on_both_sides_of_a_fork_and_each_record_goes_once(make_pipeline, client):
    sections = tomllib.loads((QUOTES / "quotes.toml").read_text())
    pipeline = make_pipeline(
        client, fields=sections["fields"], labels=sections["labels"], kafka={"partitions": 1}
    )
    with Reader(pipeline.config, wait=0) as reader:
        application = runpy.run_path(QUOTES / "app.py")["application_for"](reader)
        assert post(application, "/quote", order=1, city="Lyon", km=4)["prediction"] == 20
        assert reader.flush(60)
        post(application, "/delivered", order=1, minutes=23)
        if not (child := os.fork()):
            os._exit(not (post(application, "/quote", order=2, city="Lyon", km=1) and reader.flush(60)))
        assert os.waitpid(child, 0)[1] == 0
        assert post(application, "/quote", city="Lyon", km=4) == {
            "error": "order: no value",
            "status": "400 Bad Request",
        }
    assert sorted(event["order"] for event in events(pipeline, "examples")) == [1, 1, 2]


@both_clients
def test_without_a_broker_it_answers_and_counts_what_its_buffer_cannot_hold(tmp_path, client):
    pipeline = Pipeline(
        tmp_path,
        "127.0.0.1:1",
        client,
        fields={"target": "y", "prediction": "p"},
        kafka={"connect_timeout": "1s"},
    )
    reader = Reader(pipeline.config, wait=0, buffer=3)
    answers = [reader.predict({"p": 1}) for _ in range(5)]
    assert all(answer.region.unbounded and answer.staleness == math.inf for answer in answers)
    assert (reader.buffered, reader.lost) == (3, 2)
    reader.close(timeout=0)
    assert reader.lost == 5
    eventually(
        lambda: not any(own.name.startswith("streamcp: ") for own in threading.enumerate()),
        what="its threads to end",
    )
