"""Whatever bytes come, each record is used or rejected, and a rejected one changes nothing."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamcp.engine import Engine, Record
from streamcp.engine.events import PREDICTIONS, REASONS, REJECTED
from tests.engine.driving import Pipeline, learnt, lines
from tests.engine.scenarios import records_of, settings_of

_ODD = [
    "",
    "NA",
    "inf",
    "1e400",
    "\ud800",
    "\0",
    "9999-12-31T23:59:59-23:59",
    "0001-01-01T00:00+23:00",
    "1_0",
    "²",
]
_SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(10**30), 10**30),
    st.floats(),
    st.text(max_size=8),
    st.sampled_from(_ODD),
)
_NAMES = st.sampled_from(
    [
        "y",
        "a",
        "b",
        "shop",
        "at",
        "id",
        "region",
        "guess",
        "chance",
        "chances",
        "after",
        "op",
        "before",
        "schema",
        "payload",
    ]
)
_JSON = st.recursive(
    _SCALARS,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(_NAMES | st.text(max_size=3), inner, max_size=4)
    ),
    max_leaves=6,
)
_GOOD = {"id": "new", "region": "north", "a": 1, "guess": 0, "chance": 0.5, "chances": {"high": 1}}
_RAW = st.one_of(
    st.binary(max_size=40),
    _JSON.map(lambda value: json.dumps(value).encode()),
    st.dictionaries(_NAMES, _SCALARS | _JSON, max_size=4).map(
        lambda changes: json.dumps(_GOOD | changes).encode()
    ),
    st.dictionaries(_NAMES, _SCALARS, max_size=3).map(lambda changes: json.dumps(_GOOD | changes).encode()),
)


@pytest.mark.parametrize(
    "scenario",
    ["auto-inline", "supplied-joined", "auto_classes-joined", "supplied_classes-inline", "ridge-inline"],
)
@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(_RAW, min_size=4, max_size=10))
@pytest.mark.long
def test_arbitrary_records_in_a_running_stream(scenario, strays):
    noisy, clean, good = (
        Engine(settings_of(scenario)),
        Engine(settings_of(scenario)),
        iter(records_of(scenario)),
    )
    for number, raw in enumerate(strays):
        some = [next(good) for _ in range(8)]
        assert lines(noisy, some) == lines(clean, some)
        record = Record(f"stray {number}", raw=raw)
        outputs = noisy.handle(record)
        events = [json.loads(output.to_json(), parse_constant=pytest.fail) for output in outputs]
        own = [
            e
            for o, e in zip(outputs, events, strict=True)
            if o.channel == REJECTED and e["position"] == record.position
        ]
        if own and own[0]["reason"] != "late_label":
            assert len(outputs) == 1 and own[0]["reason"] in REASONS and own[0]["message"]
        else:
            assert scenario.endswith("joined") or outputs[0].channel == PREDICTIONS
            clean.handle(record)
    assert learnt(noisy) == learnt(clean) or scenario.endswith("joined")
    rest = [next(good) for _ in range(30)]
    assert lines(noisy, rest) == lines(clean, rest)


def test_envelopes_give_what_their_rows_give():
    rows = [{"x": n % 7, "y": n % 5} for n in range(30)]
    change = [{"before": None, "after": row, "op": "c", "source": {"ts_ms": 1}} for row in rows]
    plain = Pipeline().send(*rows).predictions
    for wrapped in (
        change,
        [{"schema": {}, "payload": row} for row in rows],
        [{"schema": {}, "payload": c} for c in change],
    ):
        assert Pipeline().send(*wrapped).predictions == plain
    assert Pipeline().send({"before": rows[0], "after": None, "op": "d"}).reasons == ["no_row"]
