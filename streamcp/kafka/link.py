"""A command's connection to its pipeline on a cluster."""

import contextlib
from collections.abc import Iterator

from streamcp.engine.sections import seconds
from streamcp.engine.settings import Settings
from streamcp.engine.snapshot import state_key
from streamcp.kafka.connection import open_transport, unreachable
from streamcp.kafka.inbox import Inbox
from streamcp.kafka.topics import Topics
from streamcp.kafka.transport import Unavailable


class Link:
    def __init__(self, settings: Settings, closing: contextlib.ExitStack) -> None:
        self.settings = settings
        self.secret = state_key()
        self.topics = Topics(settings)
        self.transport = open_transport(settings.kafka)
        self.admin = closing.enter_context(contextlib.closing(self.transport.admin()))
        reader = closing.enter_context(contextlib.closing(self.transport.reader(self.topics.group)))
        self.inbox = Inbox(reader, seconds(settings.kafka.give_up_after))


@contextlib.contextmanager
def connect(settings: Settings) -> Iterator[Link]:
    try:
        with contextlib.ExitStack() as closing:
            yield Link(settings, closing)
    except Unavailable as error:
        raise unreachable(settings.kafka, error) from None
