"""One key's monitor. Beyond the library's, it can be retuned, restarted and saved."""

from typing import Any

from streamcp.monitors import Alert, ValidityMonitor
from streamcp.monitors.alerts import resolved
from streamcp.monitors.detectors.inputs import InputDetector
from streamcp.monitors.detectors.outcomes import OutcomeDetectors
from streamcp.settings import Settings


class KeyMonitor(ValidityMonitor):
    def __init__(self, settings: Settings, seed: int) -> None:
        supplied = bool(settings.fields.prediction)
        super().__init__(settings.conformal.levels, learning_events=0 if supplied else 1000, seed=seed)
        self._signed = not settings.classifies
        self._most_inputs += supplied

    def retune(self, settings: Settings) -> None:
        monitor = settings.monitor
        self._named = settings.field_names
        self._tune(monitor.events_between_false_alarms, monitor.tolerance, monitor.stride, monitor.inputs)
        if self._inputs:
            self._tune_inputs(self._inputs)
        for watch in self._watches.values():
            self._set_threshold(watch)

    def inputs(self) -> InputDetector:
        return self._inputs or self._new_inputs()

    def watch(self, category: Any) -> OutcomeDetectors:
        return self._watches.get(category) or self._new_watch(category, self._signed)

    def outcome_news(self, category: Any) -> list[Alert]:
        return self._news(self._watches[category])

    def restart(self, seq: int) -> list[Alert]:
        """Forget all outcomes, and close the open incidents."""
        closed = [resolved(alert, seq, "restarted") for alert in self.open_incidents]
        self._watches.clear()
        self._inputs = None
        return closed

    def state(self) -> Any:
        return [[watch.state() for watch in self._watches.values()], self._inputs and self._inputs.state()]

    def restore(self, state: Any) -> None:
        watches, inputs = state or ([], None)
        self._watches = {watch.category: watch for watch in map(OutcomeDetectors.restore, watches)}
        if inputs:
            self._new_inputs().restore(inputs)
        for watch in self._watches.values():
            self._set_threshold(watch)
