"""Logical types and aliases, from the bytes on a topic to what the engine makes of them."""

import json
import uuid

import pytest

from streamcp.engine.feature_types import FeatureTypes
from streamcp.errors import Unusable
from streamcp.kafka.intake.decoding import Decoder
from streamcp.records.reader import Reader
from streamcp.records.reading import Unread
from streamcp.settings import Settings
from tests.kafka.test_formats import DECIMAL, avro, decode, record
from tests.support.registry import StandInRegistry

ID = uuid.UUID(int=0x1234)
DAY, SECOND = 20_089, 20_089 * 86_400 + 1  # of 2025-01-01
DATE = {"type": "int", "connect.name": "io.debezium.time.Date"}
NUMERIC = record("Numeric", scale="int", value="bytes")


def logical(base, name, **more):
    return {"type": base, "logicalType": name, **more}


def fixed(size, name, **more):
    return logical("fixed", name, size=size, **more) | {"name": "Fixed"}


def bare(schema):
    """What is written is the underlying type's value, whatever the logical type makes of it."""
    return json.loads(json.dumps(schema).replace("logicalType", "unread"))


def renamed(schema, **aliases):
    return schema | {"fields": [f | {"aliases": aliases.get(f["name"], [])} for f in schema["fields"]]}


@pytest.fixture(scope="module")
def take_in():
    registry = StandInRegistry()

    def take_in(schema, value, labels=None, monitor=None, conformal=None, **fields):
        sections = {"labels": labels or {}, "monitor": monitor or {}, "conformal": conformal or {}}
        settings = Settings.from_dict(
            {"fields": {"target": "y"} | fields, "kafka": {"registry": registry.url}} | sections
        )
        data = value if type(value) is bytes else avro(bare(schema), value)
        return decode(Decoder(settings), registry.register(schema) + data), settings

    yield take_in
    registry.close()


@pytest.fixture
def read(take_in):
    def read(*arguments, **settings):
        taken, _ = take_in(*arguments, **settings)
        assert not taken.problem
        return json.loads(taken.raw)

    return read


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        (DECIMAL | {"scale": 10}, b"1", "\\x31"),
        (DECIMAL | {"scale": -1}, b"1", "\\x31"),
        (DECIMAL | {"precision": "9"}, b"1", "\\x31"),
        (logical("bytes", "decimal"), b"1", "\\x31"),
        (fixed(1, "decimal", precision=3), b"1", "\\x31"),
        (fixed(1, "decimal", precision=2, scale=1), b"1", 4.9),
        (logical("double", "decimal", precision=1, scale=2), 1.5, 1.5),
        (logical("string", "date"), "Monday", "Monday"),
        (logical("int", "timestamp-millis"), 7, 7),
        (logical("int", ["date"]), 7, 7),
        (fixed(2, "duration"), b"ab", "ab"),
        (fixed(2, "uuid"), b"ab", "ab"),
        (fixed(16, "uuid"), ID.bytes, str(ID)),
        (logical("string", "uuid"), ID.hex, str(ID)),
        (fixed(12, "duration"), bytes([1, 0, 0, 0, 2, 0, 0, 0, 250, 0, 0, 0]), 32 * 86_400 + 0.25),
        (logical("int", "time-millis"), 86_400_000, 86_400),
    ],
)
def test_a_logical_type_counts_only_where_it_is_valid(read, schema, written, expected):
    assert read(record("R", a=["null", schema]), {"a": written}) == {"a": expected}


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (logical("int", "date"), 2**31 - 1),
        (logical("int", "date"), -800_000),
        (logical("long", "timestamp-millis"), 2**63 - 1),
        (logical("long", "local-timestamp-micros"), -(2**63)),
        (logical("int", "time-millis"), -1),
        (logical("string", "uuid"), ""),
        (logical("string", "uuid"), "17"),
        (logical("string", "uuid"), "x" * 5000),
        (DECIMAL, b""),
        (DECIMAL, b"\1" * 200),
        (DECIMAL, b"\1" * 900_000),
        (NUMERIC, {"scale": -400, "value": b"\1"}),
        (NUMERIC, {"scale": 0, "value": b"\1" * 600}),
    ],
    ids=lambda value: f"{value!s:.30}",
)
def test_a_value_that_cannot_be_converted_costs_the_record_only_as_target_or_time(take_in, schema, written):
    def reading(**fields):
        taken, settings = take_in(record("R", odd=schema, y="double"), {"odd": written, "y": 2}, **fields)
        reader = Reader(settings)
        (found,) = reader.read([taken]).each()
        if isinstance(found, Unread):
            raise found.error
        FeatureTypes({"odd": 2}).weigh(found, reader.values, settings.limits.features)
        return found

    assert reading().y == 2
    for role, reason in {"target": "not_a_number", "time": "not_a_time"}.items():
        with pytest.raises(Unusable) as rejection:
            reading(**{role: "odd"})
        assert rejection.value.reason == reason


