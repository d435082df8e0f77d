"""Numbers as people write them: decimal commas, grouped thousands, brackets for minus, typeset digits."""

import re
import unicodedata

LONGEST = 400  # characters; no number that we take needs more
_SPACERS = " '\u2019"
_BOOLEANS = {"true": 1.0, "false": 0.0}
_WORD = re.compile(r"(?![tfiTFI])[A-Za-z]")  # how no number starts: not even true, false or inf
_PLAINEST = re.compile(r"-?\d{1,99}(\.\d{1,99})?", re.ASCII).fullmatch
_INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)


def _number(mark: str, other: str) -> re.Pattern[str]:
    western, indian = (
        rf"[1-9]\d{{0,2}}(?:[{other}{_SPACERS}]\d{{3}})+",
        rf"[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}",
    )
    fraction = r"\.\d*" if mark == "." else r",\d+"
    digits = rf"(?:{western}|{indian}|\d+)(?:{fraction})?|[{mark}]\d+"
    return re.compile(rf"[-+]?(?:{digits})(?:[eE][-+]?\d+)?", re.ASCII)


_FITS = {".": _number(".", ",").fullmatch, ",": _number(",", ".").fullmatch}
_PLAIN = {".": str.maketrans("", "", "," + _SPACERS), ",": str.maketrans(",", ".", "." + _SPACERS)}


def readings(text: str) -> dict[str, float]:
    """The number that the text spells under each decimal mark that it fits.

    >>> readings("1,234"), readings("(1.5)"), readings("two")
    ({'.': 1234.0, ',': 1.234}, {'.': -1.5}, {})
    """
    if len(text) > LONGEST or _WORD.match(text):
        return {}
    typed = (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-")).strip()
    if typed[:1] == "(" and typed[-1] == ")":  # an accountant's minus
        typed = "-" + typed[1:-1].strip()
    if typed.lower() in _BOOLEANS or _INFINITE.fullmatch(typed):
        return dict.fromkeys(_FITS, _BOOLEANS[typed.lower()] if typed.lower() in _BOOLEANS else float(typed))
    return {mark: float(typed.translate(_PLAIN[mark])) for mark, fits in _FITS.items() if fits(typed)}


def spells_number(value: object) -> bool:
    return (
        bool(_PLAINEST(value) or readings(value))
        if isinstance(value, str)
        else isinstance(value, int | float)
    )


def either_or(found: dict[str, float]) -> str:
    """The end of a message about a number that fits both marks."""
    return f'may be {found["."]:.15g} or {found[","]:.15g}; set log.decimal to "." for the first or "," for the second'
