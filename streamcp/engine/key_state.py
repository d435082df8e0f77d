"""One key: its records go to its scorer, by way of the join if their labels come apart."""

from typing import Any

import msgspec

from streamcp.engine.challengers import Challengers
from streamcp.engine.context import Context
from streamcp.engine.fleet import Fleet, is_page
from streamcp.engine.labels.join import Join
from streamcp.engine.labels.quiet import Seen
from streamcp.engine.scorer import Scorer
from streamcp.engine.serving import exported
from streamcp.engine.step import INPUTS, ISSUE, SETTLE, pack_step
from streamcp.features import Shape
from streamcp.monitors.alerts import Alert, resolved
from streamcp.records.reading import WHOLE, Reading


class KeyState(Scorer):
    __slots__ = ("fleet", "join", "latest", "seen")

    def __init__(self, context: Context, key: str | None) -> None:
        super().__init__(context, key)
        self.join: Join | None = None
        self.latest: float | None = None  # the time of its last record, if that counts
        self.seen: Seen | None = None
        self.fleet: Fleet | None = None  # the null key's

    def take(self, reading: Reading) -> None:
        if self.levels != self.context.levels:
            self.relevel()
        if self.lineup != self.context.lineup:
            self._change_lineup()
        time = None
        if not self.records:
            self.context.reader.require_plain_time(reading)
        if reading.role != WHOLE:
            join = self.join or Join(self)
            time = join.take(reading)
            self.join = join
        elif reading.named:
            self.require_new(reading, self.join.fingerprints(reading.id) if self.join else ())
            self.issue(reading, reading.y)
            self.remember(reading.id, None, reading.mark)
        else:
            self.issue(reading, reading.y)
        self.records += 1
        if self.context.patience:
            self.latest = reading.time.timestamp() if reading.role == WHOLE and reading.time else time
            self.last_time = self.last_time if self.latest is None else self.latest
        if alerts := self.gaps.taken(self.seq):
            self.announce(alerts, reading.time)

    def _change_lineup(self) -> None:
        """A challenger that is promoted brings its calibration. What the old champion issued is scored as it was."""
        (champion, named), challengers = (
            self.context.lineup,
            self.challengers or Challengers(self.context, self.seed),
        )
        if champion != self.lineup[0]:
            if self.join:
                self.join.detach()
            self.restart_monitors(None)
            self.predictor = (
                challengers.swap(self.lineup[0], self.predictor, champion) or self._new_predictor()
            )
            self._undecided = []
        self.announce(challengers.follow(self._new_predictor, self.seq), None)
        self.challengers, self.lineup = challengers if named else None, self.context.lineup

    def export(self, champion: str) -> bytes | None:
        """For a `Server`, whose champion this key may have yet to promote."""
        if champion == self.lineup[0]:
            return exported(self.predictor, self.levels) if self.records else None
        own = self.challengers and self.challengers.members.get(champion)
        return exported(own.predictor, self.levels) if own else None

    def is_settled_on(self, shape: Shape) -> bool:
        """Whether an example of this shape, with its label and a new id, would only add to the counts."""
        if (
            self.types.steady is not shape
            or self.join
            or self.lineup != self.context.lineup
            or (self.renewal and self.renewal.rival)
            or not self.records
            or not self.gaps.is_calm
            or self.levels != self.context.levels
        ):
            return False
        return not shape.names or self.monitor.inputs().shape is shape

    def blank_steps(self) -> bytes:
        """The two steps for such an example, with zeros for all that differs from one to the next."""
        group, shape = self.predictor.groups[None], self.types.steady  # type: ignore[index]
        inputs = self.monitor.inputs().wiring + bytes(8 * len(shape.names)) if shape and shape.names else b""
        settle = pack_step(SETTLE, group, self.monitor.watch(None).block.handle, 0, 0.0, 0.0)
        return pack_step(ISSUE | INPUTS if inputs else ISSUE, group, 0, 0, 0.0, 0.0) + inputs + settle

    def count_plain(self, examples: int) -> None:
        self.seq += examples
        self.records += examples
        self.types.agreed += examples
        self.gaps.taken_whole(examples, self.seq)

    def relevel(self) -> None:
        old = self.levels
        super().relevel()
        if self.join:
            self.join.relevel(old)

    def reset_model(self) -> None:
        if self.join:
            self.join.detach()
        super().reset_model()

    def close(self, settle: bool = True) -> None:
        if self.join:
            self.join.finish_all() if settle else self.join.drop_all()
        self.context.tape.run()
        self.announce([resolved(alert, self.seq, "restarted") for alert in self.open_incidents], None)

    def restart_fleet(self) -> None:
        if self.fleet:
            self.announce(self.fleet.closed(), None)
            self.fleet = Fleet()

    @property
    def only_counts(self) -> bool:
        return super().only_counts or (not self.records and self.fleet is not None)

    @property
    def open_incidents(self) -> list[Alert]:
        return super().open_incidents + (self.fleet.open_incidents if self.fleet else [])

    def reopen(self, incidents: list[Alert]) -> None:
        super().reopen([alert for alert in incidents if not is_page(alert)])
        if self.fleet or any(map(is_page, incidents)):
            self.fleet = self.fleet or Fleet()
            self.fleet.reopen(incidents)

    @property
    def pending(self) -> int:
        return self.join.pending.size if self.join else 0

    @property
    def early(self) -> int:
        return self.join.early.store.size if self.join else 0

    def parts(self, changed_only: bool) -> dict[str, Any]:
        own = ({"seen": self.seen} if self.seen else {}) | (
            {"fleet": self.fleet._state()} if self.fleet else {}
        )
        return super().parts(changed_only) | own | (self.join.parts(changed_only) if self.join else {})

    def mark_saved(self) -> None:
        super().mark_saved()
        if self.join:
            self.join.mark_saved()

    def load(self, parts: dict[str, Any]) -> None:
        super().load(parts)
        self.seen = msgspec.convert(parts.pop("seen", None), Seen | None)
        if "fleet" in parts:
            self.fleet = Fleet()
            self.fleet._restore(parts.pop("fleet"))
        if "join" in parts:
            self.join = Join(self)
            self.join.load(parts)
