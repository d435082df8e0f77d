"""Workers forked from a process that has already imported everything, which saves two seconds of CPU on each start.

Each is a process of its own, with its own signals and exit status. Tests of how the program starts use a real one.
"""

import multiprocessing
import os
import subprocess
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])


def _run(words, log, env, folder):
    from streamcp.cli import main

    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(output, stream)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(folder)
    sys.exit(main(words))


class Forked:
    """As much of `subprocess.Popen` as tests use."""

    def __init__(self, words, log, env):
        self._process = _CONTEXT.Process(
            target=_run, args=(list(map(str, words)), log, dict(env), os.getcwd())
        )
        self._process.start()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("streamcp", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)
