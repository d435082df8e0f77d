"""Refusing a log that lacks a field which the settings name, before any work is done."""

from collections.abc import Sequence
from itertools import groupby

from streamcp.errors import Refused
from streamcp.formats.files import LogFile
from streamcp.records.layout import Layout
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import folded, nearest, shown

MOST_NAMES = 10_000
_MAY_BE_OBJECTS = ("prediction", "challenger", "feature", "input to monitor", "type to set")


def require_fields(files: Sequence[LogFile], settings: Settings, label_time: str | None, split: bool) -> None:
    fields, mondrian = settings.fields, settings.conformal.mondrian
    # Where labels are records of their own, a file may hold only examples, or only labels.
    apart = settings.joined and not split
    roles = {
        "target": () if apart or not fields.target else (fields.target,),
        "key": names(fields.key),
        "id": names(fields.id),
        "time": names(fields.time),
        "label time": names(label_time),
        "model version": names(fields.model_version),
        "prediction": names(fields.prediction),
        "challenger": fields.challengers,
        "model's spread": settings.spread_fields,
        "group": names(settings.conformal.groups),
        "label's chance": () if apart else names(settings.labels.chance),
        "feature": fields.features or (),
        "Mondrian category": () if mondrian == "label" else names(mondrian),
        "input to monitor": settings.monitor.inputs or (),
        "list to ignore": fields.ignore,
        "type to set": tuple(fields.types),
    }
    wanted = [(role, name) for role, named in roles.items() for name in named]
    alone = [] if apart else [file for file in files if file.has_header]
    for group in [*([file] for file in alone), [file for file in files if file not in alone]]:
        absent, seen = _search(group, wanted, settings)
        if absent and apart and _only_labels(group, settings):
            absent = _absent_from_labels(absent, Layout(settings, seen), settings)
        if absent and seen:
            raise _refusal(group, *absent[0], seen)


def require_label_fields(file: LogFile, settings: Settings) -> None:
    """A file given as labels needs the target, the id and the time, under either of their names."""
    fields, labels = settings.fields, settings.labels
    roles = {
        "label": (names(labels.target), (fields.target,)),
        "label's id": (names(labels.id), names(fields.id) or ("id",)),
        "label's time": (names(labels.time), names(fields.time)),
        "label's chance": ((), names(labels.chance)),
        "key": ((), () if settings.finds_keys_by_id else names(fields.key)),
    }
    for role, (own, shared) in roles.items():
        absent, seen = _search([file], [(role, name) for name in own or shared], settings)
        if absent and seen and not all(map(Layout(settings, seen).has, shared)):
            raise _refusal([file], *absent[0], seen)


def _refusal(files: Sequence[LogFile], role: str, name: str, seen: tuple[str, ...]) -> Refused:
    where = ", ".join(file.source.name for file in files[:3]) + ", …" * (len(files) > 3)
    return Refused(f"{where}: no field {shown(name)} for the {role}{nearest(name, seen) or _listed(seen)}")


def _search(
    files: Sequence[LogFile], wanted: list[tuple[str, str]], settings: Settings
) -> tuple[list[tuple[str, str]], tuple[str, ...]]:
    """What is absent, and the names seen. Without a header, this reads on until nothing is absent."""
    seen: dict[str, None] = {}
    for present in (present for file in files for present in file.field_names()):
        if any(name not in seen for name in present):
            layout = Layout(settings, present)
            wanted = [(role, name) for role, name in wanted if not _is_there(layout, role, name, settings)]
            if len(seen) < MOST_NAMES:
                seen |= dict.fromkeys(present)
        if not wanted:
            break
    return wanted, tuple(seen)


def _is_there(layout: Layout, role: str, name: str, settings: Settings) -> bool:
    if role == "prediction" and layout.probabilities:
        return True
    if role == "list to ignore":
        return bool(layout.covered_by(name))
    is_filled = folded(name) in map(folded, settings.fields.absent)
    return is_filled or bool(layout.has(name) if role in _MAY_BE_OBJECTS else layout.find(name))


def _only_labels(files: Sequence[LogFile], settings: Settings) -> bool:
    for present, _ in groupby(present for file in files for present in file.field_names()):
        layout = Layout(settings, present)
        if layout.label_target is None:
            return False
        # A target alone proves nothing: examples may have that field too, and leave it empty.
        own = {layout.label_target, layout.label_time, layout.chance, *layout.label_id, *layout.key}
        named_apart = layout.label_target != layout.target or layout.label_id != layout.id
        for_examples = {layout.prediction, layout.time, *layout.id} - own - {None}
        if not ({*present} <= own or (named_apart and not for_examples)):
            return False
    return True


def _absent_from_labels(
    absent: list[tuple[str, str]], layout: Layout, settings: Settings
) -> list[tuple[str, str]]:
    """A label needs its id, under either name, and its key unless the id finds that."""
    needed = [(role, name) for role, name in absent if role == "key" and not settings.finds_keys_by_id]
    if layout.label_id and all(layout.label_id):
        return needed
    own = [("label's id", name) for name in names(settings.labels.id) if not layout.has(name)]
    return needed + (own or [(role, name) for role, name in absent if role == "id"])


def _listed(seen: tuple[str, ...]) -> str:
    if len(seen) == 1:
        return f"; it has only {shown(seen[0])}. CSV needs a header that names its columns"
    return f"; it has {', '.join(map(shown, seen[:20]))}" + ", …" * (len(seen) > 20)
