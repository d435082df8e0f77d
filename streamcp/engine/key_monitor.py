"""One key's monitor. Beyond the library's, it can be retuned, restarted and saved."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from streamcp.conformal.levels import Levels
from streamcp.conformal.score_row import HEAD
from streamcp.engine import step
from streamcp.monitors import Alert, ValidityMonitor
from streamcp.monitors.alerts import resolved
from streamcp.monitors.detectors.bets import KINDS
from streamcp.monitors.detectors.inputs import KIND as INPUT_DRIFT
from streamcp.monitors.detectors.inputs import InputDetector
from streamcp.monitors.detectors.outcomes import GroupDetectors, OutcomeDetectors
from streamcp.settings import Settings


class KeyMonitor(ValidityMonitor):
    def __init__(self, settings: Settings, epsilons: Levels, seed: int) -> None:
        supplied = settings.is_served
        super().__init__(epsilons, learning_events=0 if supplied else 1000, seed=seed)
        self._signed = not settings.classifies
        self._most_inputs += supplied
        self.version: str | None = None  # of the model whose predictions it watches
        self.retune(settings)

    def retune(self, settings: Settings) -> None:
        monitor = settings.monitor
        self._named = settings.field_names
        self._tune(monitor.events_between_false_alarms, monitor.tolerance, monitor.stride, monitor.inputs)
        if self._inputs:
            self._tune_inputs(self._inputs)
        self._set_thresholds()

    def inputs(self) -> InputDetector:
        return self._inputs or self._new_inputs()

    def watch(self, category: Any) -> OutcomeDetectors:
        return self._watches.get(category) or self._new_watch(category, self._signed)

    def attend(self, stop: int, seq: int, category: Any) -> list[Alert]:
        """Do what the tape's loop has stopped for."""
        if stop == step.INPUT_NEWS:
            return self._versioned(self._grouped(self.inputs().news(seq)))
        if stop == step.OUTCOME_NEWS:
            return self._versioned(self._news(self._watches[category]))
        if stop == step.SAMPLE_FULL:
            self.inputs().sample.make_room()
        elif stop == step.INPUTS_FULL:
            self.inputs().make_room()
        else:
            self.watch(category).make_room(1)
        return []

    def take_groups(self, groups: tuple[str, ...], row: bytes, catch_up: Callable[[], None]) -> list[Alert]:
        """Off the tape. `catch_up` runs that, since news depends on what the other detectors have open."""
        return self._versioned(self._take_groups(groups, bytes(row[: 8 * HEAD]), catch_up))

    def take_inputs(self, x: dict[str, Any], seq: int) -> list[Alert]:
        """For inputs that cannot go on the tape, once that has run."""
        return self._versioned(self._grouped(self.inputs().update(x, seq)))

    @property
    def open_incidents(self) -> list[Alert]:
        return self._versioned(super().open_incidents)

    def _versioned(self, alerts: list[Alert]) -> list[Alert]:
        return (
            alerts
            if self.version is None
            else [structs.replace(each, model_version=self.version) for each in alerts]
        )

    def restart(self, seq: int) -> list[Alert]:
        """Forget all outcomes, and close the open incidents."""
        closed = [resolved(alert, seq, "restarted") for alert in self.open_incidents]
        self._watches.clear()
        self._of_groups.clear()
        self._inputs = None
        return closed

    def relevel(self, settings: Settings, seq: int) -> list[Alert]:
        """Take the settings' levels, and close the incidents of any others."""
        old, self.epsilons = self.epsilons, settings.conformal.levels
        gone = [alert for watch in self._all_watches() for alert in watch.relevel(old, self.epsilons)]
        self.retune(settings)
        return [resolved(alert, seq, "restarted") for alert in self._versioned(gone)]

    def reopen(self, incidents: list[Alert]) -> None:
        """Make these the open ones, without an alert."""
        of_outcomes = [alert for alert in incidents if alert.kind in KINDS and alert.subgroup is None]
        for group in dict.fromkeys(
            [*self._of_groups, *filter(None, (alert.subgroup for alert in incidents))]
        ):
            self._watch_of_group(group).reopen(
                [alert for alert in incidents if alert.subgroup == group], self.epsilons
            )
        for category in dict.fromkeys([*self._watches, *(alert.category for alert in of_outcomes)]):
            self.watch(category).reopen(
                [alert for alert in of_outcomes if alert.category == category], self.epsilons
            )
        drift = [alert for alert in incidents if alert.kind == INPUT_DRIFT]
        if drift or self._inputs:
            self.inputs().reopen(drift)

    def state(self) -> Any:
        watches, groups = (
            [watch.state() for watch in own.values()] for own in (self._watches, self._of_groups)
        )
        return [watches, self._inputs and self._inputs.state(), *groups]

    def restore(self, state: Any) -> None:
        watches, inputs, *groups = state or ([], None)
        self._watches = {watch.category: watch for watch in map(OutcomeDetectors.restore, watches)}
        if inputs:
            self._new_inputs().restore(inputs)
        self._of_groups = {watch.category: watch for watch in map(GroupDetectors.restore, groups)}
        self._set_thresholds()
