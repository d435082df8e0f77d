"""Times as programs and people write them. ISO 8601 goes to `datetime`, and other text to dateutil."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from dateutil import parser

DAY_FIRST, MONTH_FIRST = "%d/%m/%Y", "%m/%d/%Y"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# For each of the settings' TIME_COUNTS: from when, and of how many microseconds.
_COUNTS = {
    "excel": (datetime(1899, 12, 30, tzinfo=UTC), 86_400e6),
    "days": (_EPOCH, 86_400e6),
    "seconds": (_EPOCH, 1e6),
    "milliseconds": (_EPOCH, 1e3),
}
WILD = 300 * 86_400.0  # seconds between two times: under a year, the commonest slip, and far over any outage
LONGEST = 100  # characters
SMALL_COUNT = 21_000_000  # the last number that spells a date is 20991231
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_COMPACT = re.compile(rf"((?:19|20)\d\d{_MONTH}{_DAY})(?:[T _]?(\d{{4}}|\d{{6}}|\d{{9}}))?(?:\.0+)?")
# Numbers that are more likely a part of the calendar than seconds into 1970, each with the setting for that.
_CALENDAR = {
    "excel": re.compile(r"[345]\d{4}(\.\d+)?"),  # 1982 to 2064
    "days": re.compile(r"[12]\d{4}"),  # 1997 to 2052
    "%Y": re.compile(r"(?:18|19|20)\d\d"),
    "%Y%m": re.compile(rf"(?:19|20)\d\d{_MONTH}"),
    "%y%m%d": re.compile(rf"[123]\d{_MONTH}{_DAY}"),
    "%d%m%Y": re.compile(rf"{_DAY}{_MONTH}(?:19|20)\d\d"),
    "%m%d%Y": re.compile(rf"{_MONTH}{_DAY}(?:19|20)\d\d"),
    "%Y%j": re.compile(r"20\d\d(?:0(?!00)\d\d|[12]\d\d|3[0-5]\d)"),
    "%y%m%d%H%M": re.compile(rf"2[1-9]{_MONTH}{_DAY}(?:[01]\d|2[0-3])[0-5]\d"),
    "%Y%m%d%H": re.compile(rf"20[012]\d{_MONTH}{_DAY}(?:[01]\d|2[0-3])"),
}
_NUMERIC_DATE = re.compile(
    r"(?:[a-z]{3,9},? )?(\d{1,4})[-/. ] ?(\d\d?)[-/. ] ?(\d{1,4})(?!\d)[.,]?", re.I | re.A
)
_MONTH_NAMED = re.compile(r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|^\d{4}-\d\d$", re.I)
_ZONE = re.compile(r"(?: ?\[!?([\w/+-]+)\]| ([A-Z][a-z]+/[\w/+-]+))(?:\[.*\])?$")
# What dateutil would refuse or misread. It takes GMT+1 as POSIX does, for an hour behind.
_MENDS = [
    (re.compile(r"(?:GMT|UTC)(?=[-+]\d)"), ""),
    (re.compile(r"(?<=\d\d) \(.*\)$|(?<=[-+]\d{4}) [A-Z]{2,5}$"), ""),
    (re.compile(r" ?(?:UTC|GMT)$"), "Z"),
    (re.compile(r"(?<=[ T])(\d\d?)\.(\d\d)\.(\d\d)(?=$| ?[APap][Mm]|Z)"), r"\1:\2:\3"),
    (re.compile(r"(?<=[ T])(\d\d?)\.(\d\d)(?=$| ?[APap][Mm]|Z)"), r"\1:\2"),
    (re.compile(r"(?<=/\d{4}):"), " "),
]


class Ambiguous(ValueError):
    """The value could be two times. The message names the setting that settles it."""


class _Words(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """dateutil's own rule goes by today's date. This is `strptime`'s."""
        return year if year >= 100 or century_specified else year + (1900 if year >= 69 else 2000)


_WORDS = _Words()


def read_time(value: Any, format: str | None) -> datetime:
    """In UTC. Raises `ValueError`, `TypeError` or `OverflowError`.

    >>> str(read_time("3 Mar 2025 9:00 +0100", None)), str(read_time(20089, "days"))
    ('2025-03-03 08:00:00+00:00', '2025-01-01 00:00:00+00:00')
    """
    if type(value) is str and format is None and value[4:5] == "-":
        try:
            time = datetime.fromisoformat(value)
        except ValueError:
            time = _from_any(value, format)
    else:
        time = _from_any(value, format)
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def orders_fitting(value: Any) -> list[str] | None:
    """For a date of three numbers that does not start with its year: which of the two orders fit it."""
    parts = _NUMERIC_DATE.match(value.strip()) if type(value) is str else None
    if parts is None or len(parts[1]) > 2:
        return None
    return [order for order in (DAY_FIRST, MONTH_FIRST) if _date(parts, order)]


