"""The models that `model.kind` names."""

import importlib
from typing import Any

from streamcp.engine.predictors.linear import LinearClassifier, LinearRegressor
from streamcp.engine.predictors.tree import TreeClassifier, TreeRegressor
from streamcp.errors import Refused
from streamcp.settings import Settings

_OWN = {"linear": (LinearRegressor, LinearClassifier), "tree": (TreeRegressor, TreeClassifier)}


def new_model(settings: Settings) -> Any:
    kind = settings.model.kind
    if kind in _OWN:
        return _OWN[kind][settings.classifies](settings.limits.categories)
    module, _, factory = kind.partition(":")
    if not factory:
        raise Refused(
            f'model.kind: expected linear, tree, ridge, knn, gaussian or package.module:factory, got "{kind}"'
        )
    try:
        model = getattr(importlib.import_module(module), factory)()
    except Exception as error:
        raise Refused(f"model.kind: {kind} did not give a model: {type(error).__name__}: {error}") from error
    for method in ("learn_one", "predict_proba_one" if settings.classifies else "predict_one"):
        if not hasattr(model, method):
            raise Refused(
                f"model.kind: {kind} gave a model without {method}, which {settings.model.task} needs"
            )
    return model
