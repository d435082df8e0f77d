"""The share of labels that find no prediction."""

from typing import Any

import msgspec

from streamcp.monitors.alerts import SEVERITY_OF, Alert, Explanation, incident_id, percent, resolved

KIND = "labels_unmatched"
BLOCK, FIRES_AT = 200, 20
CALM_BLOCKS = 2


class UnmatchedLabels:
    """Fires when a tenth of a block of labels is unmatched. Resolves after two blocks with under half that."""

    __slots__ = ("_blocks", "_calm", "_labels", "_seed", "_since", "_unmatched", "open")

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._blocks = self._labels = self._unmatched = self._calm = self._since = 0
        self.open: Alert | None = None

    def count(self, matched: int, unmatched: int, seq: int) -> list[Alert]:
        if not self._unmatched:
            self._since = seq
        self._labels += matched + unmatched
        self._unmatched += unmatched
        news = []
        if self._unmatched >= FIRES_AT and not self.open:
            self.open = self._firing(seq)
            news.append(self.open)
        if self._labels >= BLOCK:
            self._calm = self._calm + 1 if self._unmatched < FIRES_AT / 2 else 0
            self._blocks, self._labels, self._unmatched = self._blocks + 1, 0, 0
            if self.open and self._calm >= CALM_BLOCKS:
                news.append(resolved(self.open, seq, "back_to_normal"))
                self.open = None
        return news

    def _firing(self, seq: int) -> Alert:
        message = (
            f"{self._unmatched} of the last {self._labels} labels ({percent(self._unmatched / self._labels)}) found "
            "no prediction, so the error rate does not cover them. Check that labels spell ids and keys as "
            "examples do, that examples still arrive, and that labels.wait is long enough."
        )
        incident = incident_id(self._seed, KIND, self._blocks, seq)
        return Alert(
            incident,
            None,
            KIND,
            "firing",
            SEVERITY_OF[KIND],
            seq,
            self._since,
            None,
            None,
            None,
            message,
            explanation=Explanation(),
        )

    def state(self) -> Any:
        counts = [self._blocks, self._labels, self._unmatched, self._calm, self._since]
        return [counts, msgspec.to_builtins(self.open)]

    def restore(self, state: Any) -> None:
        (self._blocks, self._labels, self._unmatched, self._calm, self._since), opened = state
        self.open = opened and msgspec.convert(opened, Alert)
