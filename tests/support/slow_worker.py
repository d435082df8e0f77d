"""The command line, with a rest after each message of the log. Its output is the same."""

import sys
import time

from streamcp.cli import main
from streamcp.kafka.lane import Lane

if __name__ == "__main__":
    take_slice = Lane.take_slice
    Lane.take_slice = lambda lane, message: take_slice(lane, message) and not time.sleep(0.2)
    sys.exit(main())
