"""The command line, which freezes itself once: with predictions made and their commit about to begin."""

import os
import signal
import sys

from streamcp.cli import main
from streamcp.kafka.commit import Transactions


def freeze_once(commit):
    def freezing(transactions, messages, offsets, grant):
        if not any(topic.endswith(".predictions") for topic, *_ in messages):
            return commit(transactions, messages, offsets, grant)
        Transactions.commit = commit
        print("freezing", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        try:
            return commit(transactions, messages, offsets, grant)
        finally:
            print("tried the stale commit", flush=True)

    Transactions.commit = freezing


if __name__ == "__main__":
    freeze_once(Transactions.commit)
    sys.exit(main())
