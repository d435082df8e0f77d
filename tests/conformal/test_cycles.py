"""Intervals that know the time, and how they recover."""

from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import RegressionCalibrator
from tests.engine.driving import Pipeline

HOURS = 1.7e9 // 86_400 * 86_400 + 3600.0 * np.arange(6000)


def run(labels, times=HOURS, delay=0):
    batch = RegressionCalibrator(0.1).run(np.zeros(len(labels)), labels, times=times, delay=delay)
    return batch.missed[:, 0], (batch.upper - batch.lower)[:, 0]


def noise():
    return default_rng(0).normal(size=len(HOURS))


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("period", [24, 168])
def test_a_shift_by_the_hour_or_by_the_day_is_learnt(period, delay):
    labels = noise() + np.resize(5 * default_rng(1).normal(size=period), len(HOURS))
    missed, widths = run(labels, delay=delay)
    assert missed[100 + delay :].mean() == pytest.approx(0.1, abs=0.01)
    assert widths[3000:].mean() < 1.3 * 3.29 < 0.5 * run(labels, None, delay)[1][3000:].mean()


def test_noisy_hours_get_wider_regions_and_no_more_misses():
    is_noisy = np.arange(len(HOURS)) % 24 % 7 == 0
    missed, widths = (each[2000:] for each in run(noise() * np.where(is_noisy, 6, 1)))
    assert widths[is_noisy[2000:]].mean() > 3 * widths[~is_noisy[2000:]].mean()
    assert missed[is_noisy[2000:]].mean() < 0.2


def test_times_cost_nothing_where_there_is_no_cycle():
    assert run(noise())[1][500:].mean() == pytest.approx(run(noise(), None)[1][500:].mean(), rel=0.01)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_a_cycle_does_not_outlive_a_change_of_units(factor):
    labels = (noise() + 5 * np.sin(np.arange(len(HOURS)) * np.pi / 12)) * np.repeat([1, factor], 3000)
    missed, widths = run(labels)
    assert missed[5000:].mean() < 0.13
    assert widths[5000:].mean() < 2 * factor * widths[2000:3000].mean()


@pytest.mark.parametrize(
    "spelt",
    [
        lambda at: at,
        lambda at: datetime.fromtimestamp(at, timezone(timedelta(hours=9))),
        lambda at: datetime.fromtimestamp(at, UTC).replace(tzinfo=None),
        lambda at: np.datetime64(int(at), "s"),
    ],
)
def test_single_events_arrays_and_the_engine_agree(spelt):
    labels, calibrator, widths = (
        (noise() + np.arange(len(HOURS)) % 24)[:200].tolist(),
        RegressionCalibrator(),
        [],
    )
    for time, y in zip(HOURS.tolist(), labels, strict=False):
        prediction = calibrator.predict_region(0.0, time=spelt(time))
        widths.append(prediction.region.size)
        calibrator.observe(prediction, y)
    assert widths == run(labels, [spelt(time) for time in HOURS[:200].tolist()])[1].tolist()
    pipeline = Pipeline({"prediction": "p", "time": "t"})
    pipeline.send(*({"p": 0, "y": y, "t": time} for time, y in zip(HOURS.tolist(), labels, strict=False)))
    lower, upper = pipeline.predictions[-1]["regions"][0]["intervals"][0]
    assert upper - lower == widths[-1] != run(labels, None)[1][-1]


def test_text_is_no_time():
    with pytest.raises(TypeError, match="a time, as a datetime"):
        RegressionCalibrator().predict_region(0.0, time="noon")


def test_regions_narrow_soon_after_a_short_fault():
    streams, is_faulty = default_rng(2).normal(size=(60, 310)), np.isin(np.arange(310), (300, 301, 302))
    after, untouched = (
        np.mean([run(y + size * is_faulty, None)[1][304:309] for y in streams]) for size in (6, 0)
    )
    assert after < 1.5 * untouched
