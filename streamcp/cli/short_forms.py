"""Flags that stand for the commonest settings, so that a first replay needs no file."""

import argparse
from typing import Any


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _lags(text: str) -> list[int | str]:
    return [int(lag) if lag.isdecimal() else lag for lag in _names(text)]


def _rates(text: str) -> list[float]:
    try:
        return [float(rate) for rate in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f'expected error rates such as 0.1 or 0.1,0.01, got "{text}"'
        ) from None


_FIELD: dict[str, Any] = {"metavar": "FIELD"}
_FIELDS = {"metavar": "A,B", "type": _names, "action": "extend"}
_FORMS: list[tuple[str, str, str, dict[str, Any]]] = [
    ("--target", "fields.target", "the field to predict", _FIELD),
    ("--task", "model.task", "default: regression", {"choices": ["regression", "classification", "anomaly"]}),
    (
        "--model",
        "model.kind",
        "auto (the default), linear, tree, ridge, knn, gaussian, or module:factory",
        {"metavar": "KIND"},
    ),
    (
        "--prediction",
        "fields.prediction",
        "the field of your own model's prediction, or one for each class",
        _FIELD,
    ),
    ("--lower", "fields.lower", "the field of your own model's low quantile", _FIELD),
    ("--upper", "fields.upper", "the field of its high quantile", _FIELD),
    ("--scale", "fields.scale", "the field of its own measure of spread", _FIELD),
    (
        "--challenger",
        "fields.challengers",
        "another model's prediction, to compare in the shadow (repeatable)",
        _FIELD | {"action": "append"},
    ),
    ("--features", "fields.features", "default: every field that has no other role", _FIELDS),
    ("--ignore", "fields.ignore", "fields that are not features", _FIELDS),
    ("--id", "fields.id", 'what names an event; default: the field "id", else the row number', _FIELDS),
    ("--key", "fields.key", "keep a model, calibrator and monitors for each value", _FIELDS),
    ("--time", "fields.time", "the event's time", _FIELD),
    (
        "--lags",
        "fields.lags",
        "earlier labels to use as features: so many back, or from so long ago, as in 1h,24h",
        {"metavar": "1,24", "type": _lags, "action": "extend"},
    ),
    (
        "--epsilon",
        "conformal.epsilon",
        "the promised error rate; default: 0.1 (repeatable)",
        {"metavar": "RATE", "type": _rates, "action": "extend"},
    ),
    ("--calibration", "conformal.calibration", "default: adaptive", {"choices": ["adaptive", "window"]}),
]


SETTING_OF = {flag.removeprefix("--"): setting for flag, setting, _, _ in _FORMS}


def add_short_forms(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("short forms of settings")
    for flag, setting, purpose, options in _FORMS:
        group.add_argument(flag, dest=setting, help=purpose, **options)


def short_form_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given as flags, by dotted name."""
    return {setting: value for _, setting, _, _ in _FORMS if (value := getattr(args, setting)) is not None}
