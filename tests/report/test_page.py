import random
import re
from itertools import accumulate

import pytest

from streamcp.monitors.alerts import SEVERITY_OF
from streamcp.report.steps import most_steps
from tests.report.support import VERDICTS, data_of, incident, missing_one_in, outcome, page_of

LARGEST_PAGE = 4_500_000


@pytest.mark.parametrize(("outputs", "headline"), VERDICTS.values(), ids=VERDICTS)
def test_the_verdict(outputs, headline):
    assert re.search("<h1>(.*)</h1>", page_of([outputs]))[1] == headline


def test_the_verdict_says_when():
    assert "It was broken from about event 300 to event 450" in page_of(
        [missing_one_in(10), incident(None, 300, 450)]
    )


def test_a_short_key_is_held_event_by_event():
    [chart] = data_of(page_of([missing_one_in(5)]))["charts"]
    assert chart["lengths"] == chart["counts"] == [1] * 1000
    assert chart["labels"] == [2.0, 0.5, 0.5, 0.5, 0.5] * 200
    assert chart["misses"] == [list(range(0, 1000, 5)), [2.0] * 200, [1] * 200]
    assert (set(chart["levels"][0]["lower"]), set(chart["levels"][0]["upper"])) == ({-1.0}, {1.0})


@pytest.mark.parametrize("first", [0, 5_000_000])
def test_a_long_key_keeps_one_miss_every_incident_and_the_events_around_them(first):
    seqs = range(first, first + 10_000_000, 500)
    odd, starts = seqs[12_345], seqs[1:-1:100]
    batches = [
        [outcome(None, seq, -7.0 if seq == odd else 0.5) for seq in seqs[at : at + 500]]
        for at in range(0, len(seqs), 500)
    ]
    page = page_of(batches + [incident(None, start, start + 3) for start in starts])
    [chart] = data_of(page)["charts"]
    assert len(page.encode()) < LARGEST_PAGE and len(chart["lengths"]) < 1.01 * most_steps(1)
    assert chart["misses"] == [[odd], [-7.0], [1]] and sum(chart["counts"]) == len(seqs)
    spans = chart["incidents"]
    joined = [re.search(r"These are (\d+) incidents", span["when"]) for span in spans]
    assert sum(int(found[1]) if found else 1 for found in joined) == len(starts) > len(spans)
    assert all(any(span["start"] <= start <= span["end"] - 3 for span in spans) for start in starts)
    length_at = dict(zip(accumulate(chart["lengths"], initial=first), chart["lengths"], strict=False))
    assert {length_at[span["start"] + near] for span in spans for near in range(-50, 50)} == {1}
    assert length_at[seqs[-1]] == 1 and set(chart["evidence"]["bias"][1]) == {0.25}


def test_the_worst_of_ten_thousand_keys_is_charted_though_it_comes_last():
    batches = [missing_one_in(10, 10, f"key {index}") for index in range(9_999)]
    page = page_of([missing_one_in(1, 40, "early"), *batches, missing_one_in(1, 50, "late")], key="k")
    data = data_of(page)
    assert len(page.encode()) < LARGEST_PAGE
    assert len(data["keys"]) == 10_001
    assert [chart["name"] for chart in data["charts"][:2]] == ["late", "early"]
    assert [set(chart["labels"]) for chart in data["charts"][:2]] == [{2.0}, {2.0}]
    assert "2 keys of 10,001 missed more than chance explains" in page
    everyone, late, early, *_ = data["fleet"]["misses"]
    assert (sum(everyone), late[-1], early[0]) == (9_999 + 90, 50, 40)


def test_long_names_and_many_incidents_leave_the_page_small_and_the_keys_apart():
    rng, keys = random.Random(0), [f"{'<' * 100}{index}{'<' * 100}" for index in range(10_000)]
    batches = [[outcome(key, 0, rng.random())] for key in keys]
    for key in keys[:5]:
        batches += [
            incident(key, at, at + 5, kind, "<" * 900) for kind in SEVERITY_OF for at in range(0, 400, 10)
        ]
    page = page_of(batches, key="k")
    data = data_of(page)
    assert len(page.encode()) < LARGEST_PAGE
    assert data["charts"][0]["incidents"]
    assert "Only the worst" in page
    assert len({row[0] for row in data["keys"]}) == len(data["keys"])
