"""A value gives the same result in any wrapper, and a named field that cannot be used is never taken for absent."""

import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from streamcp.engine import Engine, Record
from tests.engine.driving import Pipeline, lines, settings

ROWS = [{"id": f"r{n}", "x": n % 7 + 0.25, "y": n % 5 + 0.5} for n in range(30)]


def in_base64(number):
    return base64.b64encode(round(100 * number).to_bytes(2, signed=True)).decode()


def connect(payload, **types):
    return {
        "schema": {"fields": [{"field": name, **kind} for name, kind in types.items()]},
        "payload": payload,
    }


def each_number(wrap):
    return lambda row: row | {"x": wrap(row["x"]), "y": wrap(row["y"])}


DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
WRAPPERS = {
    "Avro union": lambda row: (
        each_number(lambda value: {"double": value})(row) | {"id": {"string": row["id"]}}
    ),
    "MongoDB": lambda row: (
        each_number(lambda value: {"$numberDouble": str(value)})(row) | {"id": {"$oid": row["id"]}}
    ),
    "array of one": lambda row: row | {"y": [row["y"]]},
    "decimal comma": each_number(lambda value: str(value).replace(".", ",")),
    "VariableScaleDecimal": each_number(lambda value: {"scale": 2, "value": in_base64(value)}),
    "Connect decimal": lambda row: connect(each_number(in_base64)(row), x=DECIMAL, y=DECIMAL),
    "Connect decimal as a number": lambda row: connect(row, x=DECIMAL, y=DECIMAL),
    "Debezium decimal": lambda row: connect(
        {"before": None, "after": each_number(in_base64)(row), "op": "c"},
        after=connect(None, x=DECIMAL, y=DECIMAL)["schema"],
    ),
    "Debezium for MongoDB": lambda row: {"before": None, "after": json.dumps(row), "op": "c"},
    "Debezium in Avro's JSON": lambda row: {"before": None, "after": {"shop.trips.Value": row}, "op": "c"},
    "flattened Debezium": lambda row: row | {"__deleted": "false", "__source_ts_ms": len(row["id"])},
    "serialised twice": json.dumps,
}


@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_wrapper_changes_nothing(kind):
    wrapped, plain = Pipeline().send(*map(WRAPPERS[kind], ROWS)), Pipeline().send(*ROWS)
    assert (wrapped.predictions, wrapped.outcomes) == (plain.predictions, plain.outcomes)


def test_a_setting_that_names_one_wrapper_reads_them_all():
    pipeline = Pipeline({"target": "y.$numberDouble"}).send(
        {"y": {"$numberInt": "3"}}, {"y": {"$numberDouble": "1.5"}}
    )
    assert [outcome["y"] for outcome in pipeline.outcomes] == [3, 1.5]


@pytest.mark.parametrize("odd", [{"amount": 3, "unit": "s"}, [1, 2], '{"amount": 3}', {}])
@pytest.mark.parametrize("role", ["target", "time", "prediction"])
def test_an_object_in_a_named_field_is_rejected(role, odd):
    pipeline = Pipeline({role: "odd"}).send({"odd": odd, "y": 1})
    assert (len(pipeline.rejected), pipeline.predictions) == (1, [])


@pytest.mark.parametrize(
    "sections",
    [{"fields": {"key": "odd"}}, {"fields": {"model_version": "odd"}}, {"conformal": {"mondrian": "odd"}}],
)
def test_an_object_is_no_name(sections):
    assert Pipeline(**sections).send({"odd": {"a": 1, "b": 2}}).reasons == ["not_a_name"]


def test_one_value_where_the_settings_expect_an_object_is_rejected():
    pipeline = Pipeline({"target": "y.value"}).send({"y": {"value": 1}}, {"y": None}, {"y": 2})
    assert (len(pipeline.predictions), pipeline.reasons) == (2, ["not_a_number"])


def test_an_array_of_records_gets_advice():
    assert "one record a message" in Pipeline().send(ROWS).rejected[0]["message"]


@pytest.mark.parametrize("mark", [{"__deleted": "true"}, {"__deleted": True}, {"__op": "d"}])
def test_a_flattened_delete_is_no_example(mark):
    assert Pipeline().send(ROWS[0] | mark).reasons == ["no_row"]


