"""Events as flat tables, in Parquet or CSV. docs/results.md lists the columns."""

import csv
import glob
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from streamcp.engine.events import CHANNELS
from streamcp.formats.parquet import database, quoted

Row = dict[str, Any]
_FIRST = {
    "predictions": ("id", "key", "seq", "time"),
    "outcomes": ("id", "key", "seq", "y", "score", "p_value"),
    "alerts": (
        "incident",
        "key",
        "kind",
        "status",
        "severity",
        "seq",
        "since_seq",
        "time",
        "epsilon",
        "error_rate",
        "message",
    ),
    "rejected": ("position", "reason", "message", "record"),
}
_SPREAD_OUT = {
    "p_values": "p_value",
    "probabilities": "probability",
    "quantiles": "quantile",
    "exceeds": "exceeds",
}
_TYPES: dict[type, str] = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE", str: "VARCHAR"}
_NUMBERS = re.compile(r"p_value|quantile|exceeds|epsilon|error_rate|score|confidence|credibility")
# A spreadsheet runs such a cell as a formula, unless it is just a number.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)(\s*[-+=@]|[\t\r])")


def flat_rows(lines: Path, epsilons: tuple[float, ...]) -> Iterator[Row]:
    """From a channel's JSON lines. With several levels, a level's columns end with its ε."""
    with lines.open("rb") as file:
        for event in map(msgspec.json.decode, file):
            yield dict(_cells(event, epsilons))


def _cells(event: Row, epsilons: tuple[float, ...]) -> Iterator[tuple[str, Any]]:
    def at(name: str, epsilon: float) -> str:
        return f"{name}_{epsilon}" if len(epsilons) > 1 else name

    for name, value in event.items():
        if name == "regions":
            yield from (
                (at(part, region["epsilon"]), cell) for region in value for part, cell in _region(region)
            )
        elif name == "missed":
            yield from ((at(name, epsilon), epsilon in value) for epsilon in epsilons)
        elif name in _SPREAD_OUT:
            yield from ((f"{_SPREAD_OUT[name]}_{which}", cell) for which, cell in value.items())
        else:
            yield name, _json(value) if isinstance(value, dict | list) else value


def _region(region: Row) -> Iterator[tuple[str, Any]]:
    if "labels" in region:
        yield from (("labels", _json(region["labels"])), ("size", len(region["labels"])))
    elif pieces := region["intervals"]:
        yield "lower", -math.inf if pieces[0][0] is None else pieces[0][0]
        yield "upper", math.inf if pieces[-1][1] is None else pieces[-1][1]
        if len(pieces) > 1:
            yield "intervals", _json(pieces)
    yield "unbounded", region["unbounded"]


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _columns(channel: str, rows: Iterator[Row]) -> dict[str, str]:
    """Each one's type in SQL."""
    kinds: dict[str, set[type]] = {name: set() for name in _FIRST[channel]}
    for row in rows:
        for name, value in row.items():
            kinds.setdefault(name, set()).add(type(value))
    found = {}
    for name, own in kinds.items():
        own = own - {type(None)} or {int if name.endswith("seq") else float if _NUMBERS.match(name) else str}
        found[name] = "TIMESTAMPTZ" if name == "time" else _TYPES[own.pop()] if len(own) == 1 else "VARCHAR"
    return found


def write_table(channel: str, rows: Callable[[], Iterator[Row]], path: Path) -> None:
    """In the format that its suffix names. The rows are read twice, so that none need be held."""
    columns = _columns(channel, rows())
    if path.suffix == ".parquet":
        _write_parquet(columns, rows(), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows([_as_text(row.get(name)) for name in columns] for row in rows())


def _as_text(cell: Any) -> Any:
    return (
        f"'{cell}"
        if type(cell) is str and _FORMULA.match(cell)
        else _json(cell)
        if type(cell) is bool
        else cell
    )


def _write_parquet(columns: dict[str, str], rows: Iterator[Row], path: Path) -> None:
    with (staged := path.with_suffix(".rows")).open("wb") as file:
        for row in rows:
            cells = (row.get(name) for name in columns)
            file.write(
                msgspec.json.encode([str(cell) if cell in (math.inf, -math.inf) else cell for cell in cells])
                + b"\n"
            )
    chosen = ", ".join(
        f"cells[{at}]::{kind} AS {quoted(name)}" for at, (name, kind) in enumerate(columns.items(), 1)
    )
    options = "format = 'newline_delimited', columns = {cells: 'VARCHAR[]'}, maximum_object_size = 100000000"
    source = f"read_json(?, records = false, {options})"
    with database() as session:
        session.sql(f"SELECT {chosen} FROM {source}", params=[glob.escape(str(staged))]).write_parquet(
            str(path)
        )
    staged.unlink()


def flatten(folder: Path, format: str, epsilons: tuple[float, ...]) -> None:
    """Put tables in the place of a folder's JSON lines."""
    for channel in CHANNELS:
        lines = folder / f"{channel}.jsonl"
        write_table(channel, partial(flat_rows, lines, epsilons), lines.with_suffix(f".{format}"))
        lines.unlink()
