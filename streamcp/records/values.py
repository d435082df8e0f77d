"""What a field's value means: a number, a name, a class, a time, or nothing. Files and topics share this."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from streamcp.errors import Unusable
from streamcp.records.numbers import either_or, readings
from streamcp.records.times import Ambiguous, read_time
from streamcp.settings.sections import LogFormat
from streamcp.text import as_text, shown

LARGEST = 1e100
# "None" and "?" are names of classes often enough. So is "NA", which a key's other classes decide.
NO_CLASS = frozenset({"", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
NO_CATEGORY = (
    NO_CLASS
    | {"nil", "nat", "-nan", "?", "-", "--", ".", "***", "n.a.", "missing", "–", "—"}
    | _SPREADSHEET_ERRORS
)
NO_VALUE = NO_CATEGORY | {"na", "none"}
# A spreadsheet's error in a label or time stands for a value that was lost, which is more than no value.
NO_NUMBER = NO_VALUE - _SPREADSHEET_ERRORS
NO_NAME = frozenset({""})
NA = frozenset({"NA", "na", "Na"})  # R's mark for no label, and also North America's code


class Values:
    """Reads values, given the user's own spellings of "no value", decimal mark and format of times."""

    def __init__(self, missing: Iterable[str | float], longest_name: int, format: LogFormat) -> None:
        self.missing = frozenset(as_text(value).lower() for value in missing)
        self.missing_numbers = frozenset(
            number for text in self.missing - {"true", "false"} for number in [*readings(text).values()][:1]
        )
        self.longest_name = longest_name
        self.decimal_mark, self.time_format = format.decimal, format.time_format

    def is_missing(self, value: Any, spellings: frozenset[str] = NO_VALUE) -> bool:
        if value is None or value != value:
            return True
        text = as_text(value).lower()
        return text in spellings or text in self.missing

    def number(self, field: str, value: Any) -> float | None:
        try:
            number = (
                self._spelt(field, value) if self.decimal_mark == "," and type(value) is str else float(value)
            )
        except (TypeError, ValueError):
            number = self._spelt(field, value)
        except OverflowError:
            number = LARGEST
        if -LARGEST < number < LARGEST:
            return None if number in self.missing_numbers else number
        if self.is_missing(value, NO_NUMBER):
            return None
        if number != number:
            raise Unusable(
                "not_a_number", f"{field}: expected a number, got {shown(value)}{_part(field, value)}"
            )
        raise Unusable("out_of_range", f"{field}: {shown(value)} is not a finite number smaller than 1e100")

    def _spelt(self, field: str, value: Any) -> float:
        """NaN if it is no number."""
        found = readings(value) if type(value) is str and not self.is_missing(value) else {}
        if self.decimal_mark is None and len(set(found.values())) > 1 and "," in value:
            raise Unusable("not_a_number", f"{field}: {shown(value)} {either_or(found)}")
        return found.get(self.decimal_mark or ".", next(iter(found.values()), float("nan")))

    def name(self, field: str, value: Any, spellings: frozenset[str] = NO_NAME) -> str | None:
        if type(value) is not str:
            if value is None or value != value:
                return None
            if type(value) in (dict, list):
                raise Unusable(
                    "not_a_name", f"{field}: expected one value, got {shown(value)}{_part(field, value)}"
                )
        text = as_text(value)
        if len(text) > self.longest_name:
            raise Unusable("too_long", f"{field}: longer than limits.name_length ({self.longest_name:,})")
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # half of a surrogate pair cannot be written
        lowered = text.lower()
        return None if lowered in spellings or lowered in self.missing else text

    def time(self, field: str, value: Any) -> datetime | None:
        if (self.missing or value is None) and self.is_missing(value):
            return None
        try:
            return read_time(value, self.time_format)
        except Ambiguous as doubt:
            raise Unusable("not_a_time", f"{field}: {shown(value)} {doubt}") from None
        except (TypeError, ValueError, OverflowError):
            if self.is_missing(value, NO_NUMBER):
                return None
            message = (
                f"{field}: expected a time, got {shown(value)}; for an unusual form, set log.time_format"
            )
            raise Unusable("not_a_time", message) from None


def _part(field: str, value: Any) -> str:
    if type(value) is str and value.endswith("="):
        return "; if it is a decimal in base64, set decimal.format=NUMERIC on the Kafka Connect converter"
    if not value or type(value) not in (dict, list):
        return ""
    first = next(iter(value)) if type(value) is dict else 0
    if first == "0":
        return '; if pandas wrote the file, use to_json(orient="records")'
    return f"; to use a part of it, name that, as in {field}.{first!s:.60}"
