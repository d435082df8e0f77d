"""The fast classifiers against the general algorithm, and what they promise."""

import random
from collections import deque
from functools import partial

import msgspec
import numpy as np
import pytest
from scipy import stats

from streamcp.conformal.exact.band import SeparatingBandClassifier
from streamcp.conformal.exact.compression import WithinCategory
from streamcp.conformal.exact.general import GeneralPredictor
from streamcp.conformal.exact.label_average import LabelAverageClassifier
from streamcp.conformal.exact.neighbours import NearestNeighbourClassifier
from tests.exact import class_measures as measures

EPSILONS = (0.1, 0.25, 0.5)
METHODS = {
    "1 neighbour": (partial(NearestNeighbourClassifier, classes="stv"), measures.neighbour_ratio),
    "3 neighbours": (
        partial(NearestNeighbourClassifier, k=3, classes="stv"),
        partial(measures.neighbour_ratio, k=3),
    ),
    "average": (partial(LabelAverageClassifier, classes="stv"), measures.label_average),
    "band": (partial(SeparatingBandClassifier, "s", "v"), measures.band),
}
each_method = pytest.mark.parametrize("method", METHODS)


def labels_of(method):
    return "sv" if method == "band" else "stv"


def events(method, seed, count, categories=(None,)):
    """Decimals on a coarse grid, so full of ties and duplicates. A second feature comes late and is patchy."""
    draws, steps = random.Random(seed), (3, 8, 40)[seed % 3]
    for seq in range(count):
        y = draws.choice(labels_of(method))
        x = {"length": (44 + draws.randrange(steps) + 2 * (y == "v")) / 10}
        if method != "band" and seed % 2 and seq > 5 and draws.random() < 0.7:
            x["width"] = draws.randrange(steps) / 10
        yield x, y, draws.choice(categories)


def run(predictor, stream, delay=0):
    waiting, results = deque(), []
    for seq, (x, y, category) in stream:
        waiting.append((predictor.predict_region(x, category=category, seq=seq), y))
        if len(waiting) > delay:
            results.append(predictor.observe(*waiting.popleft()))
    return results


@each_method
@pytest.mark.parametrize("mondrian", [None, "label"])
@pytest.mark.parametrize("window", [1, 4, 18, 100])
@pytest.mark.parametrize("seed", range(6))
def test_equals_the_general_algorithm(method, mondrian, window, seed):
    fast, measure = METHODS[method]
    draws = random.Random(f"{method} {mondrian} {window} {seed}")
    options = {"window": window, "smoothed": draws.random() < 0.6, "seed": seed}
    delay, categories = draws.choice([0, 0, 3]), draws.choice([(None,), (None, "a"), range(12)])
    stream = list(enumerate(events(method, seed, 20 if window == 100 else 28, categories)))
    general = GeneralPredictor(
        WithinCategory(measure, bool(mondrian)), labels_of(method), EPSILONS, **options
    )
    outcomes = run(fast(EPSILONS, mondrian=mondrian, **options), stream, delay)
    for ours, theirs in zip(outcomes, run(general, stream, delay), strict=True):
        assert ours.prediction.p_values == theirs.prediction.p_values
        assert ours.prediction.point == theirs.prediction.point
        assert [s.labels for s in ours.prediction.levels] == [s.labels for s in theirs.prediction.levels]
        assert ours.score == pytest.approx(theirs.score, abs=1e-9)
        assert ours == msgspec.structs.replace(theirs, score=ours.score, prediction=ours.prediction)


@pytest.mark.parametrize("method", ["1 neighbour", "3 neighbours", "average"])
def test_a_new_label_ranks_as_in_the_general_algorithm(method):
    fast, measure = METHODS[method]
    ours, general = (
        fast(EPSILONS, classes=(), window=9),
        GeneralPredictor(measure, "stv?", EPSILONS, window=9),
    )
    seen = set()
    for x, y, _ in events(method, 1, 25):
        prediction, expected = ours.predict_region(x), general.predict_region(x)
        assert prediction.p_values == {label: expected.p_values[label] for label in seen}
        for region, wanted in zip(prediction.levels, expected.levels, strict=True):
            assert region.unbounded == (seen | {"?"} <= set(wanted.labels))
        assert ours.observe(prediction, y).p_value == general.observe(expected, y).p_value
        seen.add(y)


