"""The settings of a pipeline, and how they are read and checked."""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from typing import Any, Literal, get_args, get_origin

import msgspec

from streamcp.errors import Refused
from streamcp.priors import Prior
from streamcp.settings.conflicts import conflicts
from streamcp.settings.sections import (
    Duration,
    Section,
    Tables,
    seconds,
)
from streamcp.text import nearest


class Settings(Tables, frozen=True):
    """A pipeline's settings, as its TOML file gives them. docs/settings.md describes each.

    Examples
    --------
    >>> settings = Settings.from_dict({"fields": {"target": "fare"}, "conformal": {"epsilon": [0.1, 0.01]}})
    >>> settings.fields.target, settings.conformal.levels
    ('fare', (0.1, 0.01))
    """

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Settings":
        """Build settings from the tables of a TOML file. Raises `Refused`, naming the setting at fault."""
        _refuse_unknown(data, cls, "")
        try:
            settings = msgspec.convert(_with_prior(data), cls, strict=False)
        except msgspec.ValidationError as error:
            problem, _, path = str(error).partition(" - at `$.")
            raise Refused(f"setting {path.rstrip('`')}: {problem}{_choices(path.rstrip('`'))}") from None
        for problem in chain(_bad_durations(settings), conflicts(settings)):
            raise Refused(problem)
        return settings


def _with_prior(data: dict[str, Any]) -> dict[str, Any]:
    conformal = data.get("conformal")
    if not isinstance(conformal, dict) or not isinstance(path := conformal.get("prior"), str | PathLike):
        return data
    try:
        return data | {"conformal": conformal | {"prior": Prior.read(path)}}
    except ValueError as error:
        raise Refused(f"setting conformal.{error}") from None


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
