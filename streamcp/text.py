"""Users' text: how names are matched, and how values are quoted in messages."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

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
