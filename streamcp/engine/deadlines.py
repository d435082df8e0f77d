"""Which keys have a wait that has run out, or are idle, and the control records that end them.

In one process those follow at once. A driver whose labels may be unread sets `defers_expiry`. It then takes the
`proposals`, reads on until it knows that nothing on time is left, and only then lets them go ahead with `grant`.
"""

import math
from collections.abc import Mapping

from msgspec import Struct, structs

from streamcp.engine.context import Context
from streamcp.engine.controls import KEYS, Expire, Idle, Notice
from streamcp.engine.key_state import KeyState
from streamcp.engine.labels.quiet import QuietKeys, Seen


class Proposal(Struct):
    key: str | None
    control: Expire | Idle
    needs: float
    """It must not go ahead while a record of this time, or earlier, is unread."""


class Deadlines:
    def __init__(self, context: Context, members: Mapping[str | None, KeyState]) -> None:
        self._context, self._members = context, members
        self.quiet = QuietKeys()

    @property
    def patience(self) -> float | None:
        return self._context.patience

    def note(self, state: KeyState, patience: float) -> None:
        """The key has taken a record."""
        state.seen = self.quiet.note(state.key, state.latest, patience, self._context.arrival)
        self._look()

    def hear(self, time: float) -> None:
        """For keys that are all quiet: the stream's time, as other keys have it."""
        self.quiet.move_to(time)
        self._look()

    def watch(self, state: KeyState) -> None:
        """For a key that has changed by other means than a record."""
        if self._context.patience and state.records:
            last_time = -math.inf if state.last_time is None else state.last_time
            state.seen = state.seen or Seen(last_time, -math.inf)
            self.quiet.watch(state.key, state.seen)
        if state.join and state.join.overdue_at() is not None:
            self._context.overdue.add(state.key)

    def _look(self) -> None:
        for key in self.quiet.to_look_at():
            if proposal := self._if_quiet(self._members[key]):
                if self._context.defers_expiry:
                    self._context.overdue.add(key)
                else:
                    self._context.forwarded.append((KEYS, Notice(key, proposal.control)))

    def _if_quiet(self, state: KeyState) -> Proposal | None:
        key, patience, idle = state.key, self._context.patience, self._context.idle
        if patience is None:
            return None
        idle_from = self.quiet.last_time(key) + (idle or math.inf)
        waits = state.join.deadlines() if state.join and self._context.ends_quiet_waits else None
        end, needs = waits or (math.inf, math.inf)
        if (
            min(end, idle_from) == math.inf
            or (now := self.quiet.time_past(key, min(end, idle_from), patience)) is None
        ):
            return None
        if now > idle_from:
            return Proposal(key, Idle(state.records), idle_from)
        return Proposal(key, Expire(now), needs)

    def proposals(self) -> list[Proposal]:
        found, keys = [], self._context.overdue
        for state in filter(None, map(self._members.get, sorted(keys, key=lambda key: key or ""))):
            if proposal := self._if_quiet(state):
                found.append(proposal)
            elif (
                state.join
                and (now := state.join.overdue_at()) is not None
                and (ends := state.join.deadlines())
            ):
                found.append(Proposal(state.key, Expire(now), ends[1]))
        keys.clear()
        return found

    def grant(self, proposals: list[Proposal], unread: float) -> None:
        """`unread` is the earliest time of any record that was in the inputs when these were made, and still is."""
        for proposal in proposals:
            control = proposal.control
            if proposal.needs >= unread:
                self._context.overdue.add(proposal.key)
                continue
            if isinstance(control, Expire) and unread < math.inf:
                control = structs.replace(control, unread=unread)
            self._context.forwarded.append((KEYS, Notice(proposal.key, control)))