@pytest.mark.parametrize(
    "written",
    [
        "2025-03-13 08:00:00 UTC",
        "2025-03-13 08:00:00 +0000 UTC",
        "2025-03-13T09:00:00+01:00[Europe/Madrid]",
        "2025-03-13T09:00:00[Europe/Madrid]",
        "Thu, 13 Mar 2025 08:00:00 GMT",
        "Thu Mar 13 2025 09:00:00 GMT+0100 (Central European Standard Time)",
        "13/Mar/2025:01:00:00 -0700",
        "13.03.2025 8.00",
        "3/13/25 8:00 AM",
        20250313080000,
        [2025, 3, 13, 8, 0],
        {"$date": {"$numberLong": "1741852800000"}},
        {"long": 1741852800000},
    ],
    ids=str,
)
def test_times(written):
    assert Pipeline({"time": "t"}).send({"t": written}).predictions[0]["time"] == "2025-03-13T08:00:00Z"


@pytest.mark.parametrize("kind", ["org.apache.kafka.connect.data.Date", "io.debezium.time.Date"])
def test_a_connect_date_is_days_since_1970(kind):
    pipeline = Pipeline({"time": "t"}).send(connect({"t": 20089}, t={"name": kind}))
    assert pipeline.predictions[0]["time"] == "2025-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("row", "advice", "log"),
    [
        ({"t": 20089}, "log.time_format", {"time_format": "days"}),
        ({"t": "01/02/2025"}, "log.time_format", {"time_format": "%d/%m/%Y"}),
        ({"y": "1,234"}, "log.decimal", {"decimal": ","}),
    ],
)
def test_what_may_mean_two_things_names_its_setting(row, advice, log):
    assert advice in Pipeline({"time": "t"}).send(row).rejected[0]["message"]
    assert len(Pipeline({"time": "t"}, log=log).send(row).predictions) == 1


@pytest.mark.parametrize("written", ["13 Mar 2025 8:00 CST", "8:00", "March 13", "2025-13-03", True])
def test_no_time_is_guessed(written):
    assert Pipeline({"time": "t"}).send({"t": written}).reasons == ["not_a_time"]


def test_values_of_numpy_and_pandas():
    chosen = settings({"prediction": "p", "time": "t", "key": "k"}, model={"task": "classification"})
    plain = {"p": [0.25, 0.75], "y": 1, "t": "2025-03-13", "k": 7, "a": None, "b": 1.5}
    odd = [
        {"p": np.array([0.25, 0.75]), "y": np.int64(1), "t": np.datetime64("2025-03-13", "ns"), "a": pd.NA},
        {"p": pd.Series([0.25, 0.75]), "t": pd.Timestamp("2025-03-13"), "k": np.int8(7), "a": pd.NaT},
        {"p": {0: np.float32(0.25), 1: 0.75}, "t": date(2025, 3, 13), "k": Decimal(7), "b": Decimal("1.5")},
        {"p": (0.25, 0.75), "t": datetime(2025, 3, 13, tzinfo=UTC), "b": np.float64(1.5)},
    ]
    expected = lines(Engine(chosen), [Record("0", plain)] * len(odd))
    assert lines(Engine(chosen), [Record("0", plain | row) for row in odd]) == expected
    (rejected,) = lines(Engine(chosen), [Record("0", plain | {"p": pd.NA, "b": np.zeros(2)})])
    assert b"missing_prediction" in rejected


@pytest.mark.parametrize("odd", ["oops", 1e200, "inf", "x" * 2000])
def test_an_odd_feature_costs_what_a_blank_does(odd):
    def predictions(value):
        return Pipeline().send(*ROWS[:9], ROWS[9] | {"x": value}, *ROWS[10:]).predictions

    assert predictions(odd) == predictions(None)


def test_na_is_a_category_among_categories():
    pipeline = Pipeline().send(
        *({"zone": ("EU", "NA", None)[n % 3], "y": (0, 10, 0)[n % 3]} for n in range(900))
    )
    assert pipeline.predictions[-2]["prediction"] > pipeline.predictions[-1]["prediction"] + 5


@pytest.mark.parametrize(("first", "rest"), [("text", 1.5), (1.5, "text")])
def test_a_tree_survives_a_feature_that_changes_type(first, rest):
    pipeline = Pipeline(model={"task": "classification", "kind": "tree"})
    assert (
        len(pipeline.send(*({"x": rest if n > 3 else first, "y": n % 2} for n in range(500))).outcomes) == 500
    )


def features_after(engine, row):
    engine.handle(Record("0", row))
    return sorted(name for name, _ in engine.keys.feature_types())


def test_one_record_of_stray_fields_leaves_room_for_real_ones():
    engine = Engine(settings())
    rows = [{"x": 1}, {"x": 1} | {f"stray{n}": n for n in range(4999)}, {"x": 1, "new": 2}]
    assert [features_after(engine, row) for row in rows] == [["x"], ["x"], ["new", "x"]]


def test_a_wide_stream_is_believed_from_its_second_record():
    engine, row = Engine(settings()), {f"f{n}": n for n in range(3000)}
    assert [len(features_after(engine, row)) for _ in range(3)] == [0, 3000, 3000]
