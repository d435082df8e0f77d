"""Regions fitted to a decision, in the library."""

import copy
import math
import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.random import default_rng
from river import linear_model, optim
from scipy.special import expit, ndtr, ndtri

from streamcp import ClassificationCalibrator, ConformalRegressor, RegressionCalibrator, ValidityMonitor
from streamcp.conformal.fitting.borrowing import pooled, prior_of_errors
from streamcp.priors import Prior

EVENTS = 6000
ZEROS = np.zeros(EVENTS)
both_calibrations = pytest.mark.parametrize("calibration", ["adaptive", "window"])


def warmed(calibrator, labels, **given):
    for y in labels:
        calibrator.observe(calibrator.predict_region(0.0, **given), y)
    return calibrator


@both_calibrations
@pytest.mark.parametrize("form", ["scale", "quantiles"])
def test_a_models_own_spread_evens_out_the_misses(calibration, form):
    rng = default_rng(0)
    scales = rng.choice([1.0, 8.0], EVENTS, p=[0.8, 0.2])
    given = {"scale": 3 * scales} if form == "scale" else {"lower": -scales, "upper": scales}
    batch = RegressionCalibrator(calibration=calibration).run(
        ZEROS, scales * rng.normal(size=EVENTS), delay=20, **given
    )
    for scale in (1.0, 8.0):
        assert batch.missed[scales == scale].mean() == pytest.approx(0.1, abs=0.025)
        assert np.median((batch.upper - batch.lower)[scales == scale]) == pytest.approx(3.29 * scale, rel=0.1)


def test_a_spread_that_says_nothing_comes_to_count_for_nothing():
    rng = default_rng(1)
    scales = rng.lognormal(size=EVENTS) * (rng.random(EVENTS) > 0.2)
    batch = RegressionCalibrator().run(ZEROS, rng.normal(size=EVENTS), scale=scales)
    assert (batch.upper - batch.lower)[1000:].mean() < 1.1 * 3.29
    assert batch.missed[scales == 0].mean() == pytest.approx(0.1, abs=0.03)


def test_crossed_quantiles_are_swapped_and_need_no_point():
    calibrator = warmed(RegressionCalibrator(), range(20), lower=-1, upper=1)
    right, crossed, zero = (
        calibrator.predict_region(lower=low, upper=high) for low, high in ((2, 4), (4, 2), (3, 3))
    )
    assert (crossed.point, crossed.region) == (3, right.region) and zero.region.size > 0
    assert (right.repairs, crossed.repairs, zero.repairs) == ((), ("quantiles_crossed",), ("spreads_zero",))


def test_rivers_quantile_models_shape_the_interval():
    low, high = (
        linear_model.LinearRegression(optim.SGD(0.05), optim.losses.Quantile(share)) for share in (0.05, 0.95)
    )
    model, rng = ConformalRegressor(linear_model.LinearRegression(), lower=low, upper=high), default_rng(2)
    for loud in rng.integers(0, 2, EVENTS).tolist():
        model.learn_one({"loud": loud}, rng.normal() * (1 + 3 * loud))
    assert model.predict_region({"loud": 1}).region.size > 2.5 * model.predict_region({"loud": 0}).region.size


@both_calibrations
def test_bounds_and_whole_numbers_only_drop_what_cannot_be(calibration):
    rng = default_rng(3)
    means = rng.choice([0.3, 4.0], EVENTS)
    labels, levels = rng.poisson(means), [0.1, 0.5]
    plain = RegressionCalibrator(levels, calibration=calibration).run(means, labels)
    batch = RegressionCalibrator(levels, calibration=calibration, bounds=(0, math.inf), integer=True).run(
        means, labels
    )
    ends = np.stack([batch.lower, batch.upper])[:, 20:]
    assert (
        (plain.lower[20:] < 0).any()
        and (ends >= 0).all()
        and (ends % 1 == 0).all()
        and (ends[0] <= ends[1]).all()
    )
    assert (ends[0, :, 0] <= ends[0, :, 1]).all() and (ends[1, :, 0] >= ends[1, :, 1]).all()
    if calibration == "window":
        assert (batch.missed <= plain.missed).all() and (batch.missed[:, 0] == plain.missed[:, 0]).all()
    else:
        assert batch.missed[:, 0].mean() == pytest.approx(0.1, abs=0.012)


