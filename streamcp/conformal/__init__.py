"""Prediction regions: calibrators, and wrappers for river models."""

from streamcp.conformal.anomalies import AnomalyCalibrator, Flag
from streamcp.conformal.classification import ClassificationCalibrator
from streamcp.conformal.prediction import Batch, Outcome, Prediction
from streamcp.conformal.regions import Intervals, LabelSet
from streamcp.conformal.regression import RegressionCalibrator
from streamcp.conformal.wrappers import ConformalClassifier, ConformalRegressor

__all__ = [
    "AnomalyCalibrator",
    "Batch",
    "ClassificationCalibrator",
    "ConformalClassifier",
    "ConformalRegressor",
    "Flag",
    "Intervals",
    "LabelSet",
    "Outcome",
    "Prediction",
    "RegressionCalibrator",
]
