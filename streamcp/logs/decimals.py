"""Decimal commas and thousands separators, rewritten as plain numbers."""

import re
from collections.abc import Iterable

from streamcp.engine import Refused, Settings
from streamcp.engine.layout import Layout
from streamcp.engine.values import Values, shown, spells_number

_SPACERS = " \u00a0\u202f\u2009'\u2019"


def _number(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return re.compile(rf"[-+−]?(?:(?:{grouped}|\d+)(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_FITS = {".": _number(".", ",").fullmatch, ",": _number(",", ".").fullmatch}
_PLAIN = {".": str.maketrans("", "", "," + _SPACERS), ",": str.maketrans(",", ".", "." + _SPACERS)}


class Decimals:
    """Each column of numbers follows its own evidence, or else the file's."""

    def __init__(self, header: list[str], sample: list[list[str]], settings: Settings) -> None:
        self._header = header
        is_missing = Values(settings.fields.missing, settings.limits.name_length).is_missing
        columns: dict[int, set[str]] = {}
        for at in _measures(header, settings):
            cells = {cell.strip() for cell in {row[at] for row in sample} if not is_missing(cell)}
            if 2 * sum(map(is_numeral, cells)) >= len(cells):
                columns[at] = cells
        given = settings.log.decimal
        own = {at: given or _evident(cells) for at, cells in columns.items()}
        shared = set(own.values()) - {None}
        self._marks = {
            at: mark or (min(shared, key=str) if len(shared) == 1 else None) for at, mark in own.items()
        }
        self._dotted = {
            at: min((cell for cell in cells if "." in cell), default="") for at, cells in columns.items()
        }
        self.needed = "," in self._marks.values() or any(
            not spells_number(cell) and _marks(cell) for cells in columns.values() for cell in cells
        )
        """Whether every row needs `rewrite`. Otherwise, only those with a comma in a cell do."""
        for row in sample if self.needed else ():
            self.rewrite(row.copy())  # refuses before any work is done

    def rewrite(self, cells: list[str]) -> None:
        for at, mark in self._marks.items():
            if (cell := cells[at]).isdigit():
                continue
            cell = cell.strip()
            if mark is None and "," in cell and _marks(cell):
                mark = self._marks[at] = _evident([cell]) or self._refuse(at, cell)
                self.needed = True
                if mark == "," and (earlier := self._dotted[at]):
                    raise Refused(
                        f"{self._header[at].strip()}: {shown(cell)} has a decimal comma, but {shown(earlier)} was "
                        'read with a decimal point; set log.decimal to "," or "."'
                    )
            if _FITS[mark or "."](cell):
                cells[at] = cell.translate(_PLAIN[mark or "."])

    def _refuse(self, at: int, cell: str) -> str:
        raise Refused(
            f"{self._header[at].strip()}: {shown(cell)} may be {cell.replace(',', '.')} or "
            f'{cell.replace(",", "")}; set log.decimal to "," for the first or "." for the second'
        )


def is_numeral(cell: str) -> bool:
    return spells_number(cell) or bool(_marks(cell.strip()))


def _measures(header: list[str], settings: Settings) -> list[int]:
    """The columns that may hold numbers. Ids, keys, times and classes are left as they are written."""
    layout = Layout(settings, tuple(header))
    roles = ("feature", "prediction") if settings.classifies else ("feature", "prediction", "target")
    used = {name for name, role in layout.roles.items() if role in roles}
    used -= {
        layout.category,
        *layout.label_id,
        *(n for n, kind in layout.types.items() if kind == "category"),
    }
    return [at for at, name in enumerate(header) if name in used]


def _marks(cell: str) -> list[str]:
    """The decimal marks under which this is a number."""
    return [mark for mark, fits in _FITS.items() if fits(cell)]


def _evident(cells: Iterable[str]) -> str | None:
    votes = [marks[0] for cell in cells if not cell.isdigit() and len(marks := _marks(cell)) == 1]
    return max(".,", key=votes.count) if votes else None
