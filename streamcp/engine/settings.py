"""The settings of a pipeline, and how they are read and checked."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta, field

from streamcp.engine.conflicts import conflicts
from streamcp.engine.errors import Refused
from streamcp.engine.sections import (
    Alerts,
    Conformal,
    Costs,
    Duration,
    Fields,
    Kafka,
    Labels,
    Limits,
    LogFormat,
    Model,
    Monitor,
    Ops,
    Section,
    names,
    seconds,
)
from streamcp.engine.values import nearest


class Settings(Section, frozen=True):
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

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Settings":
        """Build settings from the tables of a TOML file. Raises `Refused`, naming the setting at fault."""
        _refuse_unknown(data, cls, "")
        try:
            settings = msgspec.convert(data, cls, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$.")
            raise Refused(f"setting {path.rstrip('`')}: {problem}{_choices(path.rstrip('`'))}") from None
        for problem in chain(_bad_durations(settings), conflicts(settings)):
            raise Refused(problem)
        return settings

    @property
    def joined(self) -> bool:
        labels = self.labels
        return labels.mode == "joined" or bool(self.kafka.labels or labels.id or labels.target)

    @property
    def finds_keys_by_id(self) -> bool:
        return self.joined and bool(self.fields.key) and not self.labels.have_key

    @property
    def uses_record_key(self) -> bool:
        named = (*names(self.fields.id), *names(self.fields.key), *names(self.labels.id))
        return any(name.partition(".")[0] == "$key" for name in named)

    @property
    def field_names(self) -> tuple[str, ...]:
        """Every dotted field name that the settings mention."""
        fields, labels, mondrian = self.fields, self.labels, self.conformal.mondrian
        mentions = (
            *(fields.target, fields.id, fields.key, fields.time, fields.prediction, fields.model_version),
            *(fields.features, fields.ignore, tuple(fields.types), labels.id, labels.target, labels.time),
            *(None if mondrian == "label" else mondrian, self.monitor.inputs),
        )
        return tuple(dict.fromkeys(name for mention in mentions for name in names(mention) if name))

    @property
    def exact(self) -> bool:
        return self.model.kind in ("ridge", "knn", "gaussian")

    @property
    def classifies(self) -> bool:
        return self.model.task == "classification"


def _sections() -> Iterator[tuple[str, msgspec.structs.FieldInfo]]:
    for section in msgspec.structs.fields(Settings):
        if isinstance(section.type, type) and issubclass(section.type, Section):
            for setting in msgspec.structs.fields(section.type):
                yield f"{section.name}.{setting.name}", setting


def _choices(path: str) -> str:
    kind = next((setting.type for name, setting in _sections() if name == path), None)
    if get_args(kind)[1:] == (type(None),):
        kind = get_args(kind)[0]
    return f"; choose from {', '.join(get_args(kind))}" if get_origin(kind) is Literal else ""


def _refuse_unknown(data: dict[str, Any], section: type[Section], prefix: str) -> None:
    known = {setting.name: setting.type for setting in msgspec.structs.fields(section)}
    for name, value in data.items():
        if name not in known:
            elsewhere = [path for path, setting in _sections() if setting.name == name]
            hint = f"; did you mean {' or '.join(elsewhere)}?" if elsewhere else nearest(name, known)
            raise Refused(f"unknown setting {prefix}{name}{hint}")
        if isinstance(value, dict) and isinstance(known[name], type) and issubclass(known[name], Section):
            _refuse_unknown(value, known[name], f"{name}.")


def _bad_durations(settings: Settings) -> Iterator[str]:
    for path, setting in _sections():
        value = getattr(getattr(settings, path.partition(".")[0]), setting.name)
        if setting.type in (Duration, Duration | None) and value is not None:
            try:
                seconds(value)
            except ValueError as error:
                yield f"setting {path}: {error}"
