"""`streamcp accept`"""

import argparse
import sys
from pathlib import Path

from streamcp.cli.config import add_set_option
from streamcp.settings.files import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG")
    parser.add_argument("--key", action="append", help="only for this key (repeatable)")
    add_set_option(parser)


def main(args: argparse.Namespace) -> int:
    from streamcp.kafka.cluster import connect
    from streamcp.kafka.commands.maintenance import reset_keys, running_cursor
    from streamcp.kafka.live_changes import to_all_shards
    from streamcp.kafka.signals import Accept

    with connect(load_settings(args.config, args.set)) as cluster:
        if args.key:
            reset_keys(cluster, "monitors", [key or None for key in args.key])
        else:
            to_all_shards(cluster, running_cursor(cluster), Accept())
        print(
            f"Accepted. When the workers come to it in {cluster.topics.log}, open incidents end and the monitors "
            "start afresh. Models and calibration stay as they are.",
            file=sys.stderr,
        )
    return 0
