"""The fast regressors against the definition, and over long and awkward streams."""

import math
import random
import statistics
from functools import partial

import numpy as np
import pytest
from scipy import stats

from streamcp.conformal.exact.gaussian import GaussianLinear, GaussianRegressor
from streamcp.conformal.exact.general import GeneralPredictor
from streamcp.conformal.exact.mean import MeanRegressor
from streamcp.conformal.exact.neighbour_regression import NearestNeighbourRegressor
from streamcp.conformal.exact.ridge import RidgeRegressor

LEVELS = (0.1, 0.25, 0.5, 0.8)
GRID = [-40.0, -0.5, 0.0, 0.1, 0.2, 0.25, 0.3, 0.4, 0.7, 1.2345, 55.0]


def vector(x):
    return [x.get("a", 0), x.get("b", 0), x.get("kind") == "p", x.get("kind") == "q"]


def cleaned(score):
    return score if score > 1e-11 else 0.0


def from_ridge(bag, example, penalty=1.0, intercept=True, deleted=False):
    fitted = bag if deleted else [*bag, example]
    design = np.vstack([*([intercept, *vector(x)] for x, _ in fitted), math.sqrt(penalty) * np.eye(5)])
    own = np.array([intercept, *vector(example[0])], float)
    weights, _, rank, _ = np.linalg.lstsq(design, [y for _, y in fitted] + [0] * 5, rcond=1e-10)
    if deleted and rank < 5 and np.linalg.matrix_rank(np.vstack([design, own]), rtol=1e-10) > rank:
        return 0.0
    return cleaned(abs(example[1] - own @ weights))


def from_neighbours(bag, example):
    distances = [round(math.dist(vector(x), vector(example[0])), 9) for x, _ in bag]
    labels = [y for (_, y), distance in zip(bag, distances, strict=True) if distance == min(distances)]
    return cleaned(abs(example[1] - statistics.median(labels or [0])))


def from_mean(bag, example):
    return cleaned(abs(example[1] - statistics.fmean(y for _, y in [*bag, example])))


def ridge(**options):
    return partial(RidgeRegressor, **options), partial(from_ridge, **options)


PAIRS = {
    "ridge": ridge(),
    "ridge through 0": ridge(penalty=0.01, intercept=False),
    "deleted ridge": ridge(penalty=0.5, deleted=True),
    "least squares": ridge(penalty=0),
    "deleted least squares": ridge(penalty=0, deleted=True),
    "neighbour": (NearestNeighbourRegressor, from_neighbours),
    "mean": (MeanRegressor, from_mean),
}
MAKERS = {name: make for name, (make, _) in PAIRS.items()} | {"gaussian": GaussianRegressor}
every_regressor = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def decimal_stream(seed, count):
    draw = random.Random(seed)
    for at in range(count):
        x = {"a": draw.choice([4.4, 4.5, 4.6, 4.7, 4.8, 5.9])}
        if seed % 3 and at > 3:
            x["kind"] = draw.choice("pq")
        if seed % 3 == 2:
            x["b"] = round(2 * x["a"] + 0.1, 1)
        yield x, draw.randrange(5) / 10, draw.choice([None, None, "night"]) if seed % 4 > 1 else None


def noisy_stream(seed, count):
    draw = random.Random(seed)
    for _ in range(count):
        x = {"a": draw.gauss(0, 1), "kind": draw.choice("pq")}
        yield x, 2 * x["a"] + (x["kind"] == "p") + draw.gauss(0, 1), None


def run(predictor, stream):
    return [predictor.observe(predictor.predict_region(x, category=group), y) for x, y, group in stream]


def ends(prediction):
    return [end for region in prediction.levels for span in region.intervals for end in span]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", PAIRS)
def test_equal_to_the_general_algorithm(name, seed):
    make, measure = PAIRS[name]
    settings = {"window": 5 + seed, "smoothed": seed % 2 == 1, "seed": seed}
    fast, general = make(LEVELS, **settings), GeneralPredictor(measure, GRID, LEVELS, **settings)
    for x, y, category in decimal_stream(seed, 18):
        ours, theirs = fast.predict_region(x, category=category), general.predict_region(x, category=category)
        assert math.isfinite(ours.point)
        for label, p_value in theirs.p_values.items():
            assert fast.p_value(x, label, category=category) == pytest.approx(p_value, abs=1e-12)
            for region in ours.levels:
                inside = p_value > region.epsilon
                if fast.smoothed and not inside and label in region:  # the closure adds limit points
                    beside = [general.p_value(x, label + step, category=category) for step in (-1e-5, 1e-5)]
                    inside = max(beside) > region.epsilon
                assert (label in region) == inside
        fast.observe(ours, y)
        general.observe(theirs, y)


