"""Whether a change slows the replay of supplied predictions: `python -m benchmarks.same_speed COMMIT`. Linux only.

A shared machine's speed swings by more than the difference that matters. So both versions run at once on one core,
where each swing hits both, and their CPU times are compared.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.same_output import ROOT, checked_out
from benchmarks.speed import ONE_THREAD, replay_command, spread, verdict, write_log

SLOWEST = 0.9


def cpu_seconds(sources, log):
    with tempfile.TemporaryDirectory(dir=log.parent) as out:
        running = [
            subprocess.Popen(
                replay_command(log, Path(out, str(number)), supplied=True),
                cwd=source,  # `python -m` looks here first
                env=os.environ | ONE_THREAD,
                stdout=subprocess.DEVNULL,
            )
            for number, source in enumerate(sources)
        ]
        ended = [os.wait4(process.pid, 0) for process in running]
    if any(status for _, status, _ in ended):
        raise RuntimeError("a replay failed")
    return [used.ru_utime + used.ru_stime for *_, used in ended]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, checked_out(options.commit, folder) as before:
        log = write_log(Path(folder, "log.csv"), options.events, True)
        cpu_seconds([before, ROOT], log)  # compiles the kernels
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        times = [cpu_seconds([before, ROOT], log) for _ in range(options.repeats)]
    ratios = [then / now for then, now in times]
    met = median(ratios) >= SLOWEST
    print(f"Speed beside {options.commit}: {spread(ratios)}; at least {SLOWEST}×: {verdict(met)}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
