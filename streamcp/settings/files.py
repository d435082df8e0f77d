"""Settings from a TOML file, the command line and the environment."""

import os
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from streamcp.errors import Refused
from streamcp.settings.pipeline import Settings

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
_ASSIGNMENT = re.compile(r"\s*([\w.\- \"]+?)\s*=(.*)", re.DOTALL)


def load_settings(path: Path | None, sets: list[str], overrides: dict[str, Any] | None = None) -> Settings:
    """The file's settings, then `overrides` by dotted name, then `sets`. Later ones win."""
    data = {} if path is None else _read(path)
    if (
        path
        and isinstance(conformal := data.get("conformal"), dict)
        and isinstance(conformal.get("prior"), str)
    ):
        conformal["prior"] = path.parent / _expanded(conformal["prior"], "conformal.prior", {})
    for name, value in [*(overrides or {}).items(), *map(_assignment, sets)]:
        _assign(data, name, value)
    written: dict[str, str] = {}
    data = _expanded(data, "", written)
    try:
        settings = Settings.from_dict(data)
    except Refused as error:
        message = str(error)
        for secret, spelling in written.items():
            message = message.replace(repr(secret), spelling).replace(f'"{secret}"', spelling)
        raise Refused(message) from None
    # For model.kind = "module:factory". At the end, so that a stray file hides no installed package.
    for folder in [*([path.resolve().parent] if path else []), Path.cwd()]:
        if str(folder) not in sys.path:
            sys.path.append(str(folder))
    return settings


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused(f"{path}: not UTF-8 text, which TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused(f"{path}: not valid TOML: {error}") from None


def _assignment(text: str) -> tuple[str, Any]:
    match = _ASSIGNMENT.fullmatch(text)
    if not match:  # the text is not shown: it may be a password
        raise Refused("--set: expected section.key=value, such as conformal.window=500")
    name, plain = match.groups()
    try:
        value = tomllib.loads(f"value = {plain}")["value"]
    except tomllib.TOMLDecodeError:
        return name, plain
    # 1234 is valid TOML, but as a password or a field's name it is text.
    return name, value if isinstance(value, str | list | dict) or _fits(name, value) else plain


def _fits(name: str, value: Any) -> bool:
    data: dict[str, Any] = {}
    _assign(data, name, value)
    try:
        msgspec.convert(data, Settings, strict=False)
    except msgspec.ValidationError as error:
        return not str(error).startswith("Expected `str")
    return True


def _assign(data: dict[str, Any], name: str, value: Any) -> None:
    # Past the second dot comes a name of the user's own, as in fields.types.pm2.5.
    *tables, key = (part.strip('"') for part in name.split(".", 2))
    for table in tables:
        data = data.setdefault(table, {})
        if not isinstance(data, dict):
            raise Refused(f"setting {name}: {table} is not a table")
    data[key] = value


def _expanded(value: Any, setting: str, written: dict[str, str]) -> Any:
    """Fill in `${NAME}`. `written` gets each text that changed, with how it was written."""
    if isinstance(value, dict):
        return {key: _expanded(item, f"{setting}.{key}".lstrip("."), written) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, setting, written) for item in value]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in os.environ:
            raise Refused(f"setting {setting}: the environment variable {match[2]} is not set")
        return os.environ[match[2]]

    text = _VARIABLE.sub(look_up, value)
    if text != value:
        written[text] = value
    return text
