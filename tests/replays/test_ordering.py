import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamcp.engine import Record, Settings
from streamcp.records.record import SPLIT_EXAMPLE, SPLIT_LABEL
from streamcp.replays.late import delayed, timed
from streamcp.replays.sorting import by_time

SETTINGS = Settings.from_dict({"fields": {"target": "y", "key": "k", "time": "t"}})


def records(*rows):
    return [Record(str(position), row) for position, row in enumerate(rows)]


def story(split):
    return " ".join({SPLIT_EXAMPLE: "x", SPLIT_LABEL: "y"}.get(r.source, "?") + r.position for r in split)


@pytest.mark.parametrize(
    ("delay", "expected"),
    [(0, "x0 y0 x1 x2 y2 x3 y3"), (2, "x0 x1 x2 y0 x3 y2 y3"), (9, "x0 x1 x2 x3 y0 y2 y3")],
)
def test_a_label_comes_after_so_many_more_rows(delay, expected):
    assert (
        story(delayed(records({"y": "1"}, {"y": "NA"}, {"y": 0}, {"y": "bad"}), SETTINGS, delay)) == expected
    )


def test_labels_due_by_a_rows_time_come_before_it():
    times = [(10, 30), (20, 20), (30, 99), (31, None), (40, 50)]
    rows = records(*({"t": time, "known": known, "y": 1} for time, known in times))
    assert story(timed(rows, SETTINGS, "known")) == "x0 x1 y1 y0 x2 x3 x4 y4 y2 y3"


def test_an_example_holds_nothing_from_the_future():
    row = {"id": "a", "k": "b", "t": 1, "x": 2, "end": {"at": 5}, "y": 3}
    example, label = timed(records(row), SETTINGS, "end.at")
    assert example.as_dict() == {"id": "a", "k": "b", "t": 1, "x": 2}
    assert label.as_dict() == {"id": "a", "k": "b", "t": 5, "y": 3}


def test_a_row_with_an_unreadable_label_time_is_rejected_whole():
    (record,) = timed(records({"t": 1, "known": "soon", "y": 3}), SETTINGS, "known")
    assert record.problem[0] == "not_a_time"


@settings(deadline=None)
@given(st.lists(st.integers(0, 5) | st.sampled_from([None, "noon"]), max_size=30), st.integers(1, 8))
def test_the_sort_is_stable_whatever_is_spilled(times, run_rows):
    rows = records(*({"t": time} for time in times))
    expected = sorted(rows, key=lambda row: row.value["t"] if isinstance(row.value["t"], int) else 9)
    assert list(by_time(rows, SETTINGS, run_rows)) == expected


def test_the_sort_compares_instants_not_text():
    rows = records({"t": "2020-01-01T00:30:00Z"}, {"t": "2020-01-01T01:00:00+02:00"}, {"t": "1577836800000"})
    assert [row.position for row in by_time(rows, SETTINGS)] == ["1", "2", "0"]


@pytest.mark.slow
def test_the_sort_holds_a_small_part_of_the_log():
    rows = (Record(str(n), {"t": -n, "x": f"{n:01000}"}) for n in range(20_000))
    tracemalloc.start()
    try:
        times = [row.value["t"] for row in by_time(rows, SETTINGS, run_rows=2000)]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert times == list(range(-19_999, 1))
    assert peak < 20_000 * 1000 / 2
