import gzip

import pytest

from tests.support.data import data_file


@pytest.mark.parametrize(
    "late", [pytest.param([], marks=pytest.mark.long), ["--delay", "100"]], ids=["inline", "late"]
)
def test_the_bike_log_through_a_restart_equals_its_replay(make_pipeline, late):
    log = data_file("bike_hour.csv.gz")
    ignored = ["instant", "dteday", "casual", "registered"]
    pipeline = make_pipeline(fields={"target": "cnt", "ignore": ignored}, kafka={"partitions": 3})
    expected = pipeline.replay(log, *late)
    assert len(expected["outcomes"]) == len(gzip.decompress(log.read_bytes()).splitlines()) - 1
    assert expected["alerts"]

    # The first worker is slowed, so that it cannot finish before it is stopped.
    pipeline.command("feed", log, "--config", pipeline.config, *late)
    first = pipeline.start(program=("-m", "tests.support.slow_worker"))
    pipeline.wait_for("outcomes", 1000)
    first.stop()
    assert len(pipeline.read("outcomes")) < len(expected["outcomes"])
    second = pipeline.start()
    pipeline.wait_for("outcomes", len(expected["outcomes"]))
    second.stop()

    for output, lines in expected.items():
        printed = pipeline.command("tail", pipeline.config, output, "--from-start", "--until-end").stdout
        assert printed.encode().splitlines() == lines
