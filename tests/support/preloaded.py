"""What `forked.py` has ready: the modules of a worker, and the kernels of its commonest pipelines."""

import confluent_kafka.admin  # noqa: F401
import kafka  # noqa: F401
import pytest  # noqa: F401 (a child imports the program that started it)

import streamcp.cli.run
import streamcp.kafka.worker
import streamcp.ops.operations  # noqa: F401
from streamcp.engine import Engine, Record, Settings
from streamcp.summary.coverage import CoverageTotals

_engine = Engine(Settings.from_dict({"fields": {"target": "y"}}))
for _at in range(300):
    CoverageTotals((0.1,), False).add(
        _engine.handle_many([Record(str(_at), {"x": _at * 7 % 11, "y": _at % 5})])
    )