def test_labels_outside_the_bounds_are_misses_and_do_not_wind_up_the_tracker():
    rng = default_rng(4)
    labels = np.where(np.arange(EVENTS) % 3, 50 + rng.normal(size=EVENTS), 50.0)
    labels[1000:3000] = -5
    batch = RegressionCalibrator(bounds=(0, 100)).run(ZEROS + 50, labels)
    assert batch.missed[1000:3000].all() and sum(outcome.out_of_bounds for outcome in batch.outcomes) == 2000
    assert batch.outcomes[0].prediction.region.intervals == ((0, 100),) and batch.warming_up[0]
    assert (batch.upper - batch.lower)[-500:].mean() < 5


@both_calibrations
@pytest.mark.parametrize(("side", "sign"), [("upper", 1), ("lower", -1)])
def test_one_side_takes_all_of_epsilon(calibration, side, sign):
    batch = RegressionCalibrator(calibration=calibration, side=side).run(
        ZEROS, sign * default_rng(5).exponential(size=EVENTS)
    )
    end, other = (batch.upper, batch.lower)[::sign]
    assert (other == -sign * math.inf).all() and batch.warming_up.sum() == 9
    assert sign * end[500:].mean() == pytest.approx(math.log(10), rel=0.06)
    assert batch.missed.mean() == pytest.approx(0.1, abs=0.012)


@both_calibrations
def test_quantiles_never_cross_and_agree_with_the_chances(calibration):
    shares, points = (0.05, 0.49, 0.5, 0.9), default_rng(6).normal(size=EVENTS)
    calibrator = RegressionCalibrator(calibration=calibration, quantiles=shares[::-1], thresholds=[1, -1])
    outcomes = calibrator.run(points, points + default_rng(7).normal(size=EVENTS), delay=5).outcomes
    assert (
        set(outcomes[0].prediction.quantiles.values())
        == set(outcomes[0].prediction.exceeds.values())
        == {None}
    )
    quantiles = np.array([[own.prediction.quantiles[share] for share in shares] for own in outcomes[500:]])
    chances = np.array([own.prediction.exceeds[1] for own in outcomes[500:]])
    assert (np.diff(quantiles) >= 0).all()
    assert (quantiles - points[500:, None]).mean(axis=0) == pytest.approx(ndtri(shares), abs=0.1)
    assert np.abs(chances - ndtr(points[500:] - 1)).mean() < 0.025
    assert (chances[quantiles[:, 3] < 1] <= 0.103).all()


def test_a_burst_of_outliers_does_not_count_twice_in_the_quantiles():
    labels = default_rng(8).normal(size=3000)
    labels[2000:2080] = -300
    batch = RegressionCalibrator(quantiles=[0.05]).run(ZEROS[:3000], labels, delay=100)
    assert min(own.prediction.quantiles[0.05] for own in batch.outcomes[2000:]) > -1000


def overlapping(rng):
    hot, region = rng.random(EVENTS) < 0.2, rng.integers(0, 3, EVENTS)
    return (
        hot,
        region,
        [{"hot": own, "region": other} for own, other in zip(hot.tolist(), region.tolist(), strict=True)],
    )


@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("task", ["numbers", "classes"])
def test_the_rate_holds_within_overlapping_groups(task, delay):
    hot, region, groups = overlapping(rng := default_rng(9))
    if task == "numbers":
        data, make = (ZEROS, rng.normal(size=EVENTS) * (1 + hot) * (1 + region / 2)), RegressionCalibrator
    else:
        table = rng.dirichlet(np.ones(5), EVENTS)
        truth = np.where(hot[:, None], table**0.3, table ** (1 + (region[:, None] == 0)))
        data, make = (
            (table, (truth / rng.exponential(size=table.shape)).argmax(axis=1).tolist()),
            ClassificationCalibrator,
        )
    assert make().run(*data, delay=delay).missed[hot].mean() > 0.18
    missed = make(groups=["hot", "region"]).run(*data, delay=delay, groups=groups).missed
    for members in (hot, ~hot, *(region == value for value in range(3))):
        assert missed[members].mean() == pytest.approx(0.1, abs=0.02)


