"""What a field's value means: a number, a name, a class, a time, or nothing."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from streamcp.engine.errors import Unusable

LARGEST = 1e100
# "None" and "?" are names of classes often enough, and "NA" is a country's key.
NO_CLASS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n"})
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
NO_VALUE = (
    NO_CLASS
    | {"none", "nil", "nat", "-nan", "?", "-", "--", ".", "***", "n.a.", "missing", "–", "—"}
    | _SPREADSHEET_ERRORS
)
NO_NAME = frozenset({""})
_BOOLEANS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(
    r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)|true|false", re.ASCII | re.IGNORECASE
)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}( \d{3})+(\.\d*)?", re.ASCII)
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def shown(value: Any) -> str:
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


def spells_number(value: Any) -> bool:
    return not isinstance(value, str) or (len(value) < 400 and bool(_NUMBER.fullmatch(_typed(value))))


def _typed(text: str) -> str:
    """A typeset number as a keyboard would give it."""
    plain = unicodedata.normalize("NFKC", text).strip().replace("−", "-")
    return plain.replace(" ", "") if _GROUPED.fullmatch(plain) else plain


def as_text(value: Any) -> str:
    """One spelling for each name: 7, 7.0 and "7.0" agree, and "007" stays as it is."""
    if type(value) is not str:
        return str(value).lower().removesuffix(".0")
    text = value.strip()
    if text[-1:] == "0" and "." in text and (whole := _WHOLE.fullmatch(text)):
        return whole[1]
    return text.lower() if text in ("True", "False", "TRUE", "FALSE") else text


class Values:
    """Reads values, given the user's own spellings of "no value"."""

    def __init__(self, missing: Iterable[str | float], longest_name: int) -> None:
        self._missing = frozenset(as_text(value).lower() for value in missing)
        self.missing_numbers = frozenset(
            float(text) for text in self._missing if spells_number(text) and text not in _BOOLEANS
        )
        self._longest_name = longest_name

    def is_missing(self, value: Any, spellings: frozenset[str] = NO_VALUE) -> bool:
        if value is None or value != value:
            return True
        text = as_text(value).lower()
        return text in spellings or text in self._missing

    def number(self, field: str, value: Any) -> float | None:
        try:
            number = float(value)
            if -LARGEST < number < LARGEST:
                return None if number in self.missing_numbers else number
        except (TypeError, ValueError):
            number = _BOOLEANS.get(as_text(value).lower(), float("nan"))
            if number == number:
                return number
            if (
                type(value) is str
                and len(value) < 400
                and _NUMBER.fullmatch(typed := _typed(value))
                and typed != value
            ):
                return self.number(field, typed)
        except OverflowError:
            number = LARGEST
        if self.is_missing(value):
            return None
        if number != number:
            raise Unusable("not_a_number", f"{field}: expected a number, got {shown(value)}")
        raise Unusable("out_of_range", f"{field}: {shown(value)} is not a finite number smaller than 1e100")

    def name(self, field: str, value: Any, spellings: frozenset[str] = NO_NAME) -> str | None:
        if value is None or value != value:
            return None
        text = as_text(value)
        if len(text) > self._longest_name:
            raise Unusable("too_long", f"{field}: longer than limits.name_length ({self._longest_name:,})")
        folded = text.lower()
        return None if folded in spellings or folded in self._missing else text

    def time(self, field: str, value: Any) -> datetime | None:
        try:
            if type(value) is str and "-" in value[1:5]:
                return _in_utc(datetime.fromisoformat(value.strip()))
            if self.is_missing(value):
                return None
            return _in_utc(value) if isinstance(value, datetime) else _from_epoch(float(value))
        except (TypeError, ValueError, OverflowError):
            if self.is_missing(value):
                return None
            expected = "an ISO 8601 time, or epoch seconds or milliseconds"
            raise Unusable("not_a_time", f"{field}: expected {expected}, got {shown(value)}") from None


def _in_utc(time: datetime) -> datetime:
    if type(time) is not datetime:  # JSON encoding takes no subclass, such as pandas'
        time = datetime.combine(time.date(), time.timetz())
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def _from_epoch(number: float) -> datetime:
    # 1e11 is the year 5138 in seconds, and 1973 in milliseconds; likewise for finer units.
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(number) < 1e11 * per_second:
            return _EPOCH + timedelta(microseconds=round(number * (1e6 / per_second)))
    raise OverflowError
