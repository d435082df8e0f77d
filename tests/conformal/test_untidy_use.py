"""The library, given what programs really pass it."""

import errno
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import pandas as pd
import pytest
from numba.core.caching import IndexDataCacheFile
from river import linear_model, preprocessing

from streamcp import ClassificationCalibrator, ConformalClassifier, ConformalRegressor, ValidityMonitor
from streamcp.conformal.compiled import kernel
from streamcp.engine.models.auto.models import AutoRegressor
from tests.engine.driving import Pipeline
from tests.engine.user_models import Forgetful


def set_sizes(labels):
    rng = Random(0)
    model = ConformalClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression())
    for side in (rng.randrange(2) for _ in range(300)):
        yield model.observe(
            model.predict_region({"a": rng.gauss(3 * side, 1)}), labels[side]
        ).prediction.region.size


def test_a_two_class_model_takes_minus_one_and_refuses_other_labels():
    assert list(set_sizes((-1, 1)))[20:] == list(set_sizes((0, 1)))[20:]
    with pytest.raises(ValueError, match=r'"2".*"False", "True"'):
        list(set_sizes((1, 2)))


def test_a_calibrator_matches_labels_or_refuses_them():
    calibrator = ClassificationCalibrator()
    prediction = calibrator.predict_region({"0": 0.2, "1": 0.8})
    assert calibrator.observe(prediction, True).y == "1"
    with pytest.raises(ValueError, match="do not match"):
        for _ in range(10):
            calibrator.observe(calibrator.predict_region({"0": 0.8, "1": 0.2}), "cat")


def test_minus_one_beside_zero_is_a_third_class():
    calibrator = ClassificationCalibrator()
    assert [calibrator.observe(calibrator.predict_region({0: 0.5, 1: 0.5}), y).y for y in (0, 1, -1)] == [
        0,
        1,
        -1,
    ]


@pytest.mark.parametrize("classes", [(), (0, 1, 2)])
def test_a_data_frame_names_its_classes(classes):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.dirichlet([0.4] * 3, 100), columns=[2, 0, 1])
    labels = frame.idxmax(axis=1).tolist()
    expected = ClassificationCalibrator().run(frame[[0, 1, 2]].to_numpy(), labels).scores
    assert (ClassificationCalibrator().run(frame, labels, classes=classes).scores == expected).all()
    assert (ClassificationCalibrator().run(frame[[0, 1, 2]].add_prefix("p"), labels).scores == expected).all()


def test_probabilities_that_sum_to_far_more_than_one_are_refused():
    with pytest.raises(ValueError, match=r"sum to 1\.8"):
        ClassificationCalibrator().predict_region({"a": 0.9, "b": 0.9})
    with pytest.raises(ValueError, match=r"sum to 1\.8"):
        ClassificationCalibrator().run([[0.9, 0.9]], [0])


def test_decimals_are_numbers():
    model = ConformalRegressor(linear_model.LinearRegression())
    assert model.observe(model.predict_region({"a": Decimal("1.5")}), Decimal("12.50")).y == 12.5


def test_a_model_cannot_change_the_features_that_are_watched():
    model = ConformalRegressor(Forgetful())
    assert model.observe(model.predict_region({"a": 1.0}), 1.0).prediction.x == {"a": 1.0}


def test_a_stray_first_text_hides_no_drift():
    rng, monitor = Random(0), ValidityMonitor()
    values = ["unknown", *(rng.gauss(5 * (n > 500), 1) for n in range(600))]
    (alert,) = [alert for value in values for alert in monitor.update_inputs({"a": value})]
    assert alert.explanation.features[0].change == "level"


def go_on_from_a_mapped_pickle(path):
    import joblib

    from streamcp.conformal.exact import RidgeRegressor

    def take(models, monitor):
        for n in range(30):
            outcomes = [model.observe(model.predict_region({"a": n / 9}), n % 2) for model in models]
            monitor.update_inputs({"a": n / 9})
            monitor.update(outcomes[0])
        return [outcome.score for outcome in outcomes]

    wrappers = (
        ConformalRegressor(linear_model.LinearRegression()),
        ConformalClassifier(linear_model.LogisticRegression()),
    )
    live = [*wrappers, RidgeRegressor()], ValidityMonitor()
    take(*live)
    joblib.dump(live, path)
    assert take(*joblib.load(path, mmap_mode="r")) == take(*live)


@pytest.mark.slow
def test_a_pickle_that_is_mapped_read_only_goes_on(tmp_path):
    call = f"from {__name__} import go_on_from_a_mapped_pickle as go; go({str(tmp_path / 'saved')!r})"
    assert subprocess.run([sys.executable, "-c", call], cwd=Path(__file__).parents[2]).returncode == 0


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_cache_that_cannot_be_written_costs_nothing(monkeypatch):
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full_disk)
    assert kernel(lambda value: value + 1)(1) == 2


def test_a_fault_in_our_own_model_is_not_the_records(monkeypatch):
    monkeypatch.setattr(AutoRegressor, "predict", full_disk)
    with pytest.raises(OSError, match="No space"):
        Pipeline().send({"x": 1, "y": 1})
