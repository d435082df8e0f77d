"""Inputs that are clocks, or wander, and those that really change beside them."""

import math
from datetime import date, timedelta

import numpy as np
import pytest
from numpy.random import default_rng
from scipy.signal import lfilter

from streamcp import ValidityMonitor

CLOCKS = {
    "hour": lambda at: at % 24,
    "share of the day": lambda at: at % 48 / 47,
    "sine": lambda at: round(math.sin(at * math.pi / 12), 6),
    "weekday": lambda at: (5 + at // 24) % 7,
    "month": lambda at: 1 + at // 200 % 12,
    "counter": lambda at: 1000 + at,
    "jittered time": lambda at: 60 * at + at * 7919 % 100,
    "date": lambda at: str(date(2020, 1, 1) + timedelta(at // 24)),
}
EVENTS, CHANGE = 3000, 2500


def drifts(rows, monitor=None):
    monitor = monitor or ValidityMonitor()
    return [alert for x in rows for alert in monitor.update_inputs(x) if alert.severity == "warning"]


def wandering(seed=0):
    return 15 + lfilter([1], [1, -0.99], default_rng(seed).normal(size=EVENTS))


def test_clocks_are_set_aside_and_named_and_hide_nothing():
    noise, monitor = default_rng(0).normal(size=EVENTS) + 2 * (np.arange(EVENTS) >= CHANGE), ValidityMonitor()
    rows = (
        {name: tell(at) for name, tell in CLOCKS.items()} | {"x": x} for at, x in enumerate(noise.tolist())
    )
    alert, *_ = alerts = drifts(rows, monitor)
    assert {each.input for each in alerts} == {"x"} and CHANGE < alert.seq < CHANGE + 30
    assert [feature.name for feature in alert.explanation.features] == ["x"]
    assert monitor.clock_inputs == list(CLOCKS)


@pytest.mark.parametrize("seed", range(3))
def test_an_input_that_wanders_raises_nothing(seed):
    assert not drifts({"x": x} for x in wandering(seed).tolist())


@pytest.mark.parametrize("changed", [lambda x: 100 * x, lambda x: x / 100, lambda x: x + 273, lambda x: None])
def test_its_change_of_unit_is_named(changed):
    (alert, *_) = drifts(
        {"x": changed(x) if at >= CHANGE else x} for at, x in enumerate(wandering().tolist())
    )
    assert alert.input == "x" and CHANGE < alert.seq < CHANGE + 100 and abs(alert.since_seq - CHANGE) < 10


def test_one_input_hides_no_other_and_each_ends():
    table = default_rng(0).normal(size=(2000, 2)) + 3 * (np.arange(2000)[:, None] >= [1000, 1200])
    alerts = drifts({"a": a, "b": b} for a, b in table.tolist())
    assert [(each.input, each.status) for each in alerts] == [
        (n, s) for s in ("firing", "resolved") for n in "ab"
    ]
    assert alerts[0].group != alerts[1].group


def test_a_rare_flag_that_becomes_common_is_no_clock():
    flags = default_rng(0).random(1500) < np.repeat([0.05, 0.9], [1000, 500])
    assert drifts({"flag": int(flag)} for flag in flags)[0].input == "flag"


def test_a_change_of_spread_shows_spreads():
    values = 4 + default_rng(0).choice([-1, 0, 0, 1], 1200) * np.repeat([1, 10], [1000, 200])
    alert = drifts({"x": x} for x in values.tolist())[0]
    (feature,) = alert.explanation.features
    assert (feature.change, feature.after > 5 * feature.before) == ("spread", True)
    assert "Its spread went from" in alert.message
