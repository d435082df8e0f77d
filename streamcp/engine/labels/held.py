"""A prediction that waits for its label."""

from typing import Generic

from msgspec import Struct

from streamcp.conformal.prediction import Prediction, Region


class Held(Struct, Generic[Region], array_like=True, omit_defaults=True, gc=False):
    since: float
    prediction: Prediction[Region]
    listed: bool
    """Whether the by-id stage was told of it."""
    mark: int | None = None
    """The example's fingerprint."""
    number: int | None = None
    """The prediction's on the tape, until the batch ends."""
    version: int = 0
    """The number of its model's version."""
    served: bool = False
    """Whether its regions were made by a calibration that the key no longer has. They are scored as they are."""
    time: float | None = None
    """The example's, if lags go by time."""
    rehearsal: Prediction[Region] | None = None
    """What a fresh model that is on trial would have issued."""
    shadows: dict[str, Prediction[Region]] | None = None
    """The challengers' predictions."""
