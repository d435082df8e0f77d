"""Which field of a record plays which role. Worked out once for each set of field names."""

from collections.abc import Iterable
from typing import Any

from streamcp.engine.errors import Unusable
from streamcp.engine.sections import names
from streamcp.engine.settings import Settings

_CONTAINERS = frozenset((dict, list))


def flattened(value: dict[str, Any], deepest: int) -> dict[str, Any]:
    """Nested fields under dotted names. A field that has that very name wins."""
    if _CONTAINERS.isdisjoint(map(type, value.values())):
        return value
    flat: dict[str, Any] = {}
    level: list[tuple[str, Any]] = [("", value)]
    for _ in range(deepest):
        deeper = []
        for prefix, container in level:
            for name, item in container.items() if type(container) is dict else enumerate(container):
                if type(item) not in _CONTAINERS:
                    flat.setdefault(f"{prefix}{name}", item)
                elif len(prefix) > 1000:  # every field below would repeat this prefix
                    raise Unusable("too_long", "a nested field's name is longer than 1,000 characters")
                else:
                    deeper.append((f"{prefix}{name}.", item))
        if not (level := deeper):
            return flat
    raise Unusable("too_deep", f"nested deeper than limits.nesting ({deepest})")


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


class Layout:
    """Each role's field, as these records spell it, or None where they lack it."""

    def __init__(self, settings: Settings, present: tuple[str, ...]) -> None:
        fields = settings.fields
        self._present = present
        self._spelling = {folded(name): name for name in reversed(present)} | {name: name for name in present}
        self.roles: dict[str, str] = {}
        self.target = self._claim(fields.target, "target")
        self.key = [self._claim(name, "key") for name in names(fields.key)]
        self.id = [self._claim(name, "id") for name in names(fields.id)]
        if fields.id is None and self.find("id") not in (None, *self.roles):
            self.id = [self._claim("id", "id")]
        self.time = self._claim(fields.time, "time")
        self.version = self._claim(fields.model_version, "model version")
        labels = settings.labels
        self.label_target = self._claim(labels.target, "target") or self.target
        self.label_time = self._claim(labels.time, "time") or self.time
        own_id = [self.find(name) for name in names(labels.id)]
        self.label_id = own_id if any(own_id) else self.id
        self.prediction = self._claim(fields.prediction, "prediction")
        self.probabilities = (
            [] if self.prediction or not fields.prediction else self._inside(fields.prediction)
        )
        self.roles.update((source, "prediction") for _, source in self.probabilities)
        mondrian = settings.conformal.mondrian
        self.category = self.find(mondrian) if mondrian != "label" else None
        self.features = self._features(settings)
        self.types = {
            source: kind for name, kind in fields.types.items() for _, source in self._matching([name])
        }

    def find(self, name: str | None) -> str | None:
        if name is None:
            return None
        return self._spelling.get(name) or self._spelling.get(folded(name))

    def has(self, name: str) -> bool:
        return name in self._spelling or bool(self._matching([name]))

    def _claim(self, name: str | None, role: str) -> str | None:
        if (source := self.find(name)) is not None:
            self.roles.setdefault(source, role)
        return source

    def _inside(self, name: str) -> list[tuple[str, str]]:
        """The fields nested in `name`, each with the rest of its dotted name."""
        prefix = f"{name}.".casefold()
        return [
            (source[len(prefix) :], source)
            for source in self._present
            if source.casefold().startswith(prefix)
        ]

    def _matching(self, wanted: Iterable[str]) -> list[tuple[str, str]]:
        found = []
        for name in wanted:
            source = self.find(name)
            found += (
                [(name, source)] if source else [(f"{name}.{rest}", at) for rest, at in self._inside(name)]
            )
        return found

    def _features(self, settings: Settings) -> list[tuple[str, str]]:
        fields = settings.fields
        skipped = {source for _, source in self._matching(fields.ignore)}
        if fields.features is None:
            skipped |= self.roles.keys()
            # A column without a name is the row index that pandas or R wrote.
            chosen = [(source.strip(), source) for source in self._present if source.strip()]
        else:
            chosen = self._matching(fields.features)
        features = [
            (name, source) for name, source in chosen if source not in skipped and source != self.target
        ]
        for _, source in features:
            self.roles.setdefault(source, "feature")
        # One order, whatever the record's own: it decides the last digits of a model's sums.
        return sorted(features, key=lambda feature: (folded(feature[0]), feature[0]))
