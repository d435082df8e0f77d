"""`streamcp feed`"""

import argparse
import sys
from collections import deque
from pathlib import Path

from streamcp.cli.config import add_set_option
from streamcp.cli.log_options import add_log_options, log_overrides, open_log
from streamcp.settings.files import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, required=True, help="the pipeline's TOML file")
    parser.add_argument("--rate", type=_rate, metavar="N", help="publish N records a second, not all at once")
    add_set_option(parser)
    add_log_options(parser)


def main(args: argparse.Namespace) -> int:
    from streamcp.kafka.cluster import connect
    from streamcp.kafka.commands.feed import feed

    settings = load_settings(args.config, args.set, log_overrides(args))
    records = open_log(args, settings)
    if not records.is_piped:  # what would be refused halfway must not be half published
        deque(records, maxlen=0)
    with connect(settings) as cluster:
        counts = feed(cluster, records, rate=args.rate)
    said = f"Published {counts.total():,} records to {' and '.join(cluster.topics.inputs)}."
    if counts[True]:
        said += f" Of those, {counts[True]:,} are labels."
    if counts[True] and not counts[False]:
        said += " If each row holds its own label and is to be predicted too, pass --delay."
    print(said, file=sys.stderr)
    return 0


def _rate(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'expected a number of records, 1 or more, got "{text}"')
    return int(text)
