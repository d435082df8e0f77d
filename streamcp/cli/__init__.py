"""The `streamcp` command. Each subcommand is a module here, with `add_arguments` and `main`."""

import argparse
import atexit
import gc
import importlib
import os
import signal
import sys
import threading

from streamcp.release import __version__

__all__: list[str] = []

COMMANDS = {
    "demo": "replay a real stream that ships with river; needs no broker and no network",
    "replay": "run logs through a pipeline, and write its regions, outcomes and alerts to a folder",
    "check": "try a pipeline's connection, permissions, topics and settings, and change nothing",
    "run": "serve Kafka topics until stopped",
    "feed": "publish logs to a pipeline's input topics",
    "tail": "print an output topic as JSON lines",
    "status": "say how a running pipeline is doing now; exits with 3 if it needs a person",
    "accept": "make what a running pipeline's stream does now the new normal, and end its incidents",
    "state": "inspect, export, import or reset a pipeline's stored state",
}
FAILED, REFUSED, ALERTED = 1, 2, 3
# What a shell reports for a process ended by SIGINT, SIGPIPE or SIGTERM.
INTERRUPTED, PIPE_CLOSED, TERMINATED = 130, 141, 143


class _Terminated(KeyboardInterrupt):
    """So that SIGTERM clears away partial files as Ctrl-C does."""


def _terminate(*_: object) -> None:
    raise _Terminated


def main(argv: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = signal.signal(signal.SIGTERM, _terminate) if is_main else None
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        if sys.stdout is None:  # it was closed before the start
            return status or PIPE_CLOSED
        sys.stdout.flush()
    except _Terminated:
        return _complain("terminated", TERMINATED)
    except KeyboardInterrupt:
        return _complain("interrupted", INTERRUPTED)
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would report the same error there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _complain(f"{place}{error.strerror or error}", FAILED)
    finally:
        if earlier is not None:
            signal.signal(signal.SIGTERM, earlier)
    return status


def _run(argv: list[str]) -> int:
    try:
        args = _parser(argv).parse_args(argv)
    except SystemExit as done:
        return int(done.code or 0)

    from streamcp.errors import Refused, Stopped

    # Events make many short-lived objects and no cycles, so the default rate of collection only costs time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # or Python walks all of the compiler's objects once more as it exits

    try:
        return int(args.command_main(args))
    except Refused as error:
        return _complain(str(error), REFUSED)
    except Stopped as error:
        return _complain(str(error), FAILED)


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamcp", description="Conformal prediction regions and validity alerts for event streams."
    )
    parser.add_argument("--version", action="version", version=f"streamcp {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", allow_abbrev=False
        )
        # Only the chosen command is imported, so that `streamcp --help` answers at once.
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(command_main=module.main)
    return parser


def _complain(message: str, status: int) -> int:
    from streamcp.text import printable

    print("streamcp:", printable(message), file=sys.stderr)
    return status
