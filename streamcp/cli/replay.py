"""`streamcp replay`: logs in, a folder of results out."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamcp.cli import state_file
from streamcp.cli.config import add_set_option
from streamcp.cli.log_options import add_log_options, log_overrides, open_log
from streamcp.cli.short_forms import add_short_forms, short_form_settings
from streamcp.errors import Refused
from streamcp.priors import PRIOR_START
from streamcp.settings.files import load_settings

if TYPE_CHECKING:
    from streamcp.engine.results import Results
    from streamcp.replays.replay import Replay
    from streamcp.summary.summary import Summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in that folder")
    parser.add_argument(
        "--format",
        choices=["jsonl", "parquet", "csv"],
        default="jsonl",
        help="of the events; the last two are flat tables",
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    add_set_option(parser)
    parser.add_argument(
        "--fail-on",
        choices=["info", "warning", "critical"],
        help="exit with status 3 if an alert is this severe, or more, or if the verdict is broken or not_judged",
    )
    parser.add_argument(
        "--from-kafka", action="store_true", help="replay what `run` has processed, in place of a LOG"
    )
    parser.add_argument(
        "--load-state", type=Path, metavar="FILE", help="start from a state file that you trust"
    )
    parser.add_argument("--save-state", type=Path, metavar="FILE", help="write the state at the end")
    parser.add_argument(
        "--save-prior",
        type=Path,
        metavar="FILE",
        help="write a calibration pooled over keys, for conformal.prior",
    )
    add_short_forms(parser)
    add_log_options(parser, required=False)


def main(args: argparse.Namespace) -> int:
    summary = run(args, short_form_settings(args))

    from streamcp.cli.conclusion import conclude

    return conclude(summary, args.out, args.fail_on, args.format)


def run(args: argparse.Namespace, overrides: dict[str, Any]) -> "Summary":
    """Write the results. `overrides` are settings by dotted name."""
    if bool(args.logs) == args.from_kafka:
        raise Refused("replay needs either a LOG or --from-kafka")
    if args.from_kafka and (args.delay is not None or args.label_time or args.sort or args.missing):
        raise Refused(
            "--from-kafka keeps production's records and order, so it takes no option for reading a log"
        )
    settings = load_settings(args.config, args.set, overrides | log_overrides(args))
    log = None if args.from_kafka else open_log(args, settings)
    state = args.load_state and state_file.read(args.load_state)
    if args.save_state:
        state_file.require_free(args.save_state, args.overwrite)
        _require_apart("--save-state", args.save_state.resolve(), args.out.resolve())
    if args.save_prior:
        state_file.require_free(args.save_prior, args.overwrite, "prior", PRIOR_START)
        _require_apart("--save-prior", args.save_prior.resolve(), args.out.resolve())
        if args.save_state and args.save_state.resolve() == args.save_prior.resolve():
            raise Refused("--save-prior and --save-state name the same file")

    # These load the compiler, which --help and a misspelt field need not wait for.
    from streamcp.cli.progress import with_progress
    from streamcp.replays.replay import LogReplay
    from streamcp.replays.results import claimed, write_results
    from streamcp.report.collector import Collector
    from streamcp.report.page import FILE_NAME, render
    from streamcp.summary.pooling import Pooling
    from streamcp.summary.summary import Summary

    summary = Summary(settings)
    summary.pooling = Pooling(settings) if args.save_prior else None
    with ExitStack() as stack:
        stack.enter_context(claimed(args.out, args.overwrite))
        replay: Replay
        if log is None:
            from streamcp.kafka.cluster import connect
            from streamcp.kafka.commands.history import History

            replay = History(stack.enter_context(connect(settings)), state)
        else:
            replay = LogReplay(log, settings, state)
        collector = Collector(settings, lambda key: replay.engine.keys.evidence(key), args.out)
        stack.callback(collector.close)
        source = ", ".join(Path(path).name for path in args.logs) or f"Kafka ({settings.name})"
        outputs = _outputs(replay, summary, keep_state=bool(args.save_state))
        watched = with_progress(collector.watching(outputs), summary, lambda: replay.share_done)
        report = {FILE_NAME: lambda: render(collector, summary, source)}
        write_results(stack.enter_context(closing(watched)), summary, args.out, report, args.format)
    if args.save_state:
        state_file.write(args.save_state, replay.engine.snapshot())
    if summary.pooling:
        state_file.write(args.save_prior, summary.pooling.prior().to_json())
    return summary


def _require_apart(flag: str, file: Path, out: Path) -> None:
    is_result = file.suffix in (".jsonl", ".parquet", ".csv") or file.name in ("summary.json", "report.html")
    if out.is_relative_to(file) or (file.parent == out and is_result):
        raise Refused(
            f"{flag}: {file} is in the way of the results; choose a name such as {out / ('end.' + flag[7:])}"
        )


def _outputs(replay: "Replay", summary: "Summary", keep_state: bool) -> Iterator["Results"]:
    yield from replay.outputs(summary)
    if not keep_state:
        replay.engine.keys.drop(
            replay.engine.keys.names
        )  # with many keys, the summary and report need the room
