import numpy as np
import pytest
from numpy.random import default_rng

from streamcp import ClassificationCalibrator, ValidityMonitor
from tests.conformal.driving import error_rate, one_by_one

both_methods = pytest.mark.parametrize("calibration", ["adaptive", "window"])
both_scores = pytest.mark.parametrize("score", ["probability", "adaptive_set"])


def honest(count, weights=(1, 1, 1)):
    """Probabilities, and labels drawn from them."""
    rng = default_rng(0)
    table = rng.dirichlet(weights, count)
    return table, (table.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1).tolist()


@both_methods
@both_scores
@pytest.mark.parametrize("mondrian", [None, "label"])
@pytest.mark.parametrize("delay", [0, 7])
def test_single_calls_equal_the_batch_call(calibration, score, mondrian, delay):
    # Tied probabilities and unsorted classes, so that the order of the columns could matter.
    table, numbers = honest(300)
    table, classes = table.round(1), ["c", "a", "b"]
    labels = [classes[number] for number in numbers]
    single, batched = (
        ClassificationCalibrator(
            [0.1, 0.6], calibration=calibration, window=40, score=score, mondrian=mondrian
        )
        for _ in "ab"
    )
    outcomes = one_by_one(single, [dict(zip(classes, row, strict=True)) for row in table], labels, delay)
    batch = batched.run(table, labels, classes=classes, delay=delay)
    for at, outcome in enumerate(outcomes):
        members = [[name in region for name in classes] for region in outcome.prediction.levels]
        assert members == batch.sets[at].tolist()
        assert [level in outcome.missed for level in batch.epsilon] == batch.missed[at].tolist()
        assert [level in outcome.rescued for level in batch.epsilon] == batch.rescued[at].tolist()
        assert (outcome.score, outcome.p_value) == (batch.scores[at], batch.p_values[at])
        assert (outcome.error, outcome.delay) == (batch.errors[at], batch.delays[at])
        assert outcome.warming_up == batch.warming_up[at]


@both_methods
@both_scores
def test_levels_nest_and_keep_their_rates(calibration, score):
    calibrator = ClassificationCalibrator([0.2, 0.05], calibration=calibration, score=score, allow_empty=True)
    batch = calibrator.run(*honest(20_000))
    assert (batch.sets[:, 0] <= batch.sets[:, 1]).all()
    assert batch.missed.mean(axis=0) == pytest.approx(batch.epsilon, abs=0.005)


def test_the_two_scores():
    table, labels = [[0.5, 0.3, 0.2]] * 500, [1] * 500
    assert ClassificationCalibrator().run(table, labels).scores == pytest.approx(0.7)
    scores = ClassificationCalibrator(score="adaptive_set").run(table, labels).scores
    assert (scores.min(), scores.mean(), scores.max()) == pytest.approx((0.5, 0.65, 0.8), abs=0.01)


def test_window_sets_equal_their_definition():
    calibrator, scores = (
        ClassificationCalibrator(0.2, calibration="window", window=30, smoothed=False, allow_empty=True),
        [],
    )
    for row, y in zip(*honest(300), strict=True):
        chances, kept = dict(enumerate(row.round(1).tolist())), scores[-30:]
        expected = {
            name: (1 + sum(score >= 1 - chance for score in kept)) / (len(kept) + 1)
            for name, chance in chances.items()
        }
        prediction = calibrator.predict_region(chances)
        assert prediction.p_values == expected
        assert prediction.region.labels == tuple(name for name in chances if expected[name] > 0.2)
        _, second, first = sorted(expected.values())
        assert (prediction.credibility, prediction.confidence) == (first, 1 - second)
        calibrator.observe(prediction, y)
        scores.append(1 - chances[y])


@both_methods
def test_mondrian_by_label_protects_a_rare_class(calibration):
    table, labels = honest(30_000, (10, 0.5))
    rare = np.array(labels) == 1
    pooled, split = (
        ClassificationCalibrator(0.1, calibration=calibration, mondrian=mondrian, allow_empty=True).run(
            table, labels
        )
        for mondrian in (None, "label")
    )
    assert pooled.missed[rare].mean() > 0.5
    assert [split.missed[rare].mean(), split.missed[~rare].mean()] == pytest.approx([0.1, 0.1], abs=0.02)


@both_methods
@pytest.mark.parametrize("mondrian", [None, "label"])
def test_a_new_class_is_a_miss_and_then_known(calibration, mondrian):
    calibrator = ClassificationCalibrator(0.1, calibration=calibration, mondrian=mondrian)
    calibrator.run(*honest(1000))
    chances = {0: 0.6, 1: 0.3, 2: 0.1}
    assert calibrator.observe(calibrator.predict_region(chances), "new").missed == (0.1,)
    after = calibrator.predict_region(chances)
    assert "new" in after.p_values
    assert ("new" in after.region) == (mondrian == "label")


@both_methods
@both_scores
@pytest.mark.parametrize("smoothed", [True, False])
def test_ties_do_not_fill_the_set(calibration, score, smoothed):
    calibrator = ClassificationCalibrator(0.1, calibration=calibration, smoothed=smoothed, score=score)
    batch = calibrator.run([[1, 0, 0]] * 1000, [0] * 1000)
    assert (batch.sets[200:, 0] == [True, False, False]).all()


@pytest.mark.slow
def test_an_empty_set_gets_the_likeliest_class_and_a_good_model_does_not_look_over_cautious():
    stream = honest(5000, (0.02, 0.02))
    filled, bare = (ClassificationCalibrator(allow_empty=allow).run(*stream) for allow in (False, True))
    assert (bare.sets.sum(axis=2) == 0).mean() > 0.05
    assert filled.sets.any(axis=2).all()
    assert filled.missed.mean() < 0.05
    assert ValidityMonitor(0.1).run(filled) == []


def test_adaptive_sets_hold_the_rate_while_a_model_decays():
    sure = np.linspace(0.99, 0.6, 5000) + default_rng(1).normal(0, 0.002, 5000)
    inputs, labels = [{"a": chance, "b": 1 - chance} for chance in sure], ["a"] * 5000
    calibrators = (
        ClassificationCalibrator(0.1, calibration=way, allow_empty=True) for way in ("adaptive", "window")
    )
    adaptive, window = (error_rate(one_by_one(calibrator, inputs, labels)) for calibrator in calibrators)
    assert adaptive < 0.12 < 0.5 < window


def test_too_few_scores_admit_any_label():
    calibrator = ClassificationCalibrator()
    calibrator.run(*honest(8))
    prediction = calibrator.predict_region({0: 1.0})
    assert prediction.warming_up and "anything" in prediction.region


def test_late_labels_need_no_seq():
    calibrator, rng, outcomes = (
        ClassificationCalibrator(calibration="window", score="adaptive_set", allow_empty=True),
        default_rng(0),
        [],
    )
    for chances in rng.uniform(0.9, 1, size=(8, 500)).tolist():
        issued = [calibrator.predict_region({"a": chance, "b": 1 - chance}) for chance in chances]
        outcomes += [
            calibrator.observe(own, "a" if rng.random() < own.probabilities["a"] else "b") for own in issued
        ]
    assert [outcome.seq for outcome in outcomes] == list(range(4000))
    by_batch = np.array([bool(outcome.missed) for outcome in outcomes]).reshape(8, -1).mean(axis=1)
    assert by_batch[1:] == pytest.approx(0.1, abs=0.05)