@each_method
@pytest.mark.parametrize("mondrian", [None, "label"])
@pytest.mark.slow
def test_smoothed_errors_have_the_rate_and_are_independent(method, mondrian):
    outcomes = run(METHODS[method][0](0.2, mondrian=mondrian), enumerate(events(method, 1, 1500)))
    errors = np.array([bool(outcome.missed) for outcome in outcomes])
    labels = np.array([outcome.y for outcome in outcomes])
    for group in [errors[labels == y] for y in labels_of(method)] if mondrian else [errors]:
        assert stats.binomtest(int(group.sum()), len(group), 0.2).pvalue > 1e-3
    after_an_error = errors[1:][errors[:-1]]
    assert stats.binomtest(int(after_an_error.sum()), len(after_an_error), 0.2).pvalue > 1e-3
    assert stats.kstest([outcome.p_value for outcome in outcomes], "uniform").pvalue > 1e-3


@pytest.mark.parametrize("method", [*METHODS, "general"])
@pytest.mark.parametrize("cut", [0, 1, 7, 12, 31])
def test_restoring_changes_nothing(method, cut):
    general = partial(GeneralPredictor, measures.neighbour_ratio, "stv")
    new = partial(general if method == "general" else METHODS[method][0], EPSILONS, window=12)
    stream = list(enumerate(events(method, 1, 45, (None, "a"))))
    first, second = new(), new()
    head = run(first, stream[:cut])
    run(second, stream[-5:])  # restoring must replace whatever was there
    second.restore(first.snapshot())
    assert head + run(second, stream[cut:]) == run(new(), stream)


def test_predicting_changes_nothing():
    classifier = NearestNeighbourClassifier()
    run(classifier, enumerate(events("1 neighbour", 1, 20)))
    before = classifier.snapshot()
    classifier.predict_region({"colour": "red"}, category="new")
    classifier.p_value({"length": 1.0}, "never seen")
    assert classifier.snapshot() == before


def test_rounding_noise_is_no_distance():
    def p_values(length):
        classifier = NearestNeighbourClassifier(smoothed=False)
        for x, y in ((length, "s"), (0.3, "v"), (1.0, "s"), (2.0, "v")):
            classifier.learn_one({"length": x}, y)
        return classifier.predict_region({"length": 0.3}).p_values

    assert p_values(0.1 + 0.2) == p_values(0.3)


def test_old_categories_are_forgotten():
    classifier = NearestNeighbourClassifier(window=5)
    for category in range(100):
        classifier.learn_one({}, "s", category=category)
    assert len(classifier._categories) <= 11


@pytest.mark.parametrize(("x", "y"), [({"length": 1.0}, "t"), ({"width": 1.0}, "s")])
def test_the_band_refuses_a_third_label_or_a_second_feature(x, y):
    classifier = SeparatingBandClassifier("s", "v")
    classifier.learn_one({"length": 2.0}, "v")
    before = classifier.snapshot()
    with pytest.raises(ValueError, match=r"the label must be|one feature"):
        classifier.learn_one(x, y)
    assert classifier.snapshot() == before


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: NearestNeighbourClassifier(k=0), "k must be"),
        (lambda: LabelAverageClassifier(mondrian="class"), "mondrian must be"),
        (lambda: SeparatingBandClassifier("s", "s"), "different labels"),
        (lambda: GeneralPredictor(measures.from_the_mean, []), "at least one"),
        (lambda: GeneralPredictor(lambda bag, example: np.nan, [1]).predict_region(), "NaN"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()
