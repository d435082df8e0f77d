"""The options that say how to read a log. `replay` and `feed` share them."""

import argparse
from pathlib import Path
from typing import Any

from streamcp.errors import Refused
from streamcp.replays.log import Log
from streamcp.settings import Settings


def add_log_options(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument(
        "logs",
        nargs="+" if required else "*",
        type=Path,
        metavar="LOG",
        help="CSV, JSON, Parquet or kcat -J output, compressed or not, or - for standard input; read in order",
    )
    group = parser.add_argument_group("reading the log")
    late = group.add_mutually_exclusive_group()
    late.add_argument("--delay", type=_rows, metavar="N", help="reveal each row's label N rows later")
    late.add_argument(
        "--label-time", metavar="FIELD", help="reveal each row's label at the time in this field"
    )
    late.add_argument(
        "--labels",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="labels in a file of their own, merged with the examples by time (repeatable)",
    )
    group.add_argument("--sort", action="store_true", help="order the rows by time first")
    group.add_argument(
        "--missing",
        action="append",
        default=[],
        metavar="TEXT",
        help='a further spelling of "no value", such as --missing=-200 (repeatable)',
    )


def log_overrides(args: argparse.Namespace) -> dict[str, Any]:
    """The settings that the options imply, by dotted name."""
    if args.labels and not args.logs:
        raise Refused("--labels needs a LOG of examples")
    return {"labels.mode": "joined"} if args.labels else {}


def open_log(args: argparse.Namespace, settings: Settings) -> Log:
    """The records that the options name. A log that cannot work is refused now, before the first record."""
    return Log(
        args.logs,
        settings,
        delay=args.delay,
        label_time=args.label_time,
        sort=args.sort,
        missing=args.missing,
        labels=args.labels,
    )


def _rows(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'expected a number of rows, 0 or more, got "{text}"')
    return int(text)
