"""Each default limit is overrun in a process with capped memory and CPU time."""

import json
import resource
import subprocess
import sys

import pytest

from streamcp.engine import Stopped
from tests.engine.driving import Pipeline, joined


def overruns():
    def last(pipeline):
        return pipeline.rejected[-1]["message"]

    classes = {"task": "classification"}
    yield "limits.record_bytes", last(Pipeline().send(b'{"x":"' + b"a" * 100_000_000 + b'"}'))
    yield "limits.nesting", last(Pipeline().send(b'{"x":' + b"[" * 400_000 + b"]" * 400_000 + b"}"))
    yield "limits.nesting", last(Pipeline().send(b'{"x":' * 100 + b"1" + b"}" * 100))
    yield "limits.features", last(Pipeline().send({"x": [0] * 300_000}, {f"f{n}": n for n in range(50_000)}))
    yield "limits.name_length", last(Pipeline().send({"id": "a" * 900_000}))
    shops = ({"shop": f"s{n}", "guess": 0, "y": 1} for n in range(1100))
    yield (
        "limits.categories",
        last(Pipeline({"prediction": "guess"}, conformal={"mondrian": "shop"}).send(*shops)),
    )
    many = {"chances": {f"c{n}": 0 for n in range(50_000)}}
    yield "limits.classes", last(Pipeline({"prediction": "chances"}, model=classes).send(many))
    yield "limits.classes", last(Pipeline(model=classes).send(*({"y": f"c{n}"} for n in range(1001))))
    # These two defaults take gigabytes to reach, by design.
    waiting = joined(labels={"max_pending": 1000}).send(*({"id": n} for n in range(3000)))
    yield "labels.max_pending", last(waiting.send({"id": 0, "y": 1}))
    try:
        Pipeline({"key": "k"}, limits={"keys": 2000}).send(*({"k": n, "y": 1} for n in range(2001)))
    except Stopped as stop:
        yield "limits.keys", str(stop)


@pytest.mark.slow
def test_each_limit_is_named():
    done = subprocess.run([sys.executable, "-m", __name__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    found = json.loads(done.stdout)
    assert len(found) == 10 and [limit for limit, message in found if limit not in message] == []


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))  # with room to compile the kernels
    print(json.dumps(list(overruns())))
