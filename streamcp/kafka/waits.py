"""Ending waits only when no label that may be on time is unread.

The problem
-----------
A key's clock says that a wait has run out. But its label may be in the inputs, in a partition that some other
worker has yet to read, or on its way through the by-id stage. A model cannot unlearn the default, so the shard asks
first.

A round
-------
    1. The shard notes which waits have run out, and sends `Ask` to every shard.
    2. Each looks up where its inputs end, reads on, and sends `Answer` behind the records that it has passed on.
       In a long backlog it answers sooner, with the earliest time that is still unread.
    3. If labels are found by id, the shard sends `Flush` to every by-id lane, which sends `Flushed` behind the
       labels that it has passed on.
    4. The shard ends the waits that are over before any unread time, by a control record for each key.

Each signal follows the records that it speaks for, in the same partition. So by step 4 every such label has reached
its key. No worker's clock is compared with another's. Only step 4 changes a key, and the log holds it, so a round
needs no stored state: a worker that restarts begins another, and a signal that is lost is sent again.
"""

import math
import statistics
import sys
import time
import uuid
from typing import Any

from streamcp.engine.controls import BY_ID, KEYS
from streamcp.kafka.cluster import Cluster
from streamcp.kafka.intake.intake import Intake
from streamcp.kafka.lane import Lane
from streamcp.kafka.signals import Answer, Ask, Flush, Flushed, Progress

ASK_AGAIN = 3.0  # seconds, doubled each time. A shard that moves to another worker forgets what it was asked
LONGEST_ASK_AGAIN = 30.0
REPORTS_PER_WAIT = 16  # of the stream's time, to shards whose own keys have all gone quiet
SILENCE = 2.0  # seconds without a record, after which a shard goes by those reports


class Round:
    def __init__(self, proposals: list[Any]) -> None:
        self.name, self.proposals, self.unread = uuid.uuid4().hex[:12], proposals, math.inf
        self.lane = KEYS  # whose replies it waits for
        self.missing: set[int] = set()
        self.patience, self.asked_at = ASK_AGAIN, time.monotonic()


class Waits:
    def __init__(self, cluster: Cluster, number: int, lanes: dict[str, Lane]) -> None:
        self._cluster, self._number, self._lanes = cluster, number, lanes
        self._deadlines = lanes[KEYS].stage.deadlines
        self._round: Round | None = None
        self._reported = -math.inf
        self._heard: dict[int, float] = {}
        self._heard_at_last_record: dict[int, float] = {}
        self._own = (
            self._deadlines.quiet.now,
            time.monotonic(),
        )  # the keys' own time, and when it last moved
        self._shown = -math.inf

    def turn(self, intake: Intake) -> None:
        """Just before a commit, so that an answer goes with all that intake has routed."""
        keys, by_id = self._lanes[KEYS], self._lanes[BY_ID]
        for signal in by_id.take_signals():
            if isinstance(signal, Flush):
                by_id.signal(KEYS, [signal.shard], Flushed(self._number, signal.round))
        asks = []
        for signal in keys.take_signals():
            if isinstance(signal, Ask):
                asks.append(signal)
            elif isinstance(signal, Progress):
                self._heard[signal.shard] = signal.time
            elif isinstance(signal, Answer | Flushed):
                self._note_reply(signal)
        for ask, unread in intake.answers(self._number, asks):
            # JSON has no infinity.
            earliest = None if unread == math.inf else max(unread, -sys.float_info.max)
            keys.signal(KEYS, [ask.shard], Answer(self._number, ask.round, earliest))
        self._share_time()
        self._go_on()

    def _note_reply(self, reply: Answer | Flushed) -> None:
        if (
            (current := self._round)
            and reply.round == current.name
            and isinstance(reply, Answer) == (current.lane == KEYS)
        ):
            current.missing.discard(reply.shard)
            if isinstance(reply, Answer) and reply.unread is not None:
                current.unread = min(current.unread, reply.unread)

    def _go_on(self) -> None:
        current = self._round
        if (
            current
            and not current.missing
            and current.lane == KEYS
            and self._cluster.settings.finds_keys_by_id
        ):
            current.lane = BY_ID
            self._ask(current, self._everyone)
        elif current and not current.missing:
            self._deadlines.grant(current.proposals, current.unread)
            self._lanes[KEYS].collect_forwarded()
            self._round = None
        elif current and time.monotonic() > current.asked_at + current.patience:
            current.patience = min(2 * current.patience, LONGEST_ASK_AGAIN)
            self._ask(current, current.missing)
        elif current is None and (proposals := self._deadlines.proposals()):
            self._round = Round(proposals)
            self._ask(self._round, self._everyone)

    def _ask(self, current: Round, shards: set[int]) -> None:
        current.missing, current.asked_at = shards, time.monotonic()
        question = (Ask if current.lane == KEYS else Flush)(self._number, current.name)
        self._lanes[KEYS].signal(current.lane, shards, question)

    @property
    def _everyone(self) -> set[int]:
        return set(range(self._cluster.topics.counts[self._cluster.topics.log]))

    def _share_time(self) -> None:
        if (patience := self._deadlines.patience) is None:
            return
        now = self._deadlines.quiet.now
        if now not in (self._own[0], self._shown):
            self._own, self._heard_at_last_record = (now, time.monotonic()), dict(self._heard)
        own, moved_at = self._own
        is_silent = time.monotonic() - moved_at > SILENCE
        if own != self._reported and (is_silent or abs(own - self._reported) >= patience / REPORTS_PER_WAIT):
            self._reported = own
            self._lanes[KEYS].signal(KEYS, self._everyone - {self._number}, Progress(self._number, own))
        if is_silent and (later := [heard for heard in self._heard.values() if heard > own]):
            # Their clocks may be ahead. So it trusts them as far as the time of day, and beyond that only their pace.
            pace = max(
                (self._heard[shard] - then for shard, then in self._heard_at_last_record.items()), default=0.0
            )
            latest = statistics.median_low(later)
            if (shown := min(latest, max(time.time(), own + pace))) > now:
                self._shown = shown
                self._deadlines.hear(shown)
