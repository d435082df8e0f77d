"""A model from the user's factory. Nothing that it does is trusted."""

import errno
import importlib
import re
from collections.abc import Callable
from typing import Any

from streamcp.conformal import checks
from streamcp.engine.predictors.code_digest import code_digest
from streamcp.engine.state.snapshot import MODEL_CODE, PICKLE, RESET_MODEL, pickle_model, unpickle_model
from streamcp.errors import Refused, Stopped, Unusable
from streamcp.features import Features
from streamcp.settings import Settings
from streamcp.text import as_text


class UsersModel:
    __slots__ = ("_classifies", "_code", "inner", "most_categories")

    def __init__(self, settings: Settings) -> None:
        kind, self._classifies = settings.model.kind, settings.classifies
        self.most_categories = settings.limits.categories  # it keeps its own, as it likes
        module, _, factory = kind.partition(":")
        if not factory:
            raise Refused(
                f'model.kind: expected linear, tree, ridge, knn, gaussian or package.module:factory, got "{kind}"'
            )
        try:
            home = importlib.import_module(module)
            self.inner, self._code = getattr(home, factory)(), code_digest(home, factory)
        except Exception as error:
            raise Refused(
                f"model.kind: {kind} did not give a model: {type(error).__name__}: {error}"
            ) from error
        for method in ("learn_one", "predict_proba_one" if settings.classifies else "predict_one"):
            if not hasattr(self.inner, method):
                raise Refused(
                    f"model.kind: {kind} gave a model without {method}, which {settings.model.task} needs"
                )

    def predict(self, features: Features) -> Any:
        return _guarded(
            "predicting", self._probabilities if self._classifies else self._point, features.as_dict()
        )

    def learn(self, features: Features, y: Any) -> None:
        _guarded("learning", self.inner.learn_one, features.as_dict(), y)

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


def _guarded(doing: str, call: Callable[..., Any], *arguments: Any) -> Any:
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
