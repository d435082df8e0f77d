"""Whether much of a stream goes unjudged: its records are rejected, or its labels have stopped or are one-sided.

These are rules of thumb about the pipeline, outside the false-alarm budget of the detectors.
"""

from typing import Literal

import msgspec
from msgspec import Struct, structs

from streamcp.conformal.classes import side_of
from streamcp.engine.controls import Activity, Lost
from streamcp.monitors.alerts import Alert, firing, percent, resolved
from streamcp.monitors.unjudged import one_class_message

KIND = "monitoring_gap"
REJECTED, STOPPED, ONE_CLASS, SELECTIVE = "rejected", "labels_stopped", "one_class", "selective_labels"
RETENTION, RETENTION_LASTS = "retention", 1000  # records: long enough for the alert to reach a person
EXCESS_LOSSES = 20  # beyond the tolerated share; a few bad records raise nothing
SHORTEST_SILENCE = (
    200  # predictions; a sensor that is down for a week of hourly readings is quieter than this
)
SILENCE_CHANCE = 1e-7  # of so long a silence, if labels come at random at their rate so far
SILENCE_MEMORY = 50  # a silence counts as usual for this many times its length, so a weekend alerts only once
# One class alone is a sign after so many labels, if the model expected so many of others; and after many more anyway.
FEWEST_LABELS, EXPECTED_OTHERS, MANY_LABELS = 30, 10.0, 2000


class GapRules(Struct, frozen=True):
    tolerated: float
    """The share of records that may be lost."""
    first_silence: int
    """How many predictions may pass before the first label."""
    is_whole: bool = True
    """One key among many may well have one class, or only default labels."""
    has_default: bool = False


class GapMonitor(Struct):
    """Takes one key's activity, or a whole pipeline's. Each cause has its own incident."""

    seed: int
    scope: Literal["key", "fleet"] = "key"
    total: Activity = msgspec.field(default_factory=Activity)
    excess: tuple[float, float] = (0.0, 0.0)
    """The losses, of records and of labels, beyond the tolerated share."""
    recent: tuple[int, int] = (0, 0)
    """Records and losses since the excess was last 0."""
    silence: int = 0
    usual_silence: float = 0.0
    incidents: int = 0
    open: dict[str, Alert] = {}
    since_deleted: int = 0

    def count(self, activity: Activity, seq: int, rules: GapRules) -> list[Alert]:
        labels = activity.labels if rules.is_whole else activity.labels + activity.defaults
        news = self._losses(activity, seq, rules.tolerated)
        news += self._silence(activity, labels, seq, rules.first_silence)
        if RETENTION in self.open:
            self.since_deleted += activity.records
            news += self.end(RETENTION, seq) if self.since_deleted >= RETENTION_LASTS else []
        total = self.total
        total.predictions += activity.predictions
        total.labels += labels
        if activity.classes and len(total.classes) < 2:
            total.classes = tuple(dict.fromkeys(total.classes + activity.classes))[:2]
            total.others += activity.others
            total.defaults += activity.defaults
            news += self._one_class(seq, awaits_default=rules.has_default and not total.defaults)
        return news

    def deleted(self, lost: Lost, seq: int) -> list[Alert]:
        """A further loss is added to one that is still open."""
        earlier, self.since_deleted = self.open.get(RETENTION), 0
        count = lost.count + ((earlier.lost or 0) if earlier else 0)
        message = (
            f"Retention deleted up to {count:,} messages before they were processed, so the error rate does not cover "
            f"them{'; the latest were' if earlier else ':'} {lost.where}. Raise the topics' retention."
        )
        self.begin(RETENTION, seq, seq, message)
        self.open[RETENTION] = structs.replace(
            self.open[RETENTION], message=message, lost=count, worse=earlier.worse + 1 if earlier else 0
        )
        return [self.open[RETENTION]]

    def _losses(self, activity: Activity, seq: int, tolerated: float) -> list[Alert]:
        if not (activity.lost or self.recent[0]):
            return []
        records = activity.lost - tolerated * activity.records
        labels = activity.lost_labels - tolerated * (activity.labels + activity.lost_labels)
        # Sparse labels would take long to work off their excess, so it also fades with the other records.
        labels -= tolerated * activity.records / 100
        self.excess = (_within_bounds(self.excess[0] + records), _within_bounds(self.excess[1] + labels))
        seen, lost = self.recent = (self.recent[0] + activity.records, self.recent[1] + activity.lost)
        if not any(self.excess):
            self.recent = (0, 0)
            return self.end(REJECTED, seq)
        if max(self.excess) < EXCESS_LOSSES:
            return []
        message = (
            f"{lost:,} of the last {max(seen, lost):,} records ({percent(lost / max(seen, lost))}) were lost, so the "
            f"error rate does not cover them. The latest was {activity.reason}."
        )
        return self.begin(REJECTED, seq, max(0, seq - (seen - lost)), message)

    def _silence(self, activity: Activity, labels: int, seq: int, first_silence: int) -> list[Alert]:
        if labels:
            faded = self.usual_silence - activity.predictions / SILENCE_MEMORY
            self.usual_silence, self.silence = max(faded, self.silence), 0
            return self.end(STOPPED, seq) if self.open else []
        self.silence += activity.predictions
        if seen := self.total.labels:
            spaced = self.total.predictions + activity.predictions - self.silence
            by_chance = spaced * (SILENCE_CHANCE ** (-1 / seen) - 1)
            if self.silence <= max(SHORTEST_SILENCE, by_chance, 2 * self.usual_silence):
                return []
            message = (
                f"No label has come for the last {self.silence:,} predictions, far longer than is usual here"
            )
        elif self.silence > first_silence and activity.due:
            message = f"No label has come for any of the {self.silence:,} predictions so far"
        else:
            return []
        advice = "so nothing checks the promise. Check what produces labels, and that they have the target's field."
        return self.begin(STOPPED, seq, max(0, seq - self.silence), f"{message}, {advice}")

    def _one_class(self, seq: int, awaits_default: bool) -> list[Alert]:
        total, labels = self.total, self.total.labels + self.total.defaults
        if len(total.classes) > 1:
            return self.end(ONE_CLASS, seq)
        only_positives = side_of(total.classes[0]) and 2 * labels < total.predictions
        suspect = total.others >= EXPECTED_OTHERS or only_positives or labels >= MANY_LABELS
        if awaits_default or labels < FEWEST_LABELS or not suspect:
            return []
        return self.begin(ONE_CLASS, seq, 0, one_class_message(labels, total.classes[0]))

    def begin(self, cause: str, seq: int, since: int, message: str) -> list[Alert]:
        if cause in self.open:
            return []
        self.incidents += 1
        identity = self.seed, KIND, cause, self.incidents, seq
        self.open[cause] = firing(KIND, identity, seq, since, message, cause=cause, scope=self.scope)
        return [self.open[cause]]

    def end(self, cause: str, seq: int) -> list[Alert]:
        return [resolved(self.open.pop(cause), seq, "back_to_normal")] if cause in self.open else []


def _within_bounds(excess: float) -> float:
    return min(max(excess, 0.0), EXCESS_LOSSES)