def test_bad_uuids_stay_apart_as_ids(read):
    schema = record("R", id=logical("string", "uuid"))
    assert len({read(schema, {"id": "x" * size + end})["id"] for size in (1, 500) for end in "ab"}) == 4


def test_text_that_is_not_utf8_costs_nothing(read):
    assert read(record("R", a="string"), avro("bytes", b"a\xff")) == {"a": "a\\xff"}


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        (DATE, DAY, "2025-01-01"),
        (DATE | {"connect.name": "org.apache.kafka.connect.data.Date"}, DAY, "2025-01-01"),
        (DATE, 2**31 - 1, "invalid date: 2147483647"),
        *(
            ({"type": "long", "connect.name": name}, SECOND * per_second, "2025-01-01T00:00:01Z")
            for name, per_second in {
                "io.debezium.time.Timestamp": 10**3,
                "io.debezium.time.MicroTimestamp": 10**6,
                "io.debezium.time.NanoTimestamp": 10**9,
                "org.apache.kafka.connect.data.Timestamp": 10**3,
            }.items()
        ),
        (logical("long", "timestamp-nanos"), 1_500_000_999, "1970-01-01T00:00:01.500000Z"),
    ],
)
def test_connects_times_are_text_only_where_the_settings_name_a_time(read, schema, written, expected):
    row, value = record("R", at=["null", schema], other=schema), {"at": written, "other": written}
    assert read(row, value, time="At") == {"at": expected, "other": written}
    assert read(row, value, labels={"mode": "joined", "time": "other"}) == {"at": written, "other": expected}


def test_a_time_is_found_by_its_whole_name_inside_a_change_event(read):
    stop = record("Stop", on=DATE)
    row = record("Row", on=DATE, start=stop, end="Stop", via={"type": "array", "items": "Stop"})
    value = {"on": DAY, "start": {"on": DAY}, "end": {"on": DAY}, "via": [{"on": DAY}]}
    event = record("Envelope", before=["null", row], after=["null", "Row"], op="string")
    changes = {
        "on": {"on": "2025-01-01"},
        "end.on": {"end": {"on": "2025-01-01"}},
        "via.0.on": {"via": [{"on": "2025-01-01"}]},
    }
    for time, change in changes.items():
        assert read(event, {"before": None, "after": value, "op": "c"}, time=time)["after"] == value | change


@pytest.mark.parametrize(
    "settings",
    [
        {"target": "mins"},
        {"target": "MINS"},
        {"key": ["shop", "trip.mins"]},
        {"ignore": ["mins"]},
        {"types": {"mins": "number"}},
        {"labels": {"target": "mins"}},
        {"conformal": {"mondrian": "mins"}},
        {"monitor": {"inputs": ["mins"]}},
    ],
    ids=str,
)
def test_a_renamed_field_is_read_under_the_alias_that_the_settings_use(read, settings):
    trip = renamed(record("Trip", minutes="int", kilos="int"), minutes=["m", "mins"], kilos=["kg"])
    value = {"trip": {"minutes": 1, "kilos": 2}}
    assert read(record("R", trip=trip), value, **settings) == {"trip": {"mins": 1, "kilos": 2}}


def test_an_alias_gives_way_to_the_new_name_and_to_a_field_that_has_it(read):
    schema = renamed(record("R", minutes="int"), minutes=["mins"])
    assert read(schema, {"minutes": 1}, target="Minutes", ignore=["mins"]) == {"minutes": 1}
    schema, value = (
        renamed(record("R", minutes="int", Mins="int"), minutes=["mins"]),
        {"minutes": 1, "Mins": 2},
    )
    assert read(schema, value, target="mins") == value


def test_a_renamed_time_is_still_a_time(read):
    assert read(renamed(record("R", day=DATE), day=["on"]), {"day": DAY}, time="on") == {"on": "2025-01-01"}


def test_two_fields_with_the_one_alias_are_not_guessed_between(take_in):
    schema = renamed(record("R", a="int", b="int"), a=["y"], b=["y"])
    reason, message = take_in(schema, {"a": 1, "b": 2})[0].problem
    assert reason == "invalid_avro" and "both a and b have the alias y" in message
