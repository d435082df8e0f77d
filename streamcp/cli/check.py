"""`streamcp check`"""

import argparse
from pathlib import Path

from streamcp.cli import FAILED
from streamcp.cli.config import add_set_option
from streamcp.settings.files import load_settings
from streamcp.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="the pipeline's TOML file")
    add_set_option(parser)


def main(args: argparse.Namespace) -> int:
    settings, problems = load_settings(args.config, args.set), 0

    from streamcp.kafka.cluster import connect
    from streamcp.kafka.commands.check import findings

    with connect(settings) as cluster:
        for kind, finding in findings(cluster):
            print(f"{kind:8}{printable(finding)}", flush=True)
            problems += kind == "problem"
    print(
        "Mend the problems before `streamcp run`."
        if problems
        else "Nothing was found that would stop `streamcp run`."
    )
    return FAILED if problems else 0
