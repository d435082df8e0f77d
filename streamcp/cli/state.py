"""`streamcp state`"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from streamcp.cli import state_file
from streamcp.cli.config import add_set_option
from streamcp.errors import Refused
from streamcp.settings.files import load_settings

if TYPE_CHECKING:
    from streamcp.kafka.cluster import Cluster

_ACTIONS = {
    "inspect": "describe the stored state, or a state file, as JSON; loads no pickle",
    "export": "write the state to a file; workers may be running",
    "import": "replace the state with a file that you trust; stop the workers first",
    "sign": "vouch for the pickled models in a state file, with STREAMCP_STATE_KEY",
    "reset": "start part of the state afresh, or move its offsets; stop the workers first, unless it is with --key",
    "levels": "make the file's conformal.epsilon the pipeline's; workers may be running",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, purpose in _ACTIONS.items():
        action = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name == "sign":
            continue
        action.add_argument("config", type=Path, metavar="CONFIG" + "|FILE" * (name == "inspect"))
        add_set_option(action)
    for name in ("export", "import", "sign"):
        actions.choices[name].add_argument("file", type=Path, metavar="FILE")
    actions.choices["export"].add_argument("--overwrite", action="store_true", help="replace an earlier file")
    actions.choices["import"].add_argument("--replace", action="store_true", help="discard the present state")
    reset = actions.choices["reset"]
    what = reset.add_mutually_exclusive_group()
    what.add_argument("--all", action="store_true", help="drop all state, or all of the keys named")
    what.add_argument(
        "--model", action="store_true", help="start the models, their calibration and the monitors afresh"
    )
    what.add_argument("--monitors", action="store_true", help="start the monitors afresh")
    what.add_argument(
        "--accept-rebuilt", action="store_true", help="keep the state as the present code rebuilds it"
    )
    reset.add_argument("--key", action="append", help="reset only this key (repeatable)")
    reset.add_argument(
        "--offsets",
        choices=["stored", "group", "earliest", "latest"],
        help="where to go on reading the inputs; also accepts changed topics and partition counts",
    )


def main(args: argparse.Namespace) -> int:
    from streamcp.engine.state.description import describe_keys
    from streamcp.engine.state.snapshot import MAGIC, Snapshot
    from streamcp.kafka.cluster import connect

    if args.action == "sign":
        return _sign(args.file)
    if args.action == "inspect" and (data := state_file.read(args.config)).startswith(MAGIC):
        snapshot = Snapshot.from_bytes(data)
        return _print({"settings": snapshot.settings, "keys": describe_keys(snapshot.keys)})
    if args.action == "reset":
        _check_reset(args)
    with connect(load_settings(args.config, args.set)) as cluster:
        return {
            "inspect": _inspect,
            "export": _export,
            "import": _import,
            "reset": _reset,
            "levels": _levels,
        }[args.action](cluster, args)


def _sign(path: Path) -> int:
    from streamcp.engine.state.snapshot import Snapshot, signed, state_key

    if not (secret := state_key()):
        raise Refused("set STREAMCP_STATE_KEY to the secret that the file is to be loaded under")
    snapshot = Snapshot.from_bytes(state_file.read(path))
    snapshot.keys = [(key, signed(parts, secret)) for key, parts in snapshot.keys]
    state_file.write(path, snapshot.to_bytes())
    print(f"Signed {path}.", file=sys.stderr)
    return 0


def _inspect(cluster: "Cluster", _: argparse.Namespace) -> int:
    from streamcp.engine.controls import KEYS
    from streamcp.engine.state.description import describe_keys
    from streamcp.kafka.commands.maintenance import stored_contents

    described: dict[str, Any] = {"settings": None, "partitions": [], "keys": []}
    for contents in stored_contents(cluster):
        if cursor := contents.cursor:
            described["settings"], lane = cursor.shape, cursor.lanes[KEYS]
            inputs = {str(partition): offset for partition, offset in cursor.input_offsets.items()}
            shard = {"partition": contents.partition.number, "inputs": inputs}
            described["partitions"].append(shard | {"log_offset": lane.next, "replays_from": lane.floor})
            described["keys"] += describe_keys((key, parts) for key, _, parts, _ in contents.snapshots(KEYS))
    return _print(described)


def _export(cluster: "Cluster", args: argparse.Namespace) -> int:
    from streamcp.engine.state.description import describe_keys
    from streamcp.kafka.commands.maintenance import export_state

    state_file.require_free(args.file, args.overwrite)
    snapshot = export_state(cluster)
    state_file.write(args.file, snapshot.to_bytes())
    print(f"Exported {len(describe_keys(snapshot.keys)):,} keys to {args.file}.", file=sys.stderr)
    return 0


def _import(cluster: "Cluster", args: argparse.Namespace) -> int:
    from streamcp.kafka.commands.maintenance import import_state

    count, incidents = import_state(cluster, state_file.read(args.file), args.replace)
    print(f"Imported {count:,} keys into {cluster.topics.state}.", file=sys.stderr)
    if incidents:
        print(
            f"{incidents:,} incidents were open when the file was saved. They end like any other, and count in the "
            "metrics, but their alerts are not sent again. `streamcp accept CONFIG` ends them at once.",
            file=sys.stderr,
        )
    return 0


def _check_reset(args: argparse.Namespace) -> None:
    chosen = args.all or args.model or args.monitors
    if args.key and not chosen:
        raise Refused("--key: say what to reset, with --all, --model or --monitors")
    if not (chosen or args.accept_rebuilt or args.offsets):
        raise Refused("say what to reset: --all, --model, --monitors, --accept-rebuilt or --offsets")


def _reset(cluster: "Cluster", args: argparse.Namespace) -> int:
    from streamcp.kafka.commands.maintenance import reset_all, reset_keys, reset_some

    if not args.offsets:  # which may be given before the first run, to say where it starts
        cluster.topics.find(cluster.admin, [cluster.topics.state])
    keys = args.key and [key or None for key in args.key]
    what: Any = "key" if args.all else "model" if args.model else "monitors" if args.monitors else None
    if keys and not args.offsets and cluster.admin.member_count(cluster.topics.group):
        reset_keys(cluster, what, keys)
        print(f"The reset is in {cluster.topics.log}, where the workers will come to it.", file=sys.stderr)
        return 0
    if args.all and not keys:
        reset_all(cluster, args.offsets)
    else:
        reset_some(cluster, what, keys, args.offsets, args.accept_rebuilt)
    print(f"Rewrote {cluster.topics.state}. The workers can start.", file=sys.stderr)
    return 0


def _levels(cluster: "Cluster", _: argparse.Namespace) -> int:
    from streamcp.kafka.commands.maintenance import running_cursor
    from streamcp.kafka.live_changes import set_levels

    set_levels(cluster, running_cursor(cluster))
    levels = list(cluster.settings.conformal.levels)
    print(
        f"The levels {levels} are in {cluster.topics.log}, where the workers will come to them.",
        file=sys.stderr,
    )
    return 0


def _print(described: dict[str, Any]) -> int:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(described), indent=2) + b"\n")
    return 0
