"""The names that users may rely on: in Python, settings, commands, events and metrics."""

import argparse
import functools
import importlib
import inspect
import re
from pathlib import Path

import msgspec

import streamcp
from streamcp.cli import COMMANDS
from streamcp.engine import Settings
from streamcp.engine.events import REASONS, IntervalEvent, OutcomeEvent, Rejection, SetEvent
from streamcp.monitors.alerts import SEVERITY_OF, Alert, ChangedFeature, Explanation
from streamcp.ops.health import Health
from streamcp.ops.metrics import Metrics

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("consumers/**/*.py")]


def is_in_manual(entry):
    """By the last part of a Python name, or by its class for a constructor."""
    return entry.split()[1].removesuffix(".__init__").rpartition(".")[2] in manual_words()


@functools.cache
def manual_words():
    return {word for path in MANUAL for word in re.findall(r"\w+", path.read_text(encoding="utf-8"))}


def exported():
    root = Path(streamcp.__file__).parent
    for path in root.rglob("__init__.py"):
        package = importlib.import_module(".".join(path.parent.relative_to(root.parent).parts))
        for name in getattr(package, "__all__", ()):
            yield f"name {package.__name__}.{name}"
            yield from arguments(getattr(package, name), f"{package.__name__}.{name}")


def arguments(thing, path):
    """Those of a function, or of a class's constructor and methods. One that goes by position keeps its place."""
    if inspect.isclass(thing):
        for name, member in inspect.getmembers(thing, inspect.isroutine):
            if (name == "__init__" or name[0] != "_") and getattr(member, "__module__", "").startswith(
                "streamcp"
            ):
                yield from arguments(member, f"{path}.{name}")
    elif inspect.isroutine(thing):
        for place, argument in enumerate(inspect.signature(thing).parameters.values()):
            if argument.name != "self" and argument.kind in (
                argument.KEYWORD_ONLY,
                argument.POSITIONAL_OR_KEYWORD,
            ):
                yield f"argument {path} {argument.name}" + f" {place}" * (
                    argument.kind != argument.KEYWORD_ONLY
                )


def outputs():
    for event in (IntervalEvent, SetEvent, OutcomeEvent, Rejection, Alert, Explanation, ChangedFeature):
        yield from (f"field {event.__name__}.{name}" for name in event.__struct_fields__)
    yield from (f"reason {reason}" for reason in REASONS)
    yield from (f"kind {kind}" for kind in SEVERITY_OF)
    for family in Metrics(Settings(), Health(1.0)).collect():
        yield from (f"metric {sample.name} {label}" for sample in family.samples for label in sample.labels)


def settings(section=Settings, prefix=""):
    for field in msgspec.structs.fields(section):
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            yield from settings(field.type, f"{prefix}{field.name}.")
        else:
            yield f"setting {prefix}{field.name}"


def flags(parser, command):
    yield f"command {command}"
    for action in parser._actions:
        yield from (f"flag {command} {flag}" for flag in action.option_strings if action.dest != "help")
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from flags(inner, f"{command} {name}")


def surface():
    names = {*filter(is_in_manual, exported()), *settings(), *outputs()}
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"streamcp.cli.{command}").add_arguments(parser)
        names.update(flags(parser, command))
    return names
