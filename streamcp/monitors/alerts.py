"""An alert, and the sentence that tells an on-call engineer what it means."""

import hashlib
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

SEVERITIES = ("info", "warning", "critical")
SHORT_REFERENCE, PLAIN_CHANGE = 200, 0.9  # events, and a total variation
Resolution = Literal["back_to_normal", "new_level", "restarted"]


class Kind(NamedTuple):
    severity: str
    wording: str = ""
    """For `outcome_message` to fill in. Kinds that do not come from outcomes word their own alerts."""


_MISSED = (
    "Regions{scope} missed {rate} of the last {count:,} labels against a promised {promised}, "
    "since about event {since:,}. "
)
KIND_OF = {
    "under_coverage": Kind(
        "critical",
        _MISSED + "Treat them as too narrow, and look for a change in the inputs, model or labels then.",
    ),
    "scores_larger": Kind(
        "warning",
        "Since about event {since:,}, the model's errors{scope} have been larger than before. "
        "Look for a change in the inputs, model or labels then; regions will widen or miss more.",
    ),
    "bias": Kind(
        "warning",
        "Since about event {since:,}, labels{scope} have run {direction} against the predictions "
        "than before. Look for a level shift or a change of units then, or retrain the model.",
    ),
    "input_drift": Kind("warning"),
    "labels_unmatched": Kind("warning"),
    "monitoring_gap": Kind("warning"),
    "many_anomalies": Kind("warning"),
    "model_renewed": Kind("info"),
    "challenger_better": Kind("info"),
    "challenger_worse": Kind("info"),
    "over_coverage": Kind("info", _MISSED + "They are safe, but wider than they need to be."),
    "scores_smaller": Kind(
        "info",
        "Since about event {since:,}, the model's errors{scope} have been smaller than before. "
        "That is normal while a model learns; otherwise check that no label leaks into the features.",
    ),
}
SEVERITY_OF = {name: kind.severity for name, kind in KIND_OF.items()}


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
    """Events since the estimated change, beside a reference from before it. docs/events.md has each field."""

    events_before: int = 0
    events_after: int = 0
    total_variation: float | None = None
    total_variation_lower: float | None = None
    kl_lower: float | None = None
    location: Movement | None = None
    spread: Movement | None = None
    features: tuple[ChangedFeature, ...] = ()
    caveat: str = "The change point was picked from these same data, which can overstate the change."


class KeyRate(Struct, frozen=True):
    key: str | None
    error_rate: float
    labels: int


class Alert(Struct, frozen=True, omit_defaults=True):
    """The opening of an incident, its getting much worse, or its end. All carry the same `incident`.

    docs/events.md has each field.

    Examples
    --------
    >>> from streamcp import Outcome, ValidityMonitor
    >>> monitor = ValidityMonitor(epsilon=0.1)
    >>> misses = [Outcome(seq, y=0.0, score=1.0, missed=(0.1,)) for seq in range(20)]
    >>> [(alert.kind, alert.status, alert.severity) for miss in misses for alert in monitor.update(miss)]
    [('under_coverage', 'firing', 'critical')]
    """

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
    model_version: str | None = None
    group: str | None = None
    """Shared by the incidents that one change has set off in a key. It is the id of the first."""
    worse: int = 0
    """How many times this incident has fired again, having got much worse."""
    input: str | None = None
    """The one that an `input_drift` is about."""
    subgroup: str | None = None
    """The one of `conformal.groups` that it is about, as field=value."""
    lost: int | None = None
    """The most messages that retention can have deleted."""
    challenger: str | None = None
    difference: float | None = None
    """The challenger's mean loss over the champion's, less 1."""
    keys: tuple[KeyRate, ...] = ()
    """The worst of a fleet's."""
    unbounded_share: float | None = None
    """Of a fleet's keys, whose regions cannot miss yet."""

    @property
    def is_opening(self) -> bool:
        return self.status == "firing" and not self.worse


def incident_id(*identity: object) -> str:
    return hashlib.blake2b(repr(identity).encode(), digest_size=6).hexdigest()


def firing(
    kind: str, identity: tuple[object, ...], seq: int, since: int, message: str, **facts: Any
) -> Alert:
    """A new incident of the kind's severity, unless `facts` say otherwise. Its key and time are filled in later."""
    head = incident_id(*identity), None, kind, "firing", SEVERITY_OF[kind], seq, since, None, None, None
    return structs.replace(Alert(*head, message, explanation=Explanation()), **facts)  # type: ignore[arg-type]


def weighed(alert: Alert, reference: int) -> Alert:
    """A warning is only info if its `reference` is too short to show what is usual, unless the change is plain."""
    is_plain = alert.explanation is not None and (alert.explanation.total_variation or 0.0) >= PLAIN_CHANGE
    is_doubtful = alert.severity == "warning" and reference < SHORT_REFERENCE and not is_plain
    return structs.replace(alert, severity="info") if is_doubtful else alert


def worsened(opened: Alert, latest: Alert) -> Alert:
    """An open incident, with the figures of a new alarm."""
    own = {"incident": opened.incident, "group": opened.group, "since_seq": opened.since_seq}
    message = f"The incident that began about event {opened.since_seq:,} has got much worse. {latest.message}"
    return structs.replace(latest, **own, worse=opened.worse + 1, message=message)


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def scope(category: Any) -> str:
    return "" if category is None else f' for "{category}"'


def outcome_message(kind: str, category: Any, since: int, **facts: object) -> str:
    return KIND_OF[kind].wording.format(scope=scope(category), since=since, **facts)


def resolved(alert: Alert, seq: int, resolution: Resolution, error_rate: float | None = None) -> Alert:
    about = scope(alert.challenger or (alert.category if alert.input is None else alert.input))
    began = "over all keys" if alert.scope == "fleet" else f"that began about event {alert.since_seq:,}"
    what = f"The {alert.kind} incident{about} {began}"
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
        keys=(),
    )
