"""`streamcp tail`"""

import argparse
import sys
from pathlib import Path

from streamcp.cli.config import add_set_option
from streamcp.kafka.cluster import connect
from streamcp.kafka.commands.tail import tail
from streamcp.kafka.topics import OUTPUTS
from streamcp.settings.files import load_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="the pipeline's TOML file")
    parser.add_argument("output", choices=OUTPUTS)
    parser.add_argument("--from-start", action="store_true", help="begin with the oldest event, not the next")
    parser.add_argument(
        "--until-end", action="store_true", help="print what is there now and exit; implies --from-start"
    )
    add_set_option(parser)


def main(args: argparse.Namespace) -> int:
    with connect(load_settings(args.config, args.set)) as cluster:
        topic = cluster.topics.outputs[OUTPUTS.index(args.output)]
        for messages in tail(cluster, topic, args.from_start or args.until_end, args.until_end):
            sys.stdout.buffer.writelines([message.value + b"\n" for message in messages if message.value])
            sys.stdout.buffer.flush()
    return 0
