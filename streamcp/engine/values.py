"""What a field's value means: a number, a name, a class, a time, or nothing. Files and topics share this."""

import difflib
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from streamcp.engine.errors import Unusable
from streamcp.engine.numbers import either_or, readings
from streamcp.engine.sections import LogFormat
from streamcp.engine.times import Ambiguous, read_time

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
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")


def shown(value: Any) -> str:
    if type(value) in (dict, list):  # its parts are not named by a setting, and may be private
        return "an object" if type(value) is dict else "an array"
    text = str(value)
    text = text if len(text) <= 60 else text[:60] + "…"
    return f'"{text}"' if isinstance(value, str) else text


def nearest(name: str, known: Iterable[str]) -> str:
    """A hint to append to a message about a misspelt name."""
    close = difflib.get_close_matches(name, list(known), n=3, cutoff=0.6)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def printable(text: str) -> str:
    """A user's text on one line, without the control characters that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def folded(name: str) -> str:
    """A field's name, as it is matched."""
    return " ".join(name.split()).casefold()


def as_text(value: Any) -> str:
    """One spelling for each name: 7, 7.0 and "7.0" agree, and "007" stays as it is."""
    if type(value) is not str:
        return str(value).lower().removesuffix(".0")
    text = value.strip()
    if text[-1:] == "0" and "." in text and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return text.lower() if text in ("True", "False", "TRUE", "FALSE") else text


def is_na(label: Any) -> bool:
    """R's mark for no label, and also North America's code."""
    return label in ("NA", "na", "Na")


class Values:
    """Reads values, given the user's own spellings of "no value", decimal mark and format of times."""

    def __init__(self, missing: Iterable[str | float], longest_name: int, format: LogFormat) -> None:
        self._missing = frozenset(as_text(value).lower() for value in missing)
        self.missing_numbers = frozenset(
            number for text in self._missing - {"true", "false"} for number in [*readings(text).values()][:1]
        )
        self._longest_name = longest_name
        self._mark, self._time_format = format.decimal, format.time_format

    def is_missing(self, value: Any, spellings: frozenset[str] = NO_VALUE) -> bool:
        if value is None or value != value:
            return True
        text = as_text(value).lower()
        return text in spellings or text in self._missing

    def number(self, field: str, value: Any) -> float | None:
        try:
            number = self._spelt(field, value) if self._mark == "," and type(value) is str else float(value)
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
        if self._mark is None and len(set(found.values())) > 1 and "," in value:
            raise Unusable("not_a_number", f"{field}: {shown(value)} {either_or(found)}")
        return found.get(self._mark or ".", next(iter(found.values()), float("nan")))

    def name(self, field: str, value: Any, spellings: frozenset[str] = NO_NAME) -> str | None:
        if value is None or value != value:
            return None
        if type(value) in (dict, list):
            raise Unusable(
                "not_a_name", f"{field}: expected one value, got {shown(value)}{_part(field, value)}"
            )
        text = as_text(value)
        if len(text) > self._longest_name:
            raise Unusable("too_long", f"{field}: longer than limits.name_length ({self._longest_name:,})")
        if not text.isascii():
            text = text.encode(errors="replace").decode()  # half of a surrogate pair cannot be written
        lowered = text.lower()
        return None if lowered in spellings or lowered in self._missing else text

    def time(self, field: str, value: Any) -> datetime | None:
        if (self._missing or value is None) and self.is_missing(value):
            return None
        try:
            return read_time(value, self._time_format)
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