def test_a_fault_in_one_group_pages_once_and_names_it():
    rng = default_rng(10)
    shops = rng.integers(0, 40, EVENTS)
    labels = rng.normal(size=EVENTS) + 30 * (shops == 7) * (np.arange(EVENTS) > 5000)
    groups = [{"shop": shop, "even": shop % 2 == 0} for shop in shops.tolist()]
    batch = RegressionCalibrator(groups=["shop", "even"]).run(ZEROS, labels, groups=groups)
    pages = [
        alert for alert in ValidityMonitor().run(batch) if alert.is_opening and alert.severity == "critical"
    ]
    assert [page.subgroup for page in pages] == ["shop=7"] and '"shop=7"' in pages[0].message


def test_a_prior_bounds_new_keys_of_any_size_and_then_fades():
    rng = default_rng(11)

    def key():
        size = rng.lognormal(3, 2)
        return np.full(60, size), size * (1 + rng.lognormal(-2, 0.4) * rng.normal(size=60))

    keys = [key() for _ in range(300)]
    prior = prior_of_errors([list(zip(p, y - p, range(60), strict=True)) for p, y in keys], is_served=True)
    batches = [RegressionCalibrator(prior=prior).run(*key()) for _ in range(200)]
    assert not any(batch.warming_up.any() for batch in batches)
    assert np.mean([batch.missed[:10] for batch in batches]) == pytest.approx(0.1, abs=0.025)
    assert [own.prediction.borrowed for own in batches[0].outcomes] == [True] * 38 + [False] * 22


def test_a_prior_bounds_a_new_keys_sets():
    rng = default_rng(12)
    prior, table = (
        Prior(1, "probability", True, (pooled(1 - np.sqrt(rng.random(2000))),)),
        rng.dirichlet([1, 1], 3000),
    )
    labels, missed = (rng.random(3000) < table[:, 1]).astype(int).tolist(), []
    for start in range(0, 3000, 10):
        batch = ClassificationCalibrator(prior=prior).run(
            table[start : start + 10], labels[start : start + 10]
        )
        assert not batch.warming_up.any() and batch.outcomes[0].prediction.borrowed
        missed.append(batch.missed)
    assert np.mean(missed) == pytest.approx(0.1, abs=0.02)


def two_classes(seed, events=EVENTS, sharpness=1.0):
    rng = default_rng(seed)
    odds = 2.5 * rng.normal(size=events)
    told = expit(sharpness * odds)
    return (
        np.column_stack([1 - told, told]),
        (rng.random(events) < expit(odds)).astype(int).tolist(),
        expit(odds),
    )


@pytest.mark.parametrize("sharpness", [0.3, 1, 3])
def test_probabilities_come_close_to_the_truth(sharpness):
    table, labels, truth = two_classes(13, sharpness=sharpness)
    outcomes = ClassificationCalibrator(probabilities=True).run(table, labels, delay=10).outcomes
    found = np.array([list(own.prediction.probabilities.values()) for own in outcomes])
    assert found.sum(axis=1) == pytest.approx(1) and np.abs(found[:, 1] - truth)[1000:].mean() < 0.025


@both_calibrations
def test_each_class_keeps_its_own_rate_and_its_monitor_knows(calibration):
    table, labels, _ = two_classes(14)
    calibrator = ClassificationCalibrator(
        0.1, calibration=calibration, class_epsilon={"1": 0.02, 0: 0.3}, allow_empty=True
    )
    batch = calibrator.run(table, labels)
    assert batch.missed[np.array(labels) == 1].mean() == pytest.approx(0.02, abs=0.008)
    assert batch.missed[np.array(labels) == 0].mean() == pytest.approx(0.3, abs=0.025)
    assert ValidityMonitor(0.1).run(batch) == []


