"""Which field of a record plays which role. Worked out once for each set of field names."""

import re
from collections.abc import Iterable
from os.path import commonprefix

from streamcp.records.nesting import without_wrapper
from streamcp.settings import Settings
from streamcp.settings.sections import names
from streamcp.text import as_text, folded

# What Debezium adds to a row as it flattens an event.
_CHANGE_METADATA = re.compile(r"__(deleted|op|table|db|schema|lsn|ts_[mun]s|source_\w+)")
ANSWERED = "$served"  # the field in which a `kafka.Reader` passes on the region that it gave
_INDEX = re.compile(r"\.\d+(?=\.|$)")


class Layout:
    """Each role's field, as these records spell it, or None where they lack it."""

    def __init__(self, settings: Settings, present: tuple[str, ...]) -> None:
        fields, labels = settings.fields, settings.labels
        self.places = {source: place for place, source in enumerate(present)}
        self._spelling = {folded(name): name for name in reversed(present)} | {name: name for name in present}
        self.roles: dict[str, str] = {}
        self.misshapen: list[tuple[str, str, str]] = []
        """Each named field that is lacking because what should hold it is one value: its name, role, and that."""
        self.target = self._claim(fields.target or None, "target")
        self.label_target = self._claim(labels.target, "target") or self.target
        self.key = [self._claim(name, "key") for name in names(fields.key)]
        self.id = [self._claim(name, "id") for name in names(fields.id)]
        if fields.id is None and self.find("id") not in (None, *self.roles):
            self.id = [self._claim("id", "id")]
        self.time = self._claim(fields.time, "time")
        self.version = self._claim(fields.model_version, "model version")
        self.label_time = self._claim(labels.time, "time") or self.time
        own_id = [self.find(name) for name in names(labels.id)]
        self.label_id = own_id if any(own_id) else self.id
        self.prediction, self.probabilities = self._served(
            settings, self.prediction_fields(settings), "prediction"
        )
        self.challengers = {
            name: self._served(settings, (name,), "challenger") for name in fields.challengers
        }
        self.answered = self._claim(ANSWERED, "served region") if ANSWERED in present else None
        self.spread = [
            self._claim(name, "spread" if fields.prediction else "prediction")
            for name in (fields.lower, fields.upper, fields.scale)
        ]
        """The model's lower and upper quantile, and its scale."""
        self.chance = self._claim(labels.chance, "chance")
        self.category = self.find(settings.category_field)
        self.groups = {name: self.find(name) for name in names(settings.conformal.groups)}
        ignored = {source for name in fields.ignore for source in self.covered_by(name)}
        self.features = self._features(settings, ignored)
        self.types = {
            source: kind for name, kind in fields.types.items() for _, source in self._matching([name])
        }
        dropped = ignored - {*self.roles, *self.label_id, self.category, *self.groups.values()}
        self.kept = [source for source in present if source not in dropped]
        self.inputs = [
            at
            for at in (self.prediction, *self.spread, *(at for _, at in self.probabilities + self.features))
            if at
        ]
        served = [source for source in self.inputs if self.roles[source] == "prediction"]
        telling = served or ([] if self.target and not settings.classifies else self.inputs)
        self.content = [source for source in (self.target, self.time, *telling) if source]
        """What tells two records with one id apart. Features may differ in a repeat, so they come last."""

    def find(self, name: str | None) -> str | None:
        if name is None:
            return None
        spelling = self._spelling
        return spelling.get(name) or spelling.get(folded(name)) or spelling.get(folded(without_wrapper(name)))

    def has(self, name: str) -> bool:
        return name in self._spelling or bool(self._matching([name]))

    def covered_by(self, name: str) -> list[str]:
        """What ignoring this name drops: it, its parts, the same in each item of an array, and text in its way."""
        wanted = f"{folded(name)}."
        found = [source for _, source in self._matching([name])]
        if "." in name:
            paths = ((source, _INDEX.sub("", folded(source)) + ".") for source in self.places)
            holds_text = not found
            found += [
                at
                for at, path in paths
                if path.startswith(wanted) or (holds_text and wanted.startswith(path))
            ]
        return found

    def _claim(self, name: str | None, role: str) -> str | None:
        if (source := self.find(name)) is not None and self.roles.get(source) != "target":
            self.roles.setdefault(source, role)
        elif source is not None:
            return source if role in ("target", "time") else None  # a label must not leak under another name
        elif name:
            holders = (self.find(name[: dot.start()]) for dot in re.finditer(r"\.", name))
            self.misshapen += [
                (name, role, holder) for holder in holders if holder and holder not in self.roles
            ]
        return source

    def _served(
        self, settings: Settings, named: tuple[str, ...], role: str
    ) -> tuple[str | None, list[tuple[str, str]]]:
        """The field of one number, or else each class with the field of its probability."""
        if len(named) == 1:
            if single := self._claim(named[0], role):
                return single, []
            found = [(name, at) for name, at in self._inside(named[0]) if at not in self.roles]
        else:
            # The classes of p_low and p_lower are low and lower.
            shared = re.sub(r"[^\W_]*$", "", commonprefix(named))  # noqa: RUF071 (not paths)
            sources = [self._claim(name, role) for name in named]
            found = [(name[len(shared) :], at) for name, at in zip(named, sources, strict=True) if at]
            found *= None not in sources
        self.roles.update((source, role) for _, source in found)
        places = [name for name, _ in found]
        by_place = len(named) > 1 or places == list(map(str, range(len(found))))
        if by_place and len(settings.model.classes) == len(found):
            found = [(as_text(name), at) for name, (_, at) in zip(settings.model.classes, found, strict=True)]
        return None, found

    def prediction_fields(self, settings: Settings) -> tuple[str, ...]:
        """A name with commas is a list, unless a field has that very name."""
        named = names(settings.fields.prediction)
        if len(named) == 1 and settings.classifies and not self.has(named[0]):
            return tuple(name.strip() for name in named[0].split(","))
        return named

    def _inside(self, name: str) -> list[tuple[str, str]]:
        """The fields nested in `name`, each with the rest of its dotted name."""
        prefix = f"{name}.".casefold()
        return [
            (source[len(prefix) :], source) for source in self.places if source.casefold().startswith(prefix)
        ]

    def _matching(self, wanted: Iterable[str]) -> list[tuple[str, str]]:
        found = []
        for name in wanted:
            source = self.find(name)
            found += (
                [(name, source)] if source else [(f"{name}.{rest}", at) for rest, at in self._inside(name)]
            )
        return found

    def _features(self, settings: Settings, ignored: set[str]) -> list[tuple[str, str]]:
        skipped = ignored | {self.target, self.label_target}
        if settings.fields.features is None:
            skipped |= {*self.roles, *filter(_CHANGE_METADATA.fullmatch, self.places)}
            # A column without a name is the row index that pandas or R wrote.
            chosen = [(source.strip(), source) for source in self.places if source.strip()]
        else:
            chosen = self._matching(settings.fields.features)
        features = [(name, source) for name, source in chosen if source not in skipped]
        for _, source in features:
            self.roles.setdefault(source, "feature")
        # One order, whatever the record's own: it decides the last digits of a model's sums.
        return sorted(features, key=lambda feature: (folded(feature[0]), feature[0]))
