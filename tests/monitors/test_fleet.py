"""One page for a fault across many thin keys."""

import json

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import FleetMonitor, Outcome
from streamcp.cli import main
from streamcp.engine import Engine, Record
from tests.engine.driving import settings

FIELDS = {"key": "k", "prediction": "p"}


def alerts_for(keys, chances):
    codes = (default_rng(0).random(len(keys)) < chances).astype("u1").tobytes()
    return FleetMonitor()._take(list(map(str, keys)), codes)


@pytest.mark.parametrize("keys", [5, 100, 5000])
def test_independent_keys_page_only_for_a_fault(keys):
    at = np.arange(400_000)
    (start, page), (end, ended) = alerts_for(at % keys, np.where(at // 10_000 == 38, 0.35, 0.1))
    assert 380_000 < start < 381_000 and 390_000 < end < 393_000
    assert (page.scope, page.key, page.severity, ended.incident) == ("fleet", None, "critical", page.incident)


def test_keys_that_always_miss_together_are_allowed_for():
    days = default_rng(1).beta(0.9, 8.1, 2000)
    days[1500:1503] = 0.95
    pages = [
        at // 100
        for at, alert in alerts_for(np.arange(200_000) % 100, np.repeat(days, 100))
        if alert.is_opening
    ]
    assert 1500 in pages and len(pages) <= 6


def test_one_busy_key_is_not_a_fleet():
    at = np.arange(20_000)
    assert not alerts_for(np.where(at % 2, 0, at % 60), np.where((at > 10_000) & (at % 2 == 1), 0.9, 0.05))


def test_it_names_the_worst_and_counts_keys_that_cannot_miss():
    fleet, alerts = FleetMonitor(), []
    for at in range(6000):
        key, is_broken = at % 40, at > 5000 and at % 40 < 25
        missed = (0.1,) * (key < 30 and (is_broken or at % 11 == 0))
        alerts += fleet.update(str(key), Outcome(at, 0.0, 1.0, missed=missed, warming_up=key >= 30))
    (page,) = alerts
    assert (
        page.unbounded_share == 0.25
        and all(int(worst.key) < 25 for worst in page.keys)
        and len(page.keys) == 10
    )


def rows(passes=22, keys=120):
    rng = default_rng(0)
    return [
        {"k": k, "p": 0, "y": rng.normal() * (8 if 15 <= n < 17 else 1)}
        for n in range(passes)
        for k in range(keys)
    ]


def test_batches_and_restarts_change_nothing_and_the_keys_do_not_notice():
    records, own = [Record(str(at), row) for at, row in enumerate(rows())], settings(FIELDS)
    whole, engine, pieces = Engine(own).handle_many(records), Engine(own), []
    for start in range(0, len(records), 463):
        pieces += engine.handle_many(records[start : start + 463]).outputs()
        engine = Engine.restore(own, engine.snapshot())
    assert [alert.status for alert in whole.alerts if alert.scope == "fleet"] == ["firing", "resolved"]
    assert pieces == whole.outputs()
    without = Engine(settings(FIELDS, monitor={"fleet": False})).handle_many(records)
    assert without.outputs() == [each for each in pieces if getattr(each.event, "scope", "") != "fleet"]


@pytest.mark.parametrize(
    ("passes", "verdict", "said"), [(17, "broken", "is broken now"), (30, "recovered", "was broken")]
)
def test_the_verdict_tells_of_it(tmp_path, passes, verdict, said):
    (tmp_path / "log.jsonl").write_text(
        "\n".join(map(json.dumps, [*rows(passes), {"k": "new", "p": 0, "y": 0}]))
    )
    assert (
        main(f"replay {tmp_path}/log.jsonl --target y --prediction p --key k --out {tmp_path}/out".split())
        == 0
    )
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["verdict"], summary["fleet"]) == (verdict, {"pages": 1, "unbounded_share": 1 / 121})
    assert said in summary["verdict_reasons"][0] and "over all keys" in summary["verdict_reasons"][0]
