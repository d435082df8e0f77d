"""A pipeline on a real broker, driven through the command line as a user would."""

import contextlib
import http.client
import io
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from unittest import mock

from streamcp.cli import main
from streamcp.kafka.cluster import connect
from streamcp.kafka.commands.tail import tail
from streamcp.settings.files import load_settings
from tests.support.forked import Forked

QUICK = {"commit_interval": "100ms", "session_timeout": "4s", "transaction_timeout": "5s"}


def eventually(condition, seconds=90, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} did not come within {seconds} s"
        time.sleep(0.2)
    return result


def status_of(address, path):
    with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status


def by_key(lines):
    grouped = defaultdict(list)
    for line in lines:
        grouped[json.loads(line)["key"]].append(line)
    return dict(grouped)


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {toml(item)}" for name, item in value.items()) + "}"
    return json.dumps(value)


class Worker:
    def __init__(self, command, log, env, is_forked=False):
        self.log = log
        with log.open("w") as stream:
            if is_forked:
                self.process = Forked(command, log, env)
            else:
                self.process = subprocess.Popen(command, stdout=stream, stderr=stream, env=env)

    @property
    def said(self):
        return self.log.read_text()

    def wait_for(self, text, times=1):
        def seen():
            gone = self.process.poll() is not None
            found = self.said.count(text) >= times
            assert found or not gone, self.said
            return found

        eventually(seen, what=repr(text))
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.send_signal(signal.SIGUSR1)  # for its stacks
            time.sleep(1)
        assert self.process.poll() == 0, self.said

    def kill(self):
        self.process.kill()
        self.process.wait()

    def freeze(self, frozen=True):
        self.process.send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def last_words(self, status=1):
        assert self.process.wait(90) == status, self.said
        assert "Traceback" not in self.said, self.said
        return self.said.splitlines()[-1]


REAL = ("-m", "streamcp")


class Pipeline:
    def __init__(self, folder, bootstrap, client="kafka-python", **sections):
        self.folder = folder
        self.name = f"t{uuid.uuid4().hex[:10]}"
        self.config = folder / f"{self.name}.toml"
        self.env = os.environ | {"STREAMCP_STATE_KEY": "a key for tests"}
        self.workers = []
        self.sections = {"kafka": {"bootstrap": bootstrap, "client": client, **QUICK}}
        self.configure(**sections)

    def configure(self, **sections):
        for section, values in sections.items():
            self.sections[section] = self.sections.get(section, {}) | values
        lines = [f"{section} = {toml(values)}" for section, values in self.sections.items()]
        self.config.write_text("\n".join([f'name = "{self.name}"', *lines]).replace("NAME", self.name))

    @property
    def settings(self):
        return load_settings(self.config, [])

    def link(self):
        return connect(self.settings)

    def command(self, *words, status=0):
        """Run a command in this process, which saves its start."""
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.env),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            assert main(list(map(str, words))) == status, err.getvalue()
        return subprocess.CompletedProcess(words, status, out.buffer.getvalue().decode(), err.getvalue())

    def process(self, *words, status=0):
        command = [sys.executable, "-m", "streamcp", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, env=self.env, timeout=600)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def start(self, *words, program=None):
        log = self.folder / f"{self.name}.worker{len(self.workers)}.log"
        command = [*([sys.executable, *program] if program else []), "run", self.config, *words]
        self.workers.append(Worker(command, log, self.env, is_forked=not program))
        return self.workers[-1]

    def read(self, output):
        with self.link() as link:
            fetches = tail(link, f"{self.name}.{output}", from_start=True, until_end=True)
            return [message.value for messages in fetches for message in messages]

    def wait_for(self, output, count, seconds=120):
        """Wait until an output topic has this many committed events."""
        topic, seen, deadline = f"{self.name}.{output}", 0, time.monotonic() + seconds
        with self.link() as link:
            eventually(lambda: link.admin.partition_counts([topic]), what=topic)
            for messages in tail(link, topic, from_start=True, until_end=False):
                if (seen := seen + len(messages)) >= count:
                    return
                said = "\n".join(worker.said[-2000:] for worker in self.workers)
                running = any(worker.process.poll() is None for worker in self.workers)
                assert running and time.monotonic() < deadline, f"{seen} of {count} {output}\n{said}"

    def replay(self, *words):
        out = self.folder / f"replay-{uuid.uuid4().hex[:6]}"
        self.command("replay", *words, "--config", self.config, "--out", out)
        return {path.stem: path.read_bytes().splitlines() for path in out.glob("*.jsonl")}

    def close(self):
        for worker in self.workers:
            with contextlib.suppress(ProcessLookupError):
                worker.kill()
