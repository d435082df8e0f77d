"""Inputs that are heavy in bytes or in time, for the tests of bounds and for their benchmark."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import duckdb
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

SLOW_MODEL = {"kind": "tests.support.awkward_models:Stalling"}
_CAPPED = (
    "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)); "
    "from streamcp.cli import main; status = main(); "
    "print(*(s for s in open('/proc/self/status') if 'VmHWM' in s), file=sys.stderr); sys.exit(status)"
)


def publish(pipeline, rows, partitions=1, codec="none", run=1):
    """Each partition in turn gets `run` rows. Long runs make the later partitions wait for the earlier."""
    address, topic = {"bootstrap.servers": pipeline.settings.kafka.bootstrap}, f"{pipeline.name}.examples"
    admin = AdminClient(address)
    admin.create_topics([NewTopic(topic, partitions)])[topic].result(60)
    producer = Producer(address | {"compression.type": codec})
    for number, row in enumerate(rows):
        producer.produce(topic, json.dumps(row), partition=number // run % partitions)
        if number % 1000 == 999:
            producer.flush(60)
    assert not producer.flush(60)


def large_rows(count):
    """Of 50 kB each, which lz4 shrinks to about a tenth."""
    draw = random.Random(0)
    for n in range(count):
        yield {"id": n, "shop": f"s{n % 8}", "x": n % 7, "note": draw.randbytes(2500).hex() * 10, "y": n % 5}


def slow_rows(count):
    """The slow model rests over each."""
    return ({"id": n, "shop": f"s{n % 3}", "stall": 1, "y": n % 5} for n in range(count))


def megabytes_at_peak(status):
    """From the text of /proc/PID/status."""
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def peak_of(worker):
    return megabytes_at_peak(Path(f"/proc/{worker.process.pid}/status").read_text())


def write_huge_cells(path, rows=200, cell="repeat('a', 30000000)"):
    """Every second row has the cell, which a dictionary and zstd shrink to almost nothing."""
    duckdb.connect().execute(
        f"""COPY (SELECT (n % 5)::INT AS y, CASE WHEN n % 2 = 1 THEN cell END AS note
            FROM (SELECT {cell} AS cell), range({rows}) AS numbers(n)) TO '{path}' (FORMAT parquet,
            COMPRESSION zstd, STRING_DICTIONARY_PAGE_SIZE_LIMIT 100000000, DICTIONARY_SIZE_LIMIT 100)"""
    )


def replay_under_a_cap(path, out):
    """In a process that may have 1 GiB of data."""
    command = [sys.executable, "-c", _CAPPED, "replay", path, "--target", "y", "--out", out]
    return subprocess.run(command, capture_output=True, text=True)


def rows_with_categories(values, count):
    draw = random.Random(0)
    for number in range(count):
        x, shop = draw.random(), number % values
        yield {"x": x, "shop": f"s{shop}"}, 3 * x + shop % 7 + draw.gauss(0, 1)
