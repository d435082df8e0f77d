"""A model from the user's factory. Nothing that it does is trusted."""

import errno
import importlib
import re
from collections.abc import Callable
from typing import Any

from streamcp.conformal import Prediction, checks
from streamcp.engine.models.code_digest import code_digest
from streamcp.engine.state.snapshot import MODEL_CODE, PICKLE, RESET_MODEL, pickle_model, unpickle_model
from streamcp.errors import Refused, Stopped, Unusable
from streamcp.features import Features
from streamcp.settings import Settings
from streamcp.text import as_text

_ASKED_BY = {"regression": "predict_one", "classification": "predict_proba_one", "anomaly": "score_one"}


def from_factory(kind: str) -> tuple[Any, Any]:
    """A new model, and the digest of the code that made it."""
    module, _, factory = kind.partition(":")
    if not factory:
        raise Refused(
            f'model.kind: expected auto, linear, tree, ridge, knn, gaussian or package.module:factory, got "{kind}"'
        )
    try:
        home = importlib.import_module(module)
        return getattr(home, factory)(), code_digest(home, factory)
    except Exception as error:
        raise Refused(f"model.kind: {kind} did not give a model: {type(error).__name__}: {error}") from error


def last_step(model: Any) -> Any:
    """A river pipeline has every kind of method, whatever its last step can do."""
    while hasattr(model, "_last_step"):
        model = model._last_step
    return model


class UsersModel:
    __slots__ = ("_classifies", "_code", "inner", "most_categories")

    def __init__(self, settings: Settings, inner: Any, code: Any) -> None:
        self.inner, self._code, self._classifies = inner, code, settings.classifies
        self.most_categories = settings.limits.categories  # it keeps its own, as it likes
        self._require_fit(settings)

    def _require_fit(self, settings: Settings) -> None:
        kind, task = settings.model.kind, settings.model.task
        for method in ("learn_one", _ASKED_BY[task]):
            if not hasattr(last_step(self.inner), method):
                raise Refused(f"model.kind: {kind} gave a model without {method}, which {task} needs")
        if settings.model.horizon != 1:
            raise Refused(f"model.horizon is for a forecaster, and {kind} gave a model without forecast")
        if task == "anomaly" and getattr(self.inner, "_supervised", False):
            raise Refused(
                f"model.kind: {kind} gave a detector that needs labels, which anomaly does not have"
            )

    def predict(self, features: Features, seq: int) -> tuple[Any, bytes]:
        return guarded(
            "predicting", self._probabilities if self._classifies else self._point, features.as_dict()
        ), b""

    def learn(self, features: Features, y: Any, issued: Prediction[Any]) -> None:
        guarded("learning", self.inner.learn_one, features.as_dict(), y)

    def score(self, features: Features) -> float:
        return float(guarded("scoring", self._score, features.as_dict()))

    def learn_unlabelled(self, features: Features) -> None:
        guarded("learning", self.inner.learn_one, features.as_dict())

    def _score(self, x: dict[str, Any]) -> float:
        return checks.number("the score", self.inner.score_one(x))

    def _point(self, x: dict[str, Any]) -> float:
        point = self.inner.predict_one(x)  # some river models answer None until they have learnt
        return checks.number("the prediction", 0.0 if point is None else point)

    def _probabilities(self, x: dict[str, Any]) -> dict[Any, float]:
        chances = self.inner.predict_proba_one(x)
        if getattr(self.inner, "_multiclass", True):
            return checks.probabilities({as_text(name): chance for name, chance in chances.items()})
        return checks.probabilities({False: chances.get(False, 0.0), True: chances.get(True, 0.0)})

    def parts(self, secret: bytes | None) -> dict[str, Any]:
        return {PICKLE: pickle_model(self.inner, secret), MODEL_CODE: self._code}

    def load(self, parts: dict[str, Any], secret: bytes | None) -> None:
        if parts.pop(MODEL_CODE, self._code) != self._code and PICKLE in parts:
            raise Stopped(
                f"its model was made by other code than the factory now has. Put that code back, or {RESET_MODEL}. "
                "If the change leaves the saved models right, `streamcp state reset CONFIG --accept-rebuilt` keeps them"
            )
        if PICKLE in parts:
            self.inner = unpickle_model(parts.pop(PICKLE), secret)


def guarded(doing: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Only what the user's code raises can be the record's fault, and not even that if the machine is full."""
    try:
        return call(*arguments)
    except Exception as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise Stopped(
                f"the model ran out of memory or disk while {doing} ({error!r}). Make room"
            ) from error
        # An object's address would differ between a run and its replay.
        detail = re.sub(r" at 0x[0-9a-f]+", "", str(error))[:300]
        raise Unusable(
            "model_error", f"the model raised {type(error).__name__} while {doing}: {detail}"
        ) from error
