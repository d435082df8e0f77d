"""`streamcp run`"""

import argparse
import faulthandler
import logging
import signal
import threading
from pathlib import Path

from streamcp.cli import FAILED, REFUSED
from streamcp.cli.config import add_set_option
from streamcp.errors import Refused, Stopped
from streamcp.ops.logging_format import start_logging
from streamcp.settings import Settings
from streamcp.settings.files import load_settings

log = logging.getLogger("streamcp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", type=Path, metavar="CONFIG", help="the pipeline's TOML file")
    add_set_option(parser)


def main(args: argparse.Namespace) -> int:
    settings = load_settings(args.config, args.set)
    stop = threading.Event()

    def ask_to_stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process, which is safe too
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, ask_to_stop)
    faulthandler.register(signal.SIGUSR1, file=2)
    start_logging(settings)
    log.info("serving %s from %s; %s", settings.name, settings.kafka.bootstrap, _false_alarms(settings))

    from streamcp.kafka.worker import serve
    from streamcp.ops.operations import operating

    try:
        with operating(settings) as operations:
            serve(settings, stop, operations)
    except (Refused, Stopped) as error:
        if settings.ops.log_format != "json":
            raise
        log.error("%s", error)
        return REFUSED if isinstance(error, Refused) else FAILED
    return 0


def _false_alarms(settings: Settings) -> str:
    events = settings.monitor.events_between_false_alarms
    return (
        f"expect at most one false alarm per {events:,.0f} predictions, "
        f"which is {86_400 / events:.2g} a day for each prediction a second"
    )
