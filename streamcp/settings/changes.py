"""Which settings are built into stored state, and which may change while it is kept."""

from typing import Any

import msgspec

from streamcp.errors import Stopped
from streamcp.settings import Settings
from streamcp.settings.sections import names

_TUNABLE = {
    "labels": ("wait", "max_pending", "default", "id", "target", "time", "grace"),
    "monitor": ("events_between_false_alarms", "tolerance", "stride", "inputs"),
    "costs": ("false_positive", "false_negative"),
    "log": ("decimal", "time_format"),
    "limits": Settings().limits.__struct_fields__,
}
_SHAPING = ("fields", "model", "conformal", "labels", "monitor", "costs")
OF_THE_MODEL = (
    "model.kind",
    "model.window",
    "model.penalty",
    "model.k",
    "fields.features",
    "fields.ignore",
    "fields.types",
    "fields.lags",
)
# These say how to read and when to stop, and leave no trace in a key's state.
_NEITHER = ("labels.mode", "limits.keys", "log.separator", "log.order")


def _differing(settings: Settings, tunable: bool) -> dict[str, Any]:
    """Settings at their defaults are left out, so that a later release can add more."""
    chosen, defaults = {}, Settings()
    for section in (*_SHAPING, "log", "limits"):
        values = msgspec.structs.asdict(getattr(settings, section))
        if section == "conformal":
            values["epsilon"] = settings.conformal.levels
        for name in ("id", "key") if section == "fields" else ():
            values[name] = names(values[name]) or None
        for name, value in values.items():
            wanted = (name in _TUNABLE.get(section, ())) == tunable and f"{section}.{name}" not in _NEITHER
            if wanted and value != getattr(getattr(defaults, section), name):
                chosen[f"{section}.{name}"] = value
    if settings.seed and not tunable:
        chosen["seed"] = settings.seed
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(chosen))
    return plain


def shape_of(settings: Settings) -> dict[str, Any]:
    # An exact predictor cannot take over a calibrator's pending predictions, so that is more than a new model.
    return _differing(settings, tunable=False) | ({"exactness": True} if settings.exact else {})


def tuning_of(settings: Settings) -> dict[str, Any]:
    return _differing(settings, tunable=True) | ({"labels.mode": "joined"} if settings.joined else {})


def retuned(settings: Settings, tuning: dict[str, Any]) -> Settings:
    """The settings with all that may change replaced by `tuning`."""
    data = msgspec.to_builtins(settings)
    for path in tuning_of(settings):
        section, name = path.split(".")
        del data[section][name]
    for path, value in tuning.items():
        section, name = path.split(".")
        data[section][name] = value
    data["kafka"]["labels"] = None
    return msgspec.convert(data, Settings)


def differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [path for path in sorted(one.keys() | other.keys()) if one.get(path) != other.get(path)]


def require_fit(stored: dict[str, Any], settings: Settings, way_out: str, but: tuple[str, ...] = ()) -> None:
    current = shape_of(settings)
    changes = [
        "an exact predictor and a calibrated model cannot take over from each other"
        if path == "exactness"
        else f"{path} was {_spelt(stored, path)} and is now {_spelt(current, path)}"
        for path in differences(stored, current)
        if path not in but
    ]
    if changes:
        raise Stopped(f"the stored state was built with other settings: {'; '.join(changes)}. {way_out}")


def _spelt(shape: dict[str, Any], path: str) -> str:
    return msgspec.json.encode(shape[path]).decode() if path in shape else "the default"