@both_calibrations
@pytest.mark.slow
def test_a_review_queue_holds_the_true_rates(calibration):
    table, labels, _ = two_classes(15, 40_000, sharpness=2)
    calibrator, rng = (
        ClassificationCalibrator(calibration=calibration, automate=0.08, allow_empty=True),
        default_rng(16),
    )
    monitor, sums = ValidityMonitor(), Counter()
    for row, y in zip(table.tolist(), labels, strict=True):
        issued = calibrator.predict_region(dict(enumerate(row)))
        sums.update(
            missed=y not in issued.region,
            marked=issued.automated,
            wrong=issued.automated and issued.point != y,
        )
        if rng.random() < (chance := 0.05 if issued.automated else 1.0):
            sums["pages"] += sum(
                a.severity == "critical" for a in monitor.update(calibrator.observe(issued, y, chance=chance))
            )
    assert sums["missed"] / len(labels) == pytest.approx(0.1, abs=0.015)
    assert sums["wrong"] / sums["marked"] == pytest.approx(0.08, rel=0.25)
    assert sums["marked"] > 0.5 * len(labels) and not sums["pages"]


@both_calibrations
@pytest.mark.slow
def test_picked_labels_of_numbers_hold_the_true_rate(calibration):
    calibrator, rng, missed = RegressionCalibrator(calibration=calibration), default_rng(17), []
    for hard, noise, draw in zip(
        rng.random(40_000) < 0.2, rng.normal(size=40_000), rng.random(40_000), strict=True
    ):
        issued, y = calibrator.predict_region(0.0), noise * (3 if hard else 1)
        missed.append(y not in issued.region)
        if draw < (chance := 1.0 if hard else 0.1):
            calibrator.observe(issued, y, chance=chance)
    assert np.mean(missed) == pytest.approx(0.1, abs=0.015)


def test_fitted_calibrators_survive_pickling_and_predicting_changes_nothing():
    numbers = warmed(RegressionCalibrator(quantiles=[0.5], groups=["g"]), range(30), scale=2, groups={"g": 1})
    classes = ClassificationCalibrator(probabilities=True, automate=0.3)
    classes.run(*two_classes(18, 200)[:2])
    for own, point, given in (
        (numbers, 1.0, {"scale": 1, "groups": {"g": 2}}),
        (classes, {0: 0.1, 1: 0.9}, {}),
    ):
        copies = pickle.loads(pickle.dumps(own)), copy.deepcopy(own), own, own
        assert all(
            each.predict_region(point, **given) == own.predict_region(point, **given) for each in copies
        )


@pytest.mark.parametrize(
    ("make", "options", "words"),
    [
        (RegressionCalibrator, {"bounds": (3, 1)}, "bounds"),
        (RegressionCalibrator, {"bounds": (0, math.nan)}, "bounds"),
        (RegressionCalibrator, {"bounds": (0.2, 0.8), "integer": True}, "bounds"),
        (RegressionCalibrator, {"side": "above"}, "side"),
        (RegressionCalibrator, {"quantiles": [0.5, 1]}, "quantiles"),
        (RegressionCalibrator, {"thresholds": [math.inf]}, "thresholds"),
        (RegressionCalibrator, {"groups": ["a"], "calibration": "window"}, "groups"),
        (RegressionCalibrator, {"prior": "absent.json"}, "prior: absent.json"),
        (ClassificationCalibrator, {"automate": 2}, "automate"),
        (ClassificationCalibrator, {"class_epsilon": {"a": 0.1}, "epsilon": [0.1, 0.2]}, "class_epsilon"),
        (ClassificationCalibrator, {"class_epsilon": {"a": 0.0001}}, "window"),
    ],
)
def test_bad_options_are_refused_by_name(make, options, words):
    with pytest.raises(ValueError, match=words):
        make(**options)
