"""`streamcp status`"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from streamcp.cli import ALERTED
from streamcp.cli.config import add_set_option
from streamcp.settings.files import load_settings
from streamcp.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="the pipeline's TOML file")
    parser.add_argument("--json", action="store_true", help="print one JSON object, for programs")
    add_set_option(parser)


def main(args: argparse.Namespace) -> int:
    settings = load_settings(args.config, args.set)

    from streamcp.kafka.cluster import connect
    from streamcp.kafka.commands.health import health
    from streamcp.summary.verdict import FAILING

    with connect(settings) as cluster:
        figures = health(cluster)
    for line in [msgspec.json.encode(figures).decode()] if args.json else map(printable, _lines(figures)):
        print(line)
    return ALERTED if figures["verdict"] in FAILING else 0


def _lines(figures: dict[str, Any]) -> Iterator[str]:
    yield "{name}: {verdict}".format_map(figures)
    yield from (f"  {reason}" for reason in figures["verdict_reasons"])
    yield "Workers: {workers:,}, for {partitions:,} partitions and {keys:,} keys".format_map(figures)
    yield "Lag: {inputs:,} input messages, {internal:,} internal".format_map(figures["lag"])
    since = figures["seconds_since_label"]
    last = "" if since is None else f"; the last came {since:,.0f} s ago"
    yield f"Labels: {figures['pending']:,} pending, {figures['early']:,} early{last}"
    for level in (level for level in figures["levels"] if level["labels"]):
        size = "" if level["mean_size"] is None else f", mean size {level['mean_size']:.4g}"
        yield (
            "Lately: {error_rate:.1%} missed of {labels:,} labels, against {epsilon:.1%}".format_map(level)
            + size
        )
    yield f"Open incidents: {', '.join(f'{count:,} {name}' for name, count in figures['open'].items()) or 'none'}"
    for alert in figures["incidents"]:
        whose = "" if alert["key"] is None else f" for {alert['key']}"
        yield f"  {alert['severity']}: {alert['kind']}{whose}. {alert['message']}"
    if figures["worst_keys"]:
        yield "Worst keys:"
        yield from (
            "  {error_rate:6.1%} of {labels:3,}  {key}".format_map(own) for own in figures["worst_keys"]
        )
