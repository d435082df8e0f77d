"""What a predictor asks of a model, and the models that `model.kind` names."""

from collections.abc import Callable
from typing import Any, Protocol

from streamcp.conformal import Prediction
from streamcp.engine.models.auto.models import AutoClassifier, AutoRegressor
from streamcp.engine.models.forecaster import Forecaster
from streamcp.engine.models.linear import LinearClassifier, LinearRegressor
from streamcp.engine.models.tree import TreeClassifier, TreeRegressor
from streamcp.engine.models.users_model import UsersModel, from_factory, last_step
from streamcp.features import Features
from streamcp.settings import Settings


class Model(Protocol):
    most_categories: int

    def predict(self, features: Features, seq: int) -> tuple[Any, bytes]:
        """A number or each class's probability, and a memo for the prediction to keep. Changes nothing."""

    def learn(self, features: Features, y: Any, issued: Prediction[Any]) -> None: ...
    def parts(self, secret: bytes | None) -> dict[str, Any]: ...
    def load(self, parts: dict[str, Any], secret: bytes | None) -> None: ...


# For numbers, and for classes.
_OWN: dict[str, tuple[Callable[[int], Model], Callable[[int], Model]]] = {
    "auto": (AutoRegressor, AutoClassifier),
    "linear": (LinearRegressor, LinearClassifier),
    "tree": (TreeRegressor, TreeClassifier),
}


def new_model(settings: Settings) -> Model:
    if own := _OWN.get(settings.model.kind):
        return own[settings.classifies](settings.limits.categories)
    inner, code = from_factory(settings.model.kind)
    is_forecaster = settings.model.task == "regression" and hasattr(last_step(inner), "forecast")
    return (Forecaster if is_forecaster else UsersModel)(settings, inner, code)