@pytest.mark.parametrize("seed", range(8))
def test_gaussian_intervals_are_those_of_the_textbook(seed):
    fast, past = GaussianRegressor(LEVELS, window=20), []
    general = GeneralPredictor(GaussianLinear(), GRID, LEVELS, window=20)
    for x, y, category in decimal_stream(seed, 60):
        ours, theirs = fast.predict_region(x, category=category), general.predict_region(x, category=category)
        peers = [(old, label) for old, label, group in past[-20:] if group == category]
        design, own = np.array([[1, *vector(old)] for old, _ in peers]).reshape(-1, 5), [1, *vector(x)]
        inverse, labels = np.linalg.pinv(design, rtol=1e-10), np.array([label for _, label in peers])
        freedom = len(peers) - round(np.trace(inverse @ design))
        if freedom < 1 or not np.allclose(own @ inverse @ design, own):
            assert ours.region.intervals == ((-math.inf, math.inf),)
        else:
            variance = np.sum((labels - design @ inverse @ labels) ** 2) / freedom
            radius = stats.t.ppf(0.95, freedom) * math.sqrt(variance * (1 + np.sum((own @ inverse) ** 2)))
            centre = own @ inverse @ labels
            assert ours.region.intervals[0] == pytest.approx((centre - radius, centre + radius), abs=1e-7)
            if variance > 1e-20:
                for region, labelled in zip(ours.levels, theirs.levels, strict=True):
                    assert tuple(label for label in GRID if label in region) == labelled.labels
        assert fast.observe(ours, y).p_value == general.observe(theirs, y).p_value
        past.append((x, y, category))


@every_regressor
@pytest.mark.slow
def test_errors_have_the_right_rate_and_are_independent(make):
    outcomes = [o for seed in range(8) for o in run(make(0.2, seed=seed), noisy_stream(seed, 400))]
    errors = np.array([bool(outcome.missed) for outcome in outcomes])
    assert stats.binomtest(int(errors.sum()), len(errors), 0.2).pvalue > 1e-4
    assert stats.kstest([outcome.p_value for outcome in outcomes], "uniform").pvalue > 1e-4
    for lag in (1, 2, 5):
        pairs = np.bincount(2 * errors[lag:] + errors[:-lag], minlength=4).reshape(2, 2)
        assert stats.fisher_exact(pairs).pvalue > 1e-4


@every_regressor
def test_an_outlier_that_has_left_the_window_leaves_no_trace(make):
    stream, veteran = list(noisy_stream(0, 3000)), make(LEVELS, window=50)
    stream[2500] = ({"a": 1e14, "kind": "p"}, -1e18, None)
    for at, (x, y, _) in enumerate(stream):
        if at in (2551, 2560, 2999):
            fresh = make(LEVELS, window=50)
            run(fresh, stream[at - 50 : at])
            expected = ends(fresh.predict_region(x, seq=at))
            assert ends(veteran.predict_region(x, seq=at)) == pytest.approx(expected, abs=1e-10)
        veteran.learn_one(x, y)


@pytest.mark.parametrize("name", ["least squares", "deleted least squares", "gaussian"])
def test_epoch_times_lose_no_accuracy(name):
    def regions(epoch):
        stream = [(x | {"time": epoch + at}, y, None) for at, (x, y, _) in enumerate(noisy_stream(0, 300))]
        return [end for o in run(MAKERS[name](window=100), stream)[20:] for end in ends(o.prediction)]

    assert np.isfinite(regions(0)).all()  # though the text feature is collinear with the intercept
    assert regions(1.7e12) == pytest.approx(regions(0), abs=1e-9)


@every_regressor
def test_constant_data_is_covered(make):
    predictor = make(0.2) if make is GaussianRegressor else make(0.2, smoothed=False)
    outcomes = run(predictor, [({"a": 0.1, "b": 0.0}, math.pi, None)] * 30)
    assert not any(outcome.missed for outcome in outcomes)
    assert outcomes[0].warming_up and outcomes[0].prediction.region.unbounded
    assert not outcomes[-1].warming_up and outcomes[-1].prediction.region.size < 1


@every_regressor
@pytest.mark.parametrize("cut", [0, 1, 4, 17, 31, 75])
def test_restart_changes_nothing(make, cut):
    stream = list(decimal_stream(2, 120))
    whole, first, second = (make(LEVELS, window=30) for _ in range(3))
    head = run(first, stream[:cut])
    second.restore(first.snapshot())
    assert head + run(second, stream[cut:]) == run(whole, stream)
    assert second.snapshot() == whole.snapshot()


@every_regressor
def test_a_refused_example_changes_nothing(make):
    predictor = make()
    run(predictor, noisy_stream(0, 10))
    before = predictor.snapshot()
    with pytest.raises(ValueError, match="label"):
        predictor.learn_one({"new": 1.0}, math.nan)
    with pytest.raises(TypeError):
        predictor.learn_one({"new": 1.0}, 1.0, category=[])
    assert predictor.snapshot() == before


def test_a_negative_penalty_is_refused():
    with pytest.raises(ValueError, match="penalty"):
        RidgeRegressor(penalty=-1)
