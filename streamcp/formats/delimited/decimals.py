"""Finding each column's decimal mark, which one value alone often cannot show."""

from collections.abc import Iterable
from typing import Any

from streamcp.errors import Refused
from streamcp.records.layout import Layout
from streamcp.records.numbers import either_or, readings, spells_number
from streamcp.records.values import Values
from streamcp.settings import Settings
from streamcp.text import shown

# So many different values with three digits after the point, and none with another number, are no accident.
MANY = 10
FEW = 3  # fewer whole numbers among decimals are codes, such as -999


class Decimals:
    """Each column of numbers follows its own evidence, or else the file's."""

    def __init__(
        self, header: list[str], sample: list[list[str]], separator: str, settings: Settings
    ) -> None:
        self._header = header
        is_missing = Values(settings.fields.missing, settings.limits.name_length, settings.log).is_missing
        columns: dict[int, set[str]] = {}
        for at in _measures(header, settings):
            cells = {cell.strip() for cell in {row[at] for row in sample} if not is_missing(cell)}
            if 2 * sum(map(spells_number, cells)) >= len(cells):
                columns[at] = cells
        given = settings.log.decimal
        own = {at: given or _evident(cells) for at, cells in columns.items()}
        marks = set(own.values()) - {None}
        shared = marks.pop() if len(marks) == 1 else None
        self._marks = {at: mark or shared for at, mark in own.items()}
        self._dotted = {
            at: min((cell for cell in cells if "." in cell), default="") for at, cells in columns.items()
        }
        self.hundreds = [at for at, mark in self._marks.items() if not mark and _has_hundreds(columns[at])]
        """The columns of whole numbers, such as 918, in which 1.170 would be in doubt."""
        # A semicolon is mostly chosen because the comma is the decimal mark.
        hints_at_comma = separator == ";" and shared is None
        for at in (at for at in columns if own[at] is None and shared != ","):
            grouped = list(filter(_is_grouped, columns[at]))
            if len(grouped) >= MANY and (hints_at_comma or _has_hundreds(columns[at])):
                self._refuse(at, min(grouped))
        self.needed = "," in self._marks.values()
        """Whether every row needs `rewrite`. Otherwise, only those with a comma in a cell do."""
        for row in sample:  # refuses before any work is done
            self.check_points(row)
            self.rewrite(row.copy())

    def check_points(self, cells: list[str]) -> None:
        for at in self.hundreds:
            if "." in cells[at] and self._marks[at] is None:
                if _is_grouped(cells[at]):
                    self._refuse(at, cells[at].strip())
                self._marks[at] = _evident([cells[at]])

    def rewrite(self, cells: list[Any]) -> None:
        """Turn into numbers the cells that would be misread, or in doubt, by themselves."""
        for at, mark in self._marks.items():
            cell = cells[at]
            if not ("," in cell or (mark == "," and "." in cell)) or not (found := readings(cell)):
                continue
            if mark is None:
                mark = self._marks[at] = _evident([cell]) or self._refuse(at, cell.strip())
                self.needed |= mark == ","
                if mark == "," and (earlier := self._dotted[at]):
                    raise Refused(
                        f"{self._header[at].strip()}: {shown(cell.strip())} has a decimal comma, but "
                        f'{shown(earlier)} was read with a decimal point; set log.decimal to "," or "."'
                    )
            cells[at] = found.get(mark, cell)

    def _refuse(self, at: int, cell: str) -> str:
        raise Refused(f"{self._header[at].strip()}: {shown(cell)} {either_or(readings(cell))}")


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


def _is_grouped(cell: str) -> bool:
    return "." in cell and len(set(readings(cell).values())) > 1


def _has_hundreds(cells: set[str]) -> bool:
    """A program that writes 1.170 for a little over one would write 918.000, and one that groups writes no 1170."""
    whole = [digits for cell in cells if (digits := cell.lstrip("+-")).isdigit() and digits != "0"]
    if len(whole) < min(FEW, len(cells)):
        return False
    lengths = set(map(len, whole))
    padded = any(cell.endswith("0") and _is_grouped(cell) for cell in cells)
    return bool(lengths) and (max(lengths) == 3 or (padded and max(lengths) < 3))


def _evident(cells: Iterable[str]) -> str | None:
    votes = [
        mark for cell in cells if not cell.isdigit() and len(found := readings(cell)) == 1 for mark in found
    ]
    return max(".,", key=votes.count) if votes else None
