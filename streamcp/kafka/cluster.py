"""A command's connection to its pipeline on a cluster."""

import contextlib
from collections.abc import Iterator

from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.client.connection import unreachable
from streamcp.kafka.client.inbox import Inbox
from streamcp.kafka.client.transport import Unavailable
from streamcp.kafka.topics import Topics
from streamcp.settings import Settings
from streamcp.settings.sections import seconds


class Cluster:
    def __init__(self, settings: Settings, closing: contextlib.ExitStack) -> None:
        self.settings = settings
        self.topics = Topics(settings)
        self.transport = open_transport(settings.kafka)
        self.admin = closing.enter_context(contextlib.closing(self.transport.admin()))
        reader = closing.enter_context(contextlib.closing(self.transport.reader(self.topics.group)))
        self.inbox = Inbox(reader, seconds(settings.kafka.give_up_after))


@contextlib.contextmanager
def connect(settings: Settings) -> Iterator[Cluster]:
    try:
        with contextlib.ExitStack() as closing:
            yield Cluster(settings, closing)
    except Unavailable as error:
        raise unreachable(settings.kafka, error) from None
