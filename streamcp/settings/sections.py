"""The tables of a settings file. docs/settings.md describes each setting."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from streamcp.priors import Prior

Count = Annotated[int, Meta(ge=1, le=2**53)]
Rate = Annotated[float, Meta(gt=0, lt=1)]
Label = str | int | float | bool
Names = str | tuple[str, ...]
Duration = str | Annotated[float, Meta(gt=0)]

# The values of log.time_format that say what a number counts.
TIME_COUNTS = ("excel", "days", "seconds", "milliseconds")
BLEND_OR_LINEAR = ("auto", "linear")  # the kinds that have been the default. The first holds the second
FOR_NUMBERS = (
    *(f"fields.{name}" for name in ("lower", "upper", "scale")),
    *(f"conformal.{name}" for name in ("bounds", "integer", "side", "quantiles", "thresholds")),
)
FOR_CLASSES = ("conformal.probabilities", "conformal.class_epsilon", "conformal.automate")
FOR_BOTH = ("conformal.groups", "conformal.prior", "labels.chance")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Fields(Section, frozen=True):
    target: str = ""
    id: Names | None = None
    key: Names | None = None
    time: str | None = None
    features: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    prediction: Names | None = None
    lags: tuple[Annotated[int, Meta(ge=1, le=100_000)] | str, ...] = ()
    types: dict[str, Literal["number", "category"]] = {}
    missing: tuple[str | float, ...] = ()
    model_version: str | None = None
    key_format: Literal["text", "int", "long", "uuid"] = "text"
    absent: dict[str, Label] = {}
    lower: str | None = None
    upper: str | None = None
    scale: str | None = None
    challengers: Annotated[tuple[str, ...], Meta(max_length=8)] = ()


class Model(Section, frozen=True):
    task: Literal["regression", "classification", "anomaly"] = "regression"
    kind: str = "auto"
    positive: Label | None = None
    negative: Label | None = None
    classes: tuple[Label, ...] = ()
    window: Annotated[int, Meta(ge=1, le=1_000_000)] = 10_000
    penalty: Annotated[float, Meta(ge=0, le=1e100)] = 1.0
    k: Annotated[int, Meta(ge=1, le=100)] = 1
    horizon: Annotated[int, Meta(ge=1, le=10_000)] = 1
    renew: bool = True


class Conformal(Section, frozen=True):
    epsilon: Rate | Annotated[tuple[Rate, ...], Meta(min_length=1, max_length=16)] = (0.1,)
    calibration: Literal["adaptive", "window"] = "adaptive"
    window: Annotated[int, Meta(ge=1, le=1_000_000)] = 1000
    smoothed: bool = True
    mondrian: str | None = None
    score: Literal["probability", "adaptive_set", "square", "log", "boosting", "zero_one"] = "probability"
    allow_empty: bool = False
    bounds: tuple[float | None, float | None] | None = None
    integer: bool = False
    side: Literal["both", "upper", "lower"] = "both"
    quantiles: tuple[Rate, ...] = ()
    thresholds: tuple[float, ...] = ()
    groups: Names = ()
    prior: Prior | None = (
        None  # `Settings.from_dict` reads it, so that the ordered log has it and not its path
    )
    probabilities: bool = False
    class_epsilon: dict[str, Rate] = {}
    automate: Rate | None = None

    @property
    def levels(self) -> tuple[float, ...]:
        return self.epsilon if isinstance(self.epsilon, tuple) else (self.epsilon,)


class Labels(Section, frozen=True):
    mode: Literal["inline", "joined"] = "inline"
    wait: Duration | None = None
    max_pending: Count = 1_000_000
    default: Label | None = None
    in_order: bool | None = None
    settle_all: bool = False
    id: Names | None = None
    target: str | None = None
    time: str | None = None
    have_key: bool = False
    grace: Duration = "2m"
    chance: str | None = None


class Monitor(Section, frozen=True):
    events_between_false_alarms: Annotated[float, Meta(ge=1, le=1e18)] = 1_000_000.0
    tolerance: Annotated[float, Meta(ge=0, lt=1)] | Literal["auto"] = "auto"
    stride: Count = 1
    inputs: tuple[str, ...] | None = None
    fleet: bool = True


class Costs(Section, frozen=True):
    false_positive: Annotated[float, Meta(gt=0, le=1e100)] | None = None
    false_negative: Annotated[float, Meta(gt=0, le=1e100)] | None = None

    @property
    def threshold(self) -> float | None:
        """From this probability up, deciding for the positive class has the lower expected cost."""
        if self.false_positive is None or self.false_negative is None:
            return None
        return self.false_positive / (self.false_positive + self.false_negative)


class Limits(Section, frozen=True):
    record_bytes: Count = 1_000_000
    nesting: Annotated[int, Meta(ge=1, le=200)] = 32
    features: Count = 5_000
    name_length: Count = 1_000
    categories: Count = 1_000
    classes: Count = 1_000
    keys: Count = 1_000_000
    recent_ids: Count = 10_000
    key_idle: Duration | None = None


class Kafka(Section, frozen=True):
    bootstrap: str = "localhost:9092"
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    examples: str | None = None
    labels: str | None = None
    predictions: str | None = None
    outcomes: str | None = None
    alerts: str | None = None
    rejected: str | None = None
    state: str | None = None
    log: str | None = None
    by_id: str | None = None
    serving: str | None = None
    group: str | None = None
    partitions: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    replication_factor: Annotated[int, Meta(ge=1, le=100)] | None = None
    commit_interval: Duration = "200ms"
    snapshot_interval: Duration = "10m"
    session_timeout: Duration = "20s"
    transaction_timeout: Duration = "20s"
    connect_timeout: Duration = "15s"
    give_up_after: Duration = "5m"
    worker: str | None = None
    tls: bool = False
    ca_file: str | None = None
    certificate_file: str | None = None
    key_file: str | None = None
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = None
    username: str | None = None
    password: str | None = None
    token_url: str | None = None
    token_scope: str | None = None
    registry: str | None = None
    registry_username: str | None = None
    registry_password: str | None = None
    registry_certificate_file: str | None = None
    registry_key_file: str | None = None
    after_retention: Literal["stop", "continue"] = "stop"
    allow_plaintext_password: bool = False
    options: dict[str, Any] = {}

    def __repr__(self) -> str:
        return f"Kafka(bootstrap={self.bootstrap!r}, ...)"  # the rest may hold secrets


class LogFormat(Section, frozen=True):
    separator: Annotated[str, Meta(min_length=1, max_length=1)] | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    order: Literal["time", "file"] = "time"


class Ops(Section, frozen=True):
    listen: str | None = None
    log_format: Literal["text", "json"] = "text"
    stalled_after: Duration = "2m"


class Alerts(Section, frozen=True):
    webhook: str | None = None
    slack: str | None = None
    alertmanager: str | None = None
    webhook_authorization: str | None = None
    alertmanager_authorization: str | None = None
    allow_plaintext_authorization: bool = False
    group_wait: Duration = "5s"
    resend: Duration = "1m"
    min_severity: Literal["info", "warning", "critical"] = "warning"
    timeout: Duration = "10s"

    def __repr__(self) -> str:
        return "Alerts(...)"  # an address may be a secret


class Tables(Section, frozen=True):
    """All of them, with what follows from several at once."""

    name: str = "streamcp"
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = 0
    fields: Fields = field(default_factory=Fields)
    model: Model = field(default_factory=Model)
    conformal: Conformal = field(default_factory=Conformal)
    labels: Labels = field(default_factory=Labels)
    monitor: Monitor = field(default_factory=Monitor)
    costs: Costs = field(default_factory=Costs)
    limits: Limits = field(default_factory=Limits)
    log: LogFormat = field(default_factory=LogFormat)
    kafka: Kafka = field(default_factory=Kafka)
    ops: Ops = field(default_factory=Ops)
    alerts: Alerts = field(default_factory=Alerts)

    @property
    def joined(self) -> bool:
        labels = self.labels
        return labels.mode == "joined" or bool(self.kafka.labels or labels.id or labels.target)

    @property
    def settles_in_order(self) -> bool:
        """By default, where silence is a label: real labels come sooner than that, and so would be learnt first."""
        if self.labels.in_order is not None:
            return self.labels.in_order
        by_class = (self.conformal.mondrian == "label" or self.conformal.class_epsilon) and self.is_served
        return self.labels.default is not None and not by_class

    @property
    def finds_keys_by_id(self) -> bool:
        return self.joined and bool(self.fields.key) and not self.labels.have_key

    @property
    def uses_record_key(self) -> bool:
        named = (*names(self.fields.id), *names(self.fields.key), *names(self.labels.id))
        return any(name.partition(".")[0] == "$key" for name in named)

    @property
    def prediction_name(self) -> str:
        """Empty if the pipeline has a model of its own."""
        fields = self.fields
        return ",".join(names(fields.prediction) or (*names(fields.lower), *names(fields.upper)))

    @property
    def is_served(self) -> bool:
        """Whether records hold the predictions of a model served elsewhere."""
        return bool(self.prediction_name)

    @property
    def spread_fields(self) -> tuple[str, ...]:
        return (*names(self.fields.lower), *names(self.fields.upper), *names(self.fields.scale))

    @property
    def fitting(self) -> list[str]:
        """The settings in use that fit regions to a decision."""
        paths = (path.partition(".") for path in (*FOR_NUMBERS, *FOR_CLASSES, *FOR_BOTH))
        found = ((f"{table}.{name}", getattr(getattr(self, table), name)) for table, _, name in paths)
        return [path for path, value in found if value and (path, value) != ("conformal.side", "both")]

    @property
    def category_field(self) -> str | None:
        return None if self.conformal.mondrian == "label" else self.conformal.mondrian

    @property
    def field_names(self) -> tuple[str, ...]:
        """Every field that a setting names."""
        fields, labels = self.fields, self.labels
        roles = (fields.target, fields.id, fields.key, fields.time, fields.prediction, fields.model_version)
        lists = (fields.features, fields.ignore, (*fields.types, *fields.absent), self.monitor.inputs)
        of_labels = (labels.id, labels.target, labels.time, labels.chance, self.category_field)
        return tuple(
            name
            for setting in (
                *roles,
                self.spread_fields,
                fields.challengers,
                self.conformal.groups,
                *lists,
                *of_labels,
            )
            for name in names(setting)
        )

    @property
    def exact(self) -> bool:
        return self.model.kind in ("ridge", "knn", "gaussian")

    @property
    def classifies(self) -> bool:
        return self.model.task == "classification"

    @property
    def flags_anomalies(self) -> bool:
        return self.model.task == "anomaly"


def names(value: Names | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value or ()


def seconds(duration: Duration) -> float:
    """
    >>> seconds("90m"), seconds("1.5d"), seconds(2)
    (5400.0, 129600.0, 2.0)
    """
    if not isinstance(duration, str):
        return float(duration)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)?\s*", duration)
    if not match or float(match[1]) == 0:
        raise ValueError(f'expected a duration such as "30s", "90m", "12h" or "7d", got "{duration}"')
    return float(match[1]) * _SECONDS[match[2] or "s"]
