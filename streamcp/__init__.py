"""Conformal prediction regions and validity alerts for event streams."""

from streamcp.release import __version__ as __version__

TYPE_CHECKING = False  # importing `typing` would slow `streamcp --help`
if TYPE_CHECKING:
    from streamcp.conformal import (
        AnomalyCalibrator,
        ClassificationCalibrator,
        ConformalClassifier,
        ConformalRegressor,
        Outcome,
        Prediction,
        RegressionCalibrator,
    )
    from streamcp.frames import replay
    from streamcp.monitors import Alert, ChallengerMonitor, FleetMonitor, ValidityMonitor

__all__ = [
    "Alert",
    "AnomalyCalibrator",
    "ChallengerMonitor",
    "ClassificationCalibrator",
    "ConformalClassifier",
    "ConformalRegressor",
    "FleetMonitor",
    "Outcome",
    "Prediction",
    "RegressionCalibrator",
    "ValidityMonitor",
    "replay",
]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'streamcp' has no attribute {name!r}")
    if name == "replay":
        from streamcp.frames import replay

        return replay
    from streamcp import conformal, monitors

    return getattr(conformal if name in conformal.__all__ else monitors, name)
