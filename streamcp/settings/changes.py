"""Which settings are built into stored state, and which may change while it is kept."""

from typing import Any

import msgspec

from streamcp.errors import Stopped
from streamcp.settings import Settings
from streamcp.settings.sections import BLEND_OR_LINEAR, names

_TUNABLE = {
    "fields": ("challengers",),
    "labels": ("wait", "max_pending", "default", "id", "target", "time", "grace", "in_order", "chance"),
    "conformal": (
        "bounds",
        "integer",
        "quantiles",
        "thresholds",
        "groups",
        "prior",
        "probabilities",
        "automate",
    ),
    "monitor": ("events_between_false_alarms", "tolerance", "stride", "inputs", "fleet"),
    "model": ("renew",),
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
    "model.horizon",
    "fields.features",
    "fields.ignore",
    "fields.types",
    "fields.lags",
)
OF_EVENTS = ("fields.key", "fields.id", "fields.target", "model.task")  # with others, an event is another
# These say how to read and when to stop, and leave no trace in a key's state.
_NEITHER = ("labels.mode", "limits.keys", "log.separator", "log.order")
LEVELS = "conformal.epsilon"
# The champion is built into state, but may become one of the challengers. So the ordered log has it too.
CHAMPION, CHALLENGERS = "fields.prediction", "fields.challengers"
# Format 1 left out a setting that had its default. Whatever the defaults become, such state was built with these.
_LEFT_OUT_OF_SHAPE = {
    "seed": 0,
    "exactness": False,
    **dict.fromkeys(
        f"fields.{name}" for name in ("id", "key", "time", "features", "prediction", "model_version")
    ),
    **{f"fields.{name}": [] for name in ("ignore", "lags", "missing")},
    **{"fields.types": {}, "fields.key_format": "text", "fields.absent": {}},
    **{"model.task": "regression", "model.positive": None, "model.negative": None},
    **{"model.classes": [], "model.window": 10_000, "model.penalty": 1.0, "model.k": 1},
    **{
        LEVELS: [0.1],
        "conformal.calibration": "adaptive",
        "conformal.window": 1000,
        "conformal.smoothed": True,
    },
    **{"conformal.mondrian": None, "conformal.score": "probability", "conformal.allow_empty": False},
    **{"conformal.side": "both", "conformal.class_epsilon": {}},
    **dict.fromkeys(("fields.lower", "fields.upper", "fields.scale")),
    **{"labels.settle_all": False, "labels.have_key": False},
}


def _values(settings: Settings, tunable: bool) -> dict[str, Any]:
    chosen = {}
    for section in (*_SHAPING, "log", "limits"):
        for name, value in msgspec.structs.asdict(getattr(settings, section)).items():
            if (name in _TUNABLE.get(section, ())) == tunable and f"{section}.{name}" not in _NEITHER:
                chosen[f"{section}.{name}"] = value
    return chosen


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(values))
    return plain


def shape_of(settings: Settings) -> dict[str, Any]:
    """Every setting that is built into state, also at its default."""
    fields = settings.fields
    shape = _values(settings, tunable=False) | {"seed": settings.seed, LEVELS: settings.conformal.levels}
    shape |= {"fields.id": names(fields.id) or None, "fields.key": names(fields.key) or None}
    # An exact predictor cannot take over a calibrator's pending predictions, so that is more than a new model.
    return _plain(shape | {"exactness": settings.exact, CHALLENGERS: fields.challengers})


def whole_shape(stored: dict[str, Any]) -> dict[str, Any]:
    return _LEFT_OUT_OF_SHAPE | {path: value for path, value in stored.items() if path != "labels.in_order"}


def tuning_of(settings: Settings) -> dict[str, Any]:
    chosen = {
        "labels.mode": "joined" if settings.joined else "inline",
        "labels.in_order": settings.settles_in_order,
        CHAMPION: settings.fields.prediction,
    }
    return _plain(_values(settings, tunable=True) | chosen)


def whole_tuning(stored: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Format 1 kept `labels.in_order` with the shape, and left out the others at their defaults."""
    own = _plain({"labels.in_order": bool(settings.labels.in_order), CHAMPION: settings.fields.prediction})
    whole = tuning_of(Settings()) | own | stored
    # From before a reset, which may have changed whether the model is served at all.
    return whole if whole[CHAMPION] and own[CHAMPION] else whole | {CHAMPION: own[CHAMPION], CHALLENGERS: []}


def with_values(settings: Settings, values: dict[str, Any]) -> Settings:
    """The settings, with those of a tuning or a shape in place of their own."""
    data = msgspec.to_builtins(settings)
    for path, value in values.items():
        section, _, name = path.rpartition(".")
        if path != "exactness":
            (data[section] if section else data)[name] = value
    if "labels.mode" in values:
        data["kafka"]["labels"] = None  # which would imply a mode
    return msgspec.convert(data, Settings)


def differences(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    """A setting that only one of them has came with a later release, whose default is how things were before."""
    if (
        "model.kind" in other and "model.kind" not in one
    ):  # format 1's default, which either kind can go on from
        one = one | {
            "model.kind": other["model.kind"] if other["model.kind"] in BLEND_OR_LINEAR else "linear"
        }
    return [path for path in sorted(one.keys() & other.keys()) if one[path] != other[path]]


def require_fit(stored: dict[str, Any], settings: Settings, way_out: str, but: tuple[str, ...] = ()) -> None:
    stored, current = whole_shape(stored), shape_of(settings)
    is_promoted = settings.prediction_name in stored.get(CHALLENGERS, ())
    changes = [
        "an exact predictor and a calibrated model cannot take over from each other"
        if path == "exactness"
        else f"{path} was {_spelt(stored.get(path, 'linear'))} and is now {_spelt(current[path])}"
        for path in differences(stored, current)
        if path not in (*but, CHALLENGERS) and not (path == CHAMPION and is_promoted)
    ]
    if changes:
        raise Stopped(f"the stored state was built with other settings: {'; '.join(changes)}. {way_out}")


def _spelt(value: Any) -> str:
    return "not set" if value is None else msgspec.json.encode(value).decode()
