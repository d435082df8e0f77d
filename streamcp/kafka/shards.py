"""The shards that a worker holds, in step with what the group grants it."""

import logging
import time

from streamcp.kafka.client.inbox import Steps
from streamcp.kafka.client.transport import Grant, Partition
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.intake import Intake
from streamcp.kafka.restore import restore
from streamcp.kafka.shard import Shard

log = logging.getLogger("streamcp")


class Shards:
    def __init__(self, cluster: Cluster, intake: Intake) -> None:
        self.ready: dict[int, Shard] = {}
        self.restoring: dict[int, Steps[Shard]] = {}
        self._cluster = cluster
        self._intake = intake
        self._tenures: dict[int, int] = {}

    @property
    def restore_progress(self) -> float:
        """Reading the state counts as one half of a restore, and replaying the log as the other."""
        topics, progress = self._cluster.topics, self._cluster.inbox.progress
        shares = [
            progress.get(Partition(t, number), 0.0)
            for number in self.restoring
            for t in (topics.state, topics.log)
        ]
        return sum(shares) / len(shares) if shares else 1.0

    def follow(self, grant: Grant) -> None:
        for number, tenure in list(self._tenures.items()):
            if grant.tenures.get(number) != tenure:
                log.info("partition %d is taken away", number)
                self.drop(number)
        for number in sorted(grant.tenures.keys() - self._tenures.keys()):
            log.info("partition %d is restoring", number)
            self._tenures[number], self.restoring[number] = (
                grant.tenures[number],
                restore(self._cluster, number),
            )

    def drop(self, number: int) -> None:
        """Forget all that is not committed. Learning cannot be undone, so the only way back is a restore."""
        del self._tenures[number]
        self.ready.pop(number, None)
        self.restoring.pop(number, None)
        self._intake.drop(number)
        for topic in self._cluster.topics.internal:
            self._cluster.inbox.close(Partition(topic, number))
            self._cluster.inbox.progress.pop(Partition(topic, number), None)

    def drop_all(self) -> None:
        for number in list(self._tenures):
            log.info("partition %d is dropped, to be restored from what is committed", number)
            self.drop(number)

    def advance_restores(self, deadline: float) -> bool:
        """Return whether one of them could go on at once."""
        busy = False
        for number, steps in list(self.restoring.items()):
            try:
                busy |= self._advance(number, steps, deadline)
            except Exception:
                self.drop(number)
                raise
        return busy

    def _advance(self, number: int, steps: Steps[Shard], deadline: float) -> bool:
        try:
            while next(steps):
                if time.monotonic() > deadline:
                    return True
        except StopIteration as done:
            self._intake.start(number, done.value.resumed.input_offsets)
            self.ready[number] = done.value
            del self.restoring[number]
            keys = sum(lane.stage.census().keys for lane in done.value.lanes)
            log.info("partition %d is ready, with %d keys", number, keys)
        return False
