import random
import re

import pytest
from scipy.stats import binom

from streamcp.monitors.alerts import SEVERITY_OF
from tests.report.support import data_of, incident, outcome, page_of


def missing_one_in(period, count=1000, key=None):
    return [outcome(key, seq, 0.5 if seq % period else 2.0) for seq in range(count)]


@pytest.mark.parametrize(
    ("outputs", "headline"),
    [
        ([], "The promise cannot be judged."),
        (missing_one_in(9), "The promise was kept."),
        (
            missing_one_in(10) + incident(None, 5, 50, "bias"),
            "The promise was kept, but there is something to look at.",
        ),
        (
            missing_one_in(10) + incident(None, 5, 50),
            "The promise was broken for a time, and has recovered.",
        ),
        (missing_one_in(5), "The promise was not kept."),
    ],
)
def test_the_verdict(outputs, headline):
    assert re.search("<h1>(.*)</h1>", page_of([outputs]))[1] == headline


def test_the_verdict_says_when():
    assert "It was broken from about event 300 to event 450" in page_of(
        [missing_one_in(10), incident(None, 300, 450)]
    )


def test_the_rolling_rate_and_its_chance_range():
    level = data_of(page_of([missing_one_in(5)]))["charts"][0]["levels"][0]
    assert level["rate"] == [None] * 99 + [0.2] * 901
    assert [level["low"][-1], level["high"][-1]] == pytest.approx(binom.ppf([0.005, 0.995], 100, 0.1) / 100)
    assert set(level["size"]) == {2.0}


@pytest.mark.parametrize("first", [0, 5_000_000])
def test_thinning_a_long_axis_keeps_one_miss_and_every_incident(first):
    seqs = range(first, first + 10_000_000, 500)
    odd, starts = seqs[12_345], seqs[:-1:100]
    batches = [
        [outcome(None, seq, -7.0 if seq == odd else 0.5) for seq in seqs[at : at + 500]]
        for at in range(0, len(seqs), 500)
    ]
    page = page_of(batches + [incident(None, start, start + 3) for start in starts])
    [chart] = data_of(page)["charts"]
    assert len(page.encode()) < 10_000_000
    assert {i: y for i, y in enumerate(chart["band"]["low"]) if y} == {(odd - first) // chart["width"]: -7.0}
    spans = chart["incidents"]
    assert sum(span["count"] for span in spans) == len(starts) > len(spans)
    assert all(any(span["start"] <= start <= span["end"] - 3 for span in spans) for start in starts)
    assert set(chart["evidence"]["bias"]) == {None, 0.25}


def test_the_worst_of_ten_thousand_keys_is_charted_though_it_comes_last():
    batches = [missing_one_in(10, 10, f"key {index}") for index in range(9_999)]
    page = page_of([missing_one_in(1, 40, "early"), *batches, missing_one_in(1, 50, "late")], key="k")
    data = data_of(page)
    assert len(page.encode()) < 10_000_000
    assert len(data["keys"]) == 10_001
    assert [chart["name"] for chart in data["charts"][:2]] == ["late", "early"]
    assert [set(chart["band"]["label"]) for chart in data["charts"][:2]] == [{2.0}, {2.0}]
    assert "2 keys of 10,001 missed more than chance explains" in page


def test_long_names_and_many_incidents_stay_under_ten_megabytes():
    rng, keys = random.Random(0), [f"{index}{'<' * 200}" for index in range(10_000)]
    batches = [[outcome(key, 0, rng.random())] for key in keys]
    for key in keys[:5]:
        batches += [
            incident(key, at, at + 5, kind, "<" * 900) for kind in SEVERITY_OF for at in range(0, 400, 10)
        ]
    page = page_of(batches, key="k")
    assert len(page.encode()) < 10_000_000
    assert data_of(page)["charts"][0]["incidents"]
    assert "Only the worst" in page
