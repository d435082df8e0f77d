"""A region inside the request."""

import atexit
import logging
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

from streamcp.engine.serving import Answer
from streamcp.errors import Refused, Unusable
from streamcp.kafka.client.choice import open_transport
from streamcp.kafka.cluster import Cluster, connect
from streamcp.kafka.serving.follower import Follower
from streamcp.kafka.serving.outbox import Outbox
from streamcp.kafka.topics import Topics
from streamcp.records.reading import LABEL_ONLY
from streamcp.settings import Settings
from streamcp.settings.files import load_settings

RETRY_AFTER = 1.0
log = logging.getLogger("streamcp")
_OPEN: "weakref.WeakSet[Reader]" = weakref.WeakSet()


class Reader:
    """Answers in the caller's process, from a copy of a running pipeline's calibration.

    The model must be served elsewhere. Each answer is published with its record, and is the region that gets scored and
    monitored. One reader serves any number of threads, and goes on in the child of a fork.

    Parameters
    ----------
    config
        The pipeline's TOML file, or its `Settings`.
    wait
        How many seconds to wait now for the calibration. Until it comes, regions are unbounded.
    buffer
        How many records may wait to be published. Further ones are still answered, and counted in `lost`.
    """

    def __init__(
        self, config: str | os.PathLike[str] | Settings, *, wait: float = 10.0, buffer: int = 100_000
    ) -> None:
        settings = config if isinstance(config, Settings) else load_settings(Path(config), [])
        if not settings.is_served or settings.flags_anomalies:
            raise Refused(
                "a Reader calibrates a model served elsewhere: set fields.prediction, for numbers or classes"
            )
        open_transport(settings.kafka)  # refuses settings that cannot work
        self._settings, self._topics, self._buffer = settings, Topics(settings), buffer
        self._follower, self._is_closed = Follower(settings), False
        self._follower.server.warm_up()
        self._forget_threads()
        self._start()
        _OPEN.add(self)
        self._caught_up.wait(wait)

    def predict(self, record: Mapping[str, Any]) -> Answer:
        """Raises `ValueError` for a record that the pipeline would reject. It never waits for Kafka."""
        follower = self._follower
        try:
            answer, value = follower.server.answer(record, follower.staleness)
            self._publish(self._topics.examples, answer.key, value)
        except Unusable as error:
            raise ValueError(str(error)) from None
        return answer

    def label(self, record: Mapping[str, Any]) -> None:
        """Publish a label, which has the id of an earlier record and the target. Any other producer may do so too."""
        try:
            reading = self._follower.server.read(record)
            if reading.role != LABEL_ONLY:
                raise ValueError('a label needs the target, and the pipeline needs labels.mode = "joined"')
            self._publish(
                self._topics.labels or self._topics.examples,
                reading.id if reading.keyless else reading.key,
                reading.record.as_bytes(),
            )
        except Unusable as error:
            raise ValueError(str(error)) from None

    @property
    def staleness(self) -> float:
        """How many seconds the copy is behind the pipeline. It grows while the brokers or the workers are down."""
        return self._follower.staleness

    @property
    def buffered(self) -> int:
        """Records that wait to be published."""
        return len(self._outbox)

    @property
    def lost(self) -> int:
        """Records of this process that will never be published, since the buffer was full or the reader closed."""
        return self._outbox.lost

    def flush(self, timeout: float = 10.0) -> bool:
        """Wait until all is published. Returns whether it is."""
        return self._outbox.flush(timeout)

    def close(self, timeout: float = 10.0) -> None:
        """Publish what waits, if that can be done in time, and stop. Python's exit does this too."""
        self.flush(timeout)
        self._is_closed = True
        self._stop.set()
        self._outbox.give_up()
        _OPEN.discard(self)
        if self.lost:
            log.warning("this reader has lost %d records, which the pipeline will never score", self.lost)
        for thread in self._threads:
            thread.join(1.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _publish(self, topic: str, key: str | None, value: bytes) -> None:
        if len(value) > (most := self._settings.limits.record_bytes):
            raise Unusable("too_large", f"{len(value):,} bytes is more than limits.record_bytes ({most:,})")
        if not self._threads:
            self._start()
        self._outbox.add(topic, key, value)

    def _forget_threads(self) -> None:
        """A fork's child has none of them, and must not publish its parent's records again."""
        self._outbox, self._threads = Outbox(self._buffer), list[threading.Thread]()
        self._stop, self._caught_up, self._starting = threading.Event(), threading.Event(), threading.Lock()

    def _start(self) -> None:
        jobs: dict[str, Callable[[Cluster], None]] = {
            "follow the pipeline": lambda cluster: self._follower.follow(
                cluster, self._stop, self._caught_up
            ),
            "publish": lambda cluster: self._outbox.send(cluster, self._stop),
        }
        with self._starting:
            for name, job in jobs.items() if not (self._threads or self._is_closed) else ():
                self._threads.append(
                    threading.Thread(
                        target=self._keep_on, args=(name, job), name=f"streamcp: {name}", daemon=True
                    )
                )
                self._threads[-1].start()

    def _keep_on(self, name: str, job: Callable[[Cluster], None]) -> None:
        said = ""
        while not self._stop.is_set():
            try:
                with connect(self._settings) as cluster:
                    job(cluster)
            except Exception as error:  # the caller's process must go on answering, whatever it was
                if str(error) != said:
                    log.warning("the reader cannot %s, and will keep trying: %s", name, said := str(error))
                self._stop.wait(RETRY_AFTER)


def _after_fork() -> None:
    for reader in _OPEN:
        reader._forget_threads()  # noqa: SLF001


@atexit.register
def _close_all() -> None:
    for reader in list(_OPEN):
        reader.close()


os.register_at_fork(after_in_child=_after_fork)
