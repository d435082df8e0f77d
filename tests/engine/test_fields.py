"""How a record's fields are read, and what the events say of them."""

from datetime import datetime, timedelta, timezone

import pytest

from streamcp.engine import Engine, Record, Settings
from tests.engine.driving import Pipeline

CLASSES = {"task": "classification"}


def test_regression_events_have_their_documented_shape():
    pipeline = Pipeline({"key": "k", "time": "at", "prediction": "p"})
    pipeline.send({"id": 7.0, "k": 3, "at": "2019-03-01 08:00:00", "p": 9.5, "y": 12})
    head = {"id": "7", "key": "3", "seq": 0}
    regions = [{"epsilon": 0.1, "intervals": [[None, None]], "unbounded": True}]
    assert pipeline.predictions == [
        head | {"time": "2019-03-01T08:00:00Z", "prediction": 9.5, "warming_up": True, "regions": regions}
    ]
    assert pipeline.outcomes == [head | {"y": 12, "score": 2.5, "p_value": None, "missed": []}]


def test_an_alert_carries_its_key_and_time():
    pipeline = Pipeline({"key": "k", "time": "at", "prediction": "p"})
    pipeline.send(*({"k": "a", "at": at, "p": 0, "y": at % 7 + 100 * (at >= 1000)} for at in range(1059)))
    (alert,) = [alert for alert in pipeline.alerts if alert["kind"] == "scores_larger"]
    assert (alert["key"], alert["time"]) == ("a", pipeline.predictions[alert["seq"]]["time"])
    assert abs(alert["since_seq"] - 1000) < 10


@pytest.mark.parametrize(
    "time", [1551427200, "1551427200", 1551427200_000, 1551427200 * 10**9, "2019-03-01T09:00:00+01:00"]
)
def test_times_come_out_in_utc(time):
    assert Pipeline({"time": "at"}).send({"at": time}).predictions[0]["time"] == "2019-03-01T08:00:00Z"


def test_keys_of_several_fields_cannot_collide():
    pipeline = Pipeline({"key": ["a", "b"]}).send({"a": "x|y", "b": "z"}, {"a": "x", "b": "y|z"}, {})
    assert [event["key"] for event in pipeline.predictions] == ["x\\|y|z", "x|y\\|z", None]


def test_a_dotted_name_reaches_into_json_unless_a_field_has_it():
    pipeline = Pipeline({"target": "trip.fare"})
    pipeline.send({"trip": {"fare": 1}}, {"trip": {"fare": 1}, "trip.fare": 2})
    assert [event["y"] for event in pipeline.outcomes] == [1, 2]


@pytest.mark.parametrize("missing", [None, "", "NA", "?", float("nan"), -999, "-999.0"])
def test_a_missing_value_is_like_an_absent_field(missing):
    rows = [{"x": n, "y": n} for n in range(20)]
    spelt = Pipeline({"missing": [-999]}).send({"x": missing, "y": 1}, *rows, {"x": missing, "y": missing})
    absent = Pipeline().send({"y": 1}, *rows, {})
    assert (spelt.predictions, spelt.outcomes) == (absent.predictions, absent.outcomes)


def test_roles_and_ignored_fields_are_no_features():
    fields = {"time": "at", "ignore": ["leak"]}
    full = Pipeline(fields).send(*({"id": n, "at": n, "leak": {"y": n}, "y": n} for n in range(20)))
    assert full.outcomes == Pipeline().send(*({"y": n} for n in range(20))).outcomes


def test_a_declared_category_takes_numbers_and_text():
    rows = [{"store": store, "y": y} for store, y in [(1, 0), (2, 10), ("3b", 0)] * 200]
    assert Pipeline().send(*rows).engine.counters["values_dropped"]
    pipeline = Pipeline({"types": {"store": "category"}}).send(*rows)
    assert [round(event["prediction"]) for event in pipeline.predictions[-3:]] == [0, 10, 0]


@pytest.mark.parametrize(
    ("model", "yes", "no"),
    [({}, "1", "0"), ({}, "true", "false"), ({"positive": "fraud"}, "fraud", "fine")],
)
def test_one_probability_is_about_the_positive_class(model, yes, no):
    pipeline = Pipeline({"prediction": "p"}, model=CLASSES | model)
    pipeline.send(*[{"p": 0.75, "y": yes}, {"p": 0.25, "y": no}] * 20)
    assert [event["prediction"] for event in pipeline.predictions[-2:]] == [yes, no]
    assert set(pipeline.predictions[-1]["p_values"]) == {yes, no}
    assert {(event["y"], event["score"]) for event in pipeline.outcomes} == {(yes, 0.25), (no, 0.25)}


def test_an_unseen_mondrian_category_is_warming_up():
    pipeline = Pipeline(conformal={"mondrian": "shop"})
    pipeline.send(*({"shop": "mall", "y": n % 3} for n in range(20)), {"shop": "web"})
    assert [event["warming_up"] for event in pipeline.predictions[-2:]] == [False, True]


class Timestamp(datetime):
    """As pandas has."""


@pytest.mark.parametrize("kind", [datetime, Timestamp])
def test_a_time_may_be_a_datetime(kind):
    engine = Engine(Settings.from_dict({"fields": {"target": "y", "time": "at"}}))
    (output,) = engine.handle(Record("0", {"at": kind(2020, 1, 2, 3, tzinfo=timezone(timedelta(hours=1)))}))
    assert b'"time":"2020-01-02T02:00:00Z"' in output.to_json()