def has_short_year(value: Any) -> bool:
    """Such a date is taken to end with its year, though it may start with it."""
    parts = _NUMERIC_DATE.match(value.strip()) if type(value) is str else None
    return parts is not None and max(len(parts[1]), len(parts[3])) <= 2


def calendar_doubt(value: Any) -> str | None:
    """For a stream's first time: the end of a message, if the number is probably no epoch time."""
    text = str(value).strip().removesuffix(".0")
    for format, pattern in () if _COMPACT.fullmatch(text) else _CALENDAR.items():
        with suppress(ValueError):
            if pattern.fullmatch(text):
                return (
                    f"may be {read_time(text, format):%Y-%m-%d} or a count of seconds; "
                    f'set log.time_format to "{format}" for the first or "seconds" for the second'
                )
    return None


def is_small_count(value: Any) -> bool:
    """Whether this is a count of seconds that may yet grow into a number that looks like a date."""
    with suppress(TypeError, ValueError, OverflowError):
        return abs(float(value)) < SMALL_COUNT and not _COMPACT.fullmatch(str(value).strip())
    return False


def _from_any(value: Any, format: str | None) -> datetime:
    if type(value) is list and 3 <= len(value) <= 7:  # as Jackson writes java.time, with nanoseconds last
        parts: list[Any] = [*value[:6], *(nanoseconds // 1000 for nanoseconds in value[6:])]
        return datetime(*parts)
    if type(value) not in (str, int, float) or len(text := " ".join(str(value).split())) > LONGEST:
        raise TypeError
    if format in _COUNTS:
        with suppress(ValueError):
            start, unit = _COUNTS[format]
            microseconds = float(text.replace(",", ".")) * unit
            # A fraction of a day holds no finer time than seconds.
            return start + timedelta(microseconds=round(microseconds, -6 if unit > 1e6 else 0))
    elif format:
        with suppress(ValueError):
            return datetime.strptime(text.removesuffix(".0") if type(value) is float else text, format)
    if compact := _COMPACT.fullmatch(text):
        clock = compact[2] or "0000"
        with suppress(ValueError):
            return datetime.fromisoformat(f"{compact[1]}T{clock[:6]}" + f".{clock[6:]}" * (len(clock) > 6))
    try:
        number = float(text)
    except ValueError:
        return _from_text(text, format)
    # 1e11 is the year 5138 in seconds, and 1973 in milliseconds; likewise for finer units.
    for per_second in (1, 1e3, 1e6, 1e9):
        if abs(number) < 1e11 * per_second:
            return _EPOCH + timedelta(microseconds=round(number * (1e6 / per_second)))
    raise OverflowError


def _from_text(text: str, format: str | None) -> datetime:
    zone = _ZONE.search(text)
    text = text[: zone.start()] if zone else text
    if parts := _NUMERIC_DATE.match(text):
        text = f"{_only_date(parts, format)}{text[parts.end() :]}"
    for pattern, mended in _MENDS:
        text = pattern.sub(mended, text)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        if not (parts or _MONTH_NAMED.search(text)):  # dateutil would make a date of nearly anything
            raise
        time = parser.parse(text, _WORDS, default=datetime.min, tzinfos=_offset)
        if time.year == datetime.min.year:
            raise
    if zone is None or time.tzinfo:
        return time
    try:
        return time.replace(tzinfo=ZoneInfo(zone[1] or zone[2]))
    except (KeyError, OSError):
        raise ValueError from None


def _only_date(parts: re.Match[str], format: str | None) -> date:
    if len(parts[1]) > 2:
        return date(*map(int, parts.groups()))
    order = "".join(re.findall("%([dmyY])", format or "")).lower()
    orders = {"dmy": [DAY_FIRST], "mdy": [MONTH_FIRST], "ymd": ["%y/%m/%d"]}.get(
        order, [DAY_FIRST, MONTH_FIRST]
    )
    dates = set(filter(None, (_date(parts, order) for order in orders)))
    if len(dates) > 1:
        raise Ambiguous(
            f'may have the day or the month first; set log.time_format to "{DAY_FIRST}" or "{MONTH_FIRST}"'
        )
    if not dates:
        raise ValueError
    return dates.pop()


def _date(parts: re.Match[str], order: str) -> date | None:
    numbers = dict(zip(order.lower()[1::3], map(int, parts.groups()), strict=True))
    try:
        return date(_WORDS.convertyear(numbers["y"]), numbers["m"], numbers["d"])
    except ValueError:
        return None


def _offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise Ambiguous(
            "names its zone by letters, which several zones share; write the offset, such as -05:00"
        )
    return offset
