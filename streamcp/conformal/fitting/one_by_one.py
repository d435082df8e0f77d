"""A calibrator's `run`, for options that its compiled loop does not have."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streamcp.conformal.prediction import Batch, Outcome, Prediction


def run_one_by_one(
    calibrator: Any,
    predict: Callable[[int], Prediction[Any]],
    labels: Sequence[Any],
    delay: int,
    classes: Sequence[Any] | None = None,
) -> Batch:
    first_seq, issued, outcomes = calibrator.labels_seen, [], list[Outcome]()
    for step in range(len(labels) + delay):
        if step < len(labels):
            issued.append(predict(step))
        if step >= delay:
            outcomes.append(calibrator.observe(issued[step - delay], labels[step - delay]))
    epsilons = calibrator.epsilons

    def column(read: Callable[[Any], Any], kind: type = float) -> Any:
        return np.array(list(map(read, outcomes)), kind)

    def by_level(read: Callable[[Any, Any], Any], kind: type, *more: int) -> Any:
        rows = column(lambda own: [read(own, region) for region in own.prediction.levels], kind)
        return rows.reshape(len(outcomes), len(epsilons), *more)

    own: dict[str, Any]
    if classes is None:
        own = {
            "lower": by_level(lambda _, region: region.lower, float),
            "upper": by_level(lambda _, region: region.upper, float),
            "residuals": column(lambda own: own.residual),
        }
    else:
        own = {
            "sets": by_level(lambda _, region: [name in region for name in classes], bool, len(classes)),
            "rescued": by_level(lambda own, region: region.epsilon in own.rescued, bool),
        }
    return Batch(
        *(epsilons, first_seq, column(lambda own: own.warming_up, bool)),
        missed=by_level(lambda own, region: region.epsilon in own.missed, bool),
        scores=column(lambda own: own.score),
        p_values=column(lambda own: math.nan if own.p_value is None else own.p_value),
        errors=column(lambda own: own.score if own.error is None else own.error),
        delays=column(lambda own: own.delay),
        outcomes=tuple(outcomes),
        **own,
    )
