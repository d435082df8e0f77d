"""`streamcp replay` as a function, for DataFrames and notebooks."""

import argparse
import html
import importlib
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from streamcp.cli import replay as command
from streamcp.cli.conclusion import refusals
from streamcp.cli.log_options import open_log
from streamcp.cli.short_forms import SETTING_OF
from streamcp.engine.events import CHANNELS
from streamcp.errors import Refused
from streamcp.formats.parquet import database
from streamcp.records.reader import Reader
from streamcp.records.reading import LABEL_ONLY, Reading
from streamcp.records.record import batches
from streamcp.replays.tables import Row, flat_rows, write_table
from streamcp.report.page import FILE_NAME
from streamcp.settings import Settings
from streamcp.text import nearest

_LISTS = ("features", "ignore", "lags", "challenger")
_PACKAGES = {"pandas": "pandas", "polars": "polars", "pyarrow": "pyarrow.parquet"}


@dataclass(frozen=True)
class Replayed:
    """Four flat tables, of the input's kind. In a notebook it shows as its report.

    `predictions` and `outcomes` have `row`, the position of their event in the input. With pandas they also have
    its index.
    """

    predictions: Any = field(repr=False)
    outcomes: Any = field(repr=False)
    alerts: Any = field(repr=False)
    rejected: Any = field(repr=False)
    summary: dict[str, Any] = field(repr=False)
    report: str = field(repr=False)
    """The page that report.html would hold."""

    def __repr__(self) -> str:
        return "Replayed({verdict}: {predictions:,} predictions, {alerts:,} alerts)".format_map(self.summary)

    def _repr_html_(self) -> str:
        looks = 'title="streamcp report" style="width: 100%; height: 80vh; border: 0"'
        return f'<iframe {looks} sandbox="allow-scripts" srcdoc="{html.escape(self.report)}"></iframe>'


def replay(
    data: Any,
    /,
    *,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    delay: int | None = None,
    label_time: str | None = None,
    sort: bool = False,
    missing: Sequence[str] = (),
    **short_forms: Any,
) -> Replayed:
    """Run a log through a pipeline, with the same results as the command.

    Parameters
    ----------
    data
        A pandas or Polars DataFrame, an Arrow table, or the path of a log. For a path, the tables are those of the
        first of these that is installed, or else lists of dicts.
    config
        A TOML file of settings.
    settings
        Further ones, such as {"conformal.bounds": [0, 100]}, or in tables as the file has them.
    delay, label_time, sort, missing
        As the command's options.
    short_forms
        The command's too: target, task, prediction, features, id, key, time, epsilon and the rest.

    Examples
    --------
    >>> from river.datasets import TrumpApproval
    >>> result = replay(TrumpApproval().path, target="five_thirty_eight", ignore=["ordinal_date"])
    >>> len(result.predictions), round(result.summary["levels"][0]["error_rate"], 1)
    (1001, 0.1)
    """
    if delay is not None and (delay < 0 or label_time):
        raise Refused("delay is a number of rows, 0 or more, and excludes label_time")
    with tempfile.TemporaryDirectory() as scratch:
        folder, (package, index) = Path(scratch), _kind(data)
        parser = argparse.ArgumentParser()
        command.add_arguments(parser)
        args = parser.parse_args(["--out", str(folder / "out")])
        vars(args).update(delay=delay, label_time=label_time, sort=sort, missing=list(map(str, missing)))
        args.logs, args.config = [_as_log(data, package, folder / "table.parquet")], config and Path(config)
        summary = command.run(args, _overrides(short_forms, settings or {}))
        for refusal in refusals(summary, summary.figures()):
            raise Refused(refusal)
        rows = {
            channel: partial(flat_rows, args.out / f"{channel}.jsonl", summary.settings.conformal.levels)
            for channel in CHANNELS
        }
        places = _places(
            args, summary.settings, rows["predictions"](), {row["position"] for row in rows["rejected"]()}
        )
        tables = {}
        for channel, own in rows.items():
            is_joined = channel in CHANNELS[:2]
            placed = partial(_placed, own, places) if is_joined else own
            write_table(channel, placed, path := folder / f"{channel}.parquet")
            tables[channel] = (
                _read(path, package, index if is_joined else None) if package else list(placed())
            )
        figures = msgspec.json.decode((args.out / "summary.json").read_bytes())
        return Replayed(**tables, summary=figures, report=(args.out / FILE_NAME).read_text("utf-8"))


def _overrides(short_forms: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, value in short_forms.items():
        if (flag := "challenger" if name == "challengers" else name) not in SETTING_OF:
            raise TypeError(f"replay() has no option {name!r}{nearest(name, SETTING_OF)}")
        if value is not None:
            found[SETTING_OF[flag]] = (
                [value]
                if flag in _LISTS and isinstance(value, str | int)
                else list(value)
                if flag in _LISTS
                else value
            )
    for name, value in settings.items():
        is_table = "." not in name and isinstance(value, Mapping)
        found |= {f"{name}.{part}": item for part, item in value.items()} if is_table else {name: value}
    return found


def _kind(data: Any) -> tuple[str | None, Any]:
    """The package whose tables to give, and the index of a pandas input."""
    if isinstance(data, str | os.PathLike):
        return next(filter(find_spec, _PACKAGES), None), None
    for package in (kind.__module__.partition(".")[0] for kind in type(data).__mro__):
        if package in _PACKAGES and hasattr(data, "columns"):
            return package, data.index if package == "pandas" else None
    raise TypeError(
        f"expected a pandas or Polars DataFrame, an Arrow table or a path; got {type(data).__name__}"
    )


def _as_log(data: Any, package: str | None, path: Path) -> Path:
    """By way of Parquet, so that a table means just what that file of it would."""
    if isinstance(data, str | os.PathLike):
        return Path(data)
    if package == "polars":
        data.lazy().collect().write_parquet(path)
    else:
        with database() as session:
            (session.from_df(data) if package == "pandas" else session.from_arrow(data)).write_parquet(
                str(path)
            )
    return path


def _places(
    args: argparse.Namespace, settings: Settings, predictions: Iterator[Row], rejected: set[str]
) -> dict[Any, int]:
    """The input's row for each key, id and seq. Rows that share an id were predicted in turn."""
    reader, rows, refused = Reader(settings), defaultdict[Any, deque[int]](deque), dict[Any, int]()
    for batch in batches(open_log(args, settings)):
        for own in reader.read(batch, contents=False).each():
            if isinstance(own, Reading) and own.role != LABEL_ONLY:
                if own.record.position in rejected:  # or only its late label was
                    refused[own.key, own.id] = refused.get((own.key, own.id), int(own.record.position))
                else:
                    rows[own.key, own.id].append(int(own.record.position))
    names = ((row["key"], row["id"], row["seq"]) for row in predictions)
    return {name: rows[name[:2]].popleft() if rows[name[:2]] else refused[name[:2]] for name in names}


def _placed(rows: Any, places: dict[Any, int]) -> Iterator[Row]:
    return (row | {"row": places[row["key"], row["id"], row["seq"]]} for row in rows())


def _read(path: Path, package: str, index: Any) -> Any:
    if package != "pandas":
        module = importlib.import_module(_PACKAGES[package])
        return module.read_parquet(path) if package == "polars" else module.read_table(path)
    with database() as session:
        frame = session.read_parquet(str(path)).df()
    return frame if index is None or frame.empty else frame.set_index(index[frame["row"].to_numpy()])
