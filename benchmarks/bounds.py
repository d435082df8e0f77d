"""Memory and time under heavy input, and CPU under none: `python -m benchmarks.bounds [PART...]`. For Linux."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.speed import ONE_THREAD, header, parse, row, verdict
from streamcp.conformal.exact import RidgeRegressor
from tests.support import burdens
from tests.support.broker import any_broker, free_port
from tests.support.pipeline import REAL, Pipeline, status_of

CLIENTS = ("confluent", "kafka-python")
MOST_MEGABYTES, MOST_IDLE, SLOW_RECORD = 600, 0.02, 0.6


def pipelines(folder, bootstrap, **sections):
    """One for each client, with the default intervals and not the tests' quick ones."""
    for client in CLIENTS:
        with contextlib.closing(Pipeline(folder, bootstrap)) as pipeline:
            pipeline.sections, pipeline.env = {}, pipeline.env | ONE_THREAD
            kafka = {"bootstrap": bootstrap, "client": client}
            pipeline.configure(kafka=kafka, fields={"target": "y", "key": "shop"}, **sections)
            yield client, pipeline


def backlog(folder, bootstrap, options):
    for client, pipeline in pipelines(folder, bootstrap):
        burdens.publish(
            pipeline, burdens.large_rows(options.records), partitions=4, codec="lz4", run=options.records // 4
        )
        started, worker = time.monotonic(), pipeline.start(program=REAL).wait_for("is ready")
        pipeline.wait_for("outcomes", options.records, seconds=600)
        peak, work = burdens.peak_of(worker), f"A backlog of {options.records:,} records of 50 kB, `{client}`"
        figure = f"{peak:,.0f} MB, {time.monotonic() - started:.0f} s"
        yield work, figure, f"under {MOST_MEGABYTES} MB", peak < MOST_MEGABYTES


def idle(folder, bootstrap, options):
    for client, pipeline in pipelines(folder, bootstrap):
        burdens.publish(pipeline, burdens.slow_rows(100), partitions=4)
        process = psutil.Process(pipeline.start(program=REAL).wait_for("is ready").process.pid)
        pipeline.wait_for("outcomes", 100)
        time.sleep(2)
        share = process.cpu_percent(options.seconds) / 100
        yield (
            f"An idle worker, `{client}`",
            f"{share:.1%} of a core",
            f"under {MOST_IDLE:.0%}",
            share < MOST_IDLE,
        )


def slow(folder, bootstrap, options):
    address = f"127.0.0.1:{free_port()}"
    ops = {"listen": address, "stalled_after": "5s"}
    for client, pipeline in pipelines(folder, bootstrap, model=burdens.SLOW_MODEL, ops=ops):
        pipeline.env["STALL_SECONDS"] = str(SLOW_RECORD)
        burdens.publish(pipeline, burdens.slow_rows(256))
        worker = pipeline.start(program=REAL).wait_for("is ready")
        until, healthy = time.monotonic() + options.seconds, True
        while time.monotonic() < until:
            healthy &= status_of(address, "/healthz") == 200
            time.sleep(0.5)
        committed, asked = len(pipeline.read("predictions")), time.monotonic()
        worker.process.terminate()
        with contextlib.suppress(psutil.TimeoutExpired):
            psutil.Process(worker.process.pid).wait(10)
        stop = time.monotonic() - asked
        figure = (
            f"{committed} committed in {options.seconds:g} s, {'healthy' if healthy else 'unhealthy'}, "
            f"{'stops in' if stop < 10 else 'not stopped after'} {stop:.1f} s"
        )
        met = committed > 0 and healthy and stop < 5
        yield (
            f"A model at {SLOW_RECORD} s a record, `{client}`",
            figure,
            "commits, healthy, stops in 5 s",
            met,
        )


def parquet(folder, bootstrap, options):
    burdens.write_huge_cells(path := folder / "huge.parquet")
    started, done = time.monotonic(), burdens.replay_under_a_cap(path, folder / "out")
    work = f"{path.stat().st_size / 1000:.1f} kB of Parquet, with a cell of 30 MB in 100 of its 200 rows"
    figure, rejected = "fails", 0
    if not done.returncode:
        rejected = (folder / "out/rejected.jsonl").read_text().count('"too_large"')
        peak = burdens.megabytes_at_peak(done.stderr)
        figure = f"{rejected} rejected, {peak:,.0f} MB, {time.monotonic() - started:.1f} s"
    yield work, figure, "100 rejected under a 1 GiB cap", rejected == 100


def ridge(folder, bootstrap, options):
    for values, count in ((40, 80), (300, 1200)):  # the first loads the kernels
        model, started = RidgeRegressor(), time.process_time()
        for x, y in burdens.rows_with_categories(values, count):
            model.observe(model.predict_region(x), y)
    yield (
        "`ridge`, 300 text values in 1,200 rows",
        f"{time.process_time() - started:.1f} s of CPU",
        "none",
        True,
    )


PARTS = {"backlog": backlog, "idle": idle, "slow": slow, "parquet": parquet, "ridge": ridge}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20_000, help="in the backlog")
    parser.add_argument("--seconds", type=float, default=10, help="of watching an idle or a slow worker")
    options, passed = parse(parser, PARTS), True
    header("Work", "Measured", "Target", "Result")
    with any_broker() as bootstrap, tempfile.TemporaryDirectory() as folder:
        for part in options.parts:
            for work, figure, target, met in PARTS[part](Path(folder), bootstrap, options):
                row(work, figure, target, "" if target == "none" else verdict(met))
                passed &= met
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
