"""An alert, and the sentence that tells an on-call engineer what it means."""

import hashlib
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct, structs

SEVERITIES = ("info", "warning", "critical")
SEVERITY_OF = {
    "under_coverage": "critical",
    "scores_larger": "warning",
    "bias": "warning",
    "input_drift": "warning",
    "labels_unmatched": "warning",
    "monitoring_gap": "warning",
    "over_coverage": "info",
    "scores_smaller": "info",
}
Resolution = Literal["back_to_normal", "new_level", "restarted"]


class Movement(Struct, frozen=True):
    before: float
    after: float


class ChangedFeature(Struct, frozen=True):
    name: str
    divergence: float
    """The estimated total variation between its old and new values."""
    before: float | dict[str, float] | None
    """A number's median, or the shares of the text values that moved most."""
    after: float | dict[str, float] | None
    change: str


class Explanation(Struct, frozen=True):
    """Events since the estimated change, beside a reference from before it. docs/alerts.md has each field."""

    events_before: int = 0
    events_after: int = 0
    total_variation: float | None = None
    total_variation_lower: float | None = None
    kl_lower: float | None = None
    location: Movement | None = None
    spread: Movement | None = None
    features: tuple[ChangedFeature, ...] = ()
    caveat: str = "The change point was picked from these same data, which can overstate the change."


class Alert(Struct, frozen=True, omit_defaults=True):
    """The opening or the end of an incident. Both carry the same `incident`."""

    incident: str
    key: str | None
    kind: str
    status: Literal["firing", "resolved"]
    severity: str
    seq: int
    since_seq: int
    time: datetime | None
    epsilon: float | None
    error_rate: float | None
    message: str
    category: Any = None
    resolution: Resolution | None = None
    explanation: Explanation | None = None
    cause: str | None = None
    """Which kind of `monitoring_gap` it is."""
    scope: Literal["key", "fleet"] = "key"
    """A fleet's alert is about many keys, and has none of its own."""


def incident_id(*identity: object) -> str:
    return hashlib.blake2b(repr(identity).encode(), digest_size=6).hexdigest()


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def scope(category: Any) -> str:
    return "" if category is None else f' for "{category}"'


def coverage_message(kind: str, category: Any, epsilon: float, rate: float, count: int, since: int) -> str:
    seen = (
        f"Regions{scope(category)} missed {percent(rate)} of the last {count:,} labels against a promised "
        f"{percent(epsilon)}, since about event {since:,}."
    )
    if kind == "under_coverage":
        return f"{seen} Treat them as too narrow, and look for a change in the inputs, model or labels then."
    return f"{seen} They are safe, but wider than they need to be."


def rank_message(kind: str, category: Any, since: int, labels_higher: bool) -> str:
    start = f"Since about event {since:,}"
    if kind == "scores_larger":
        return (
            f"{start}, the model's errors{scope(category)} have been larger than before. "
            "Look for a change in the inputs, model or labels then; regions will widen or miss more."
        )
    if kind == "scores_smaller":
        return (
            f"{start}, the model's errors{scope(category)} have been smaller than before. "
            "That is normal while a model learns; otherwise check that no label leaks into the features."
        )
    return (
        f"{start}, labels{scope(category)} have run {'higher' if labels_higher else 'lower'} against the "
        "predictions than before. Look for a level shift or a change of units then, or retrain the model."
    )


def resolved(alert: Alert, seq: int, resolution: Resolution, error_rate: float | None = None) -> Alert:
    what = f"The {alert.kind} incident{scope(alert.category)} that began about event {alert.since_seq:,}"
    if resolution == "restarted":
        message = f"{what} is closed, because the monitors have started afresh."
    elif resolution == "new_level":
        message = f"{what} is over: things are steady at a new level, which need not be the old one."
    elif error_rate is None or alert.epsilon is None:
        message = f"{what} is over: things are back to normal."
    else:
        message = (
            f"{what} is over: the error rate is back to normal, {percent(error_rate)} of late against a "
            f"promised {percent(alert.epsilon)}."
        )
    return structs.replace(
        alert,
        status="resolved",
        seq=seq,
        error_rate=error_rate,
        message=message,
        resolution=resolution,
        explanation=None,
    )
