"""The tutorial's reference values for classification and for the general algorithm."""

import itertools
import json
import math
import random
from collections import Counter
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from streamcp.conformal.exact.band import SeparatingBandClassifier, separating_band
from streamcp.conformal.exact.compression import Exchangeability, WithinCategory
from streamcp.conformal.exact.general import GeneralPredictor
from streamcp.conformal.exact.label_average import LabelAverageClassifier
from streamcp.conformal.exact.neighbours import NearestNeighbourClassifier
from tests.exact import class_measures as measures

REFERENCE = json.loads(Path(__file__).with_name("tutorial.json").read_text())
IRIS = REFERENCE["iris_data"]
PLANTS = [({"length": x}, y) for x, y in zip(IRIS["sepal_length"], IRIS["species"], strict=True)]
HISTORY, (NEW, _) = PLANTS[:-1], PLANTS[-1]
METHODS = {
    "nearest_neighbour": (partial(NearestNeighbourClassifier, classes="sv"), measures.neighbour_ratio),
    "species_average": (partial(LabelAverageClassifier, classes="sv"), measures.label_average),
    "band": (partial(SeparatingBandClassifier, "s", "v"), measures.band),
}
each_method = pytest.mark.parametrize("method", METHODS)
both_ways = pytest.mark.parametrize("general", [False, True])


def number(text):
    return float(Fraction(text))


def taught(predictor, examples):
    for x, y in examples:
        predictor.learn_one(x, y)
    return predictor


def build(method, general, epsilon=0.1, mondrian=None, tie_share=None):
    fast, measure = METHODS[method]
    if general:
        model = WithinCategory(measure) if mondrian else Exchangeability(measure)
        predictor = GeneralPredictor(model, "sv", epsilon, smoothed=False)
    else:
        predictor = fast(epsilon, mondrian=mondrian, smoothed=False)
    if tie_share is not None:
        predictor._tie_share = lambda seq: tie_share
    return predictor


@each_method
@both_ways
def test_iris_prediction(method, general):
    expected = REFERENCE[f"iris_{method}"]["expected"]
    regions = {number(epsilon): labels for epsilon, labels in expected["regions"].items()}
    prediction = taught(build(method, general, list(regions)), HISTORY).predict_region(NEW)
    assert prediction.p_values == pytest.approx(expected["p_values"], abs=1e-9)
    assert prediction.point == expected["prediction"]
    assert prediction.confidence == pytest.approx(expected["confidence"], abs=1e-9)
    assert prediction.credibility == pytest.approx(expected["credibility"], abs=1e-9)
    assert {epsilon: list(region.labels) for epsilon, region in prediction.regions.items()} == regions


@each_method
@both_ways
@pytest.mark.parametrize("label", "sv")
def test_iris_scores(method, general, label):
    plants, scores = [*HISTORY, (NEW, label)], []
    for at, (x, y) in enumerate(plants):
        predictor = taught(build(method, general), plants[:at] + plants[at + 1 :])
        scores.append(predictor._rank(x, y, None, 1.0)[0])
    expected = REFERENCE[f"iris_{method}"]["expected"]["scores"][label]
    assert scores == pytest.approx(list(map(float, expected)), abs=1e-9)


@pytest.mark.parametrize("label", "sv")
def test_iris_band(label):
    is_high = np.array([y == "v" for y in IRIS["species"][:-1] + label])
    band = separating_band(np.array(IRIS["sepal_length"]), is_high)
    assert list(band) == REFERENCE["iris_band"]["expected"]["band"]


@each_method
@both_ways
@pytest.mark.parametrize("label", "sv")
def test_iris_variants(method, general, label):
    def p_value(mondrian, tie_share):
        return taught(build(method, general, 0.1, mondrian, tie_share), HISTORY).p_value(NEW, label)

    expected = REFERENCE[f"iris_{method}_variants"]["expected"]
    for mondrian, counts in ((None, "counts"), ("label", "within_label_counts")):
        greater, equal, n = expected[counts][label]
        assert (p_value(mondrian, 0.0), p_value(mondrian, 1.0)) == (greater / n, (greater + equal) / n)
    assert p_value(None, 0.5) == pytest.approx(expected["smoothed_p_at_tau_half"][label], abs=1e-9)
    assert p_value("label", None) == number(expected["within_label_p"][label])


