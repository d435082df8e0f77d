"""The schemas in use, fetched on another thread so that a slow registry holds up no commit."""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, wait

from streamcp.errors import Stopped, Unusable
from streamcp.formats.avro.reader import Avro
from streamcp.formats.protobuf import Protobuf
from streamcp.kafka.client.transport import Unavailable
from streamcp.kafka.intake.registry import Registry
from streamcp.settings import Settings
from streamcp.settings.sections import seconds

MOST_SCHEMAS = 1000
REFUSAL_LASTS = 1.0  # briefly, since an unknown id may be registered at any moment
QUICK_ANSWER = 0.05
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 10.0
log = logging.getLogger("streamcp")

ToJson = Callable[[bytes], bytes]


class NotYet(Exception):
    """The registry has yet to answer. Ask again later."""


class Schemas:
    def __init__(self, settings: Settings) -> None:
        self._registry = Registry(settings.kafka)
        self._settings = settings
        self._patience = seconds(settings.kafka.give_up_after)
        self._known: OrderedDict[int | str, tuple[ToJson, float]] = OrderedDict()
        self.stop_waiting()

    def stop_waiting(self) -> None:
        self._asked: tuple[int | str, Future[ToJson]] | None = None
        self._failing_since: float | None = None
        self._retry_at, self._pause = 0.0, FIRST_PAUSE

    @property
    def waiting(self) -> bool:
        """Whether asking again now would be in vain."""
        return not self._asked[1].done() if self._asked else time.monotonic() < self._retry_at

    def reader(self, id: int | str) -> ToJson:
        known = self._known.get(id)
        if known is None or time.monotonic() > known[1]:
            known = self._known[id] = self._look_up(id)
            if len(self._known) > MOST_SCHEMAS:
                self._known.popitem(last=False)
        self._known.move_to_end(id)
        return known[0]

    def _look_up(self, id: int | str) -> tuple[ToJson, float]:
        """The reader, and until when it holds."""
        if self.waiting:
            raise NotYet
        if self._asked is None or self._asked[0] != id:
            self._asked = (id, Future())
            threading.Thread(target=self._fetch, args=self._asked, name="registry", daemon=True).start()
        answer = self._asked[1]
        if not wait([answer], QUICK_ANSWER).done:
            raise NotYet
        self._asked = None
        try:
            found = answer.result(), math.inf
        except Unusable as error:
            found = _refusing(error.reason, str(error)), time.monotonic() + REFUSAL_LASTS
        except Unavailable as error:
            self._back_off(error)
            raise NotYet from None
        self.stop_waiting()
        return found

    def _fetch(self, id: int | str, answer: Future[ToJson]) -> None:
        try:
            kind, texts = self._registry.fetch(id)
            if kind == "AVRO":
                answer.set_result(Avro([text for _, text in texts], self._settings).to_json)
            elif kind == "PROTOBUF":
                answer.set_result(Protobuf(texts).to_json)
            elif kind == "JSON":
                answer.set_result(bytes)
            else:
                why = f"schema {id} is {kind:.20}; only Avro, Protobuf and JSON Schema are read"
                answer.set_result(_refusing("invalid_avro", why))
        except Exception as error:
            answer.set_exception(error)

    def _back_off(self, cause: Unavailable) -> None:
        now, failure = time.monotonic(), f"cannot use the Schema Registry at {self._registry.url} ({cause})"
        if self._failing_since is None:
            self._failing_since = now
        if now - self._failing_since > self._patience:
            raise Stopped(f"{failure}. Check that it is up, and that kafka.registry is its URL")
        log.warning("trying again: %s", failure)
        self._retry_at, self._pause = now + self._pause, min(2 * self._pause, LONGEST_PAUSE)


def _refusing(reason: str, message: str) -> ToJson:
    def refuse(_: bytes) -> bytes:
        raise Unusable(reason, message)

    return refuse
