"""Exactly once through faults, on three brokers of its own. Needs the dev extra, Java 17+ and Maven."""

import argparse
import shutil
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from tests.support.broker import JarCluster
from tests.support.faults import KINDS, OUTPUTS, run_through_faults

CLIENTS = ("kafka-python", "confluent")
EXAMPLES_A_FAULT, KEYS = 1000, 50


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def measure(
    folder: Path, cluster: JarCluster, client: str, faults: int, seed: int
) -> tuple[dict[str, str], bool]:
    """The figures of one client's run, and whether it passed."""
    kinds = list(islice(cycle(KINDS), faults))
    fed, stalls, verdict = run_through_faults(
        folder, cluster, client, EXAMPLES_A_FAULT * faults, KEYS, kinds, seed, say
    )
    counts = {"Faults": faults, "Examples fed": fed}
    counts |= {f"Committed {output}": len(verdict.lines[output]) for output in OUTPUTS}
    counts |= {name.capitalize(): verdict.harm.get(name, 0) for name in ("lost", "repeated", "rejected")}
    counts["Fed twice, and the copy refused"] = verdict.resent
    counts["Outputs of a key that differ from the replay's"] = len(verdict.differing)
    figures = {name: f"{count:,}" for name, count in counts.items()}
    for kind in (kind for kind in KINDS if kind in stalls):
        figures[f"Stall: {kind.replace('_', ' ')}"] = (
            f"{median(stalls[kind]):.1f} s ({max(stalls[kind]):.1f})"
        )
    say(str(figures))
    return figures, not verdict.harm and bool(verdict.lines["alerts"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--client", choices=CLIENTS, help="run only this client")
    parser.add_argument(
        "--seed", type=int, default=0, help="of the data, and of the faults' order and moments"
    )
    parser.add_argument("--faults", type=int, default=200, help="for each client")
    args = parser.parse_args()
    clients = [args.client] if args.client else CLIENTS
    folder = Path(tempfile.mkdtemp(prefix="streamcp-faults-"))
    say(f"The workers' logs are in {folder}, and stay there if the run fails.")
    with JarCluster() as cluster:
        columns, passed = zip(
            *(measure(folder, cluster, client, args.faults, args.seed) for client in clients), strict=True
        )
    print(f"| | {' | '.join(clients)} |")
    print("|---" * (len(clients) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")
    print(f"| Target | {' | '.join('met' if met else 'MISSED' for met in passed)} |")
    if not all(passed):
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