@both_ways
@pytest.mark.parametrize("method", ["nearest_neighbour", "species_average"])
@pytest.mark.parametrize("tie_share", [0.0, 1.0])
def test_iris_online_trace(method, general, tie_share):
    predictor = build(method, general, tie_share=tie_share)
    p_values = [predictor.observe(predictor.predict_region(x), y).p_value for x, y in PLANTS]
    trace = REFERENCE["iris_online_trace"]["expected"][method]
    assert p_values == [(greater + tie_share * equal) / n for n, (greater, equal) in enumerate(trace, 1)]


@each_method
@pytest.mark.slow
def test_iris_random_samples(method):
    lengths = pytest.importorskip("sklearn.datasets").load_iris().data[:100, 0].tolist()
    plants = [({"length": x}, y) for x, y in zip(lengths, "s" * 50 + "v" * 50, strict=True)]
    reference, draws, trials, tally = REFERENCE["iris_random_samples"], random.Random(0), 1500, Counter()
    for _ in range(trials):
        *history, (x, y) = draws.sample(plants, 25)
        labels = taught(build(method, False, 0.08), history).predict_region(x).region.labels
        kinds = ["empty", "singleton hit" if y in labels else "singleton error", "both labels"]
        tally[kinds[len(labels)]] += 1
    for column, rate in zip(reference["columns"], reference["expected"][method], strict=True):
        tolerance = 4 * math.sqrt(rate * (1 - rate) * (1 / trials + 1 / reference["trials"]))
        assert abs(tally[column] / trials - rate) <= tolerance, column


def test_czuber_by_the_general_algorithm():
    expected = REFERENCE["czuber_conformal"]["expected"]
    regions = {number(epsilon): ends for epsilon, (ends,) in expected["regions"].items()}
    grid = [ninths / 9 for ninths in range(9 * 30)]  # every exact end is a ninth
    predictor = GeneralPredictor(measures.from_the_mean, grid, list(regions), smoothed=False)
    prediction = taught(predictor, [({}, z) for z in REFERENCE["czuber_data"]["z"]]).predict_region()
    for epsilon, (lower, upper) in regions.items():
        inside = [y for y in grid if float(lower) - 1e-9 <= y <= float(upper) + 1e-9]
        assert list(prediction.regions[epsilon].labels) == inside
    integers = [y for y in range(30) if y in prediction.regions[0.05]]
    assert [integers[0], integers[-1]] == expected["integers_at_005"]
    for y, p_value in expected["p_values"].items():
        assert prediction.p_values[int(y)] == number(p_value)


def test_validity_over_every_ordering():
    reference = REFERENCE["exact_validity"]
    expected, epsilon = reference["expected"], number(reference["epsilon"])
    chances, unsmoothed = [], []
    for ordering in itertools.permutations(reference["bag"]):
        model, ends = Exchangeability(measures.from_the_mean), []
        for y in ordering:
            ends.append([model.rank(({}, y), None, tie_share)[1] for tie_share in (0.0, 1.0)])
            model.add(({}, y), None)
        # A smoothed p-value is uniform between its two ends.
        chances.append([min(1, max(0, (epsilon - low) / (high - low))) for low, high in ends])
        unsmoothed.append([high <= epsilon for _, high in ends])
    chances, steps = np.array(chances), range(len(reference["bag"]))
    assert chances.mean(axis=0) == pytest.approx(list(map(number, expected["smoothed_error_probability"])))
    assert np.mean(unsmoothed, axis=0).tolist() == list(map(number, expected["unsmoothed_error_probability"]))
    subsets = [list(subset) for size in steps for subset in itertools.combinations(steps, size + 1)]
    independent = all(math.isclose(chances[:, s].prod(axis=1).mean(), epsilon ** len(s)) for s in subsets)
    assert independent == expected["smoothed_errors_independent"]
