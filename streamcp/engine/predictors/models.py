"""What a predictor asks of a model, and the models that `model.kind` names."""

from collections.abc import Callable
from typing import Any, Protocol

from streamcp.engine.predictors.linear import LinearClassifier, LinearRegressor
from streamcp.engine.predictors.tree import TreeClassifier, TreeRegressor
from streamcp.engine.predictors.users_model import UsersModel
from streamcp.features import Features
from streamcp.settings import Settings


class Model(Protocol):
    most_categories: int

    def predict(self, features: Features) -> Any:
        """A number, or each class's probability. Changes nothing."""

    def learn(self, features: Features, y: Any) -> None: ...
    def parts(self, secret: bytes | None) -> dict[str, Any]: ...
    def load(self, parts: dict[str, Any], secret: bytes | None) -> None: ...


# For numbers, and for classes.
_OWN: dict[str, tuple[Callable[[int], Model], Callable[[int], Model]]] = {
    "linear": (LinearRegressor, LinearClassifier),
    "tree": (TreeRegressor, TreeClassifier),
}


def new_model(settings: Settings) -> Model:
    if own := _OWN.get(settings.model.kind):
        return own[settings.classifies](settings.limits.categories)
    return UsersModel(settings)
