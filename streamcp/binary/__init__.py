"""Binary experiments, after Reid and Williamson (2011): divergences, losses, risks and their bounds."""

from .bounds import general_pinsker_bound, pinsker_bound, regret_bound, surrogate_bound
from .curves import RiskCurves, RocCurve
from .divergences import DIVERGENCES, Divergence
from .experiment import Experiment
from .losses import LOSSES, ProperLoss
from .variational import mmd, variational_estimate

__all__ = [
    "DIVERGENCES",
    "LOSSES",
    "Divergence",
    "Experiment",
    "ProperLoss",
    "RiskCurves",
    "RocCurve",
    "general_pinsker_bound",
    "mmd",
    "pinsker_bound",
    "regret_bound",
    "surrogate_bound",
    "variational_estimate",
]
