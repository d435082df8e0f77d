"""The events that leave the engine. docs/events.md describes their JSON."""

import base64
from datetime import datetime
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from streamcp.conformal.prediction import Prediction
from streamcp.conformal.regions import Intervals, LabelSet
from streamcp.monitors.alerts import Alert
from streamcp.records.record import Record

CHANNELS = ("predictions", "outcomes", "alerts", "rejected")
PREDICTIONS, OUTCOMES, ALERTS, REJECTED = range(len(CHANNELS))
REASONS = (
    *("invalid_json", "not_an_object", "invalid_csv", "wrong_field_count", "invalid_text"),
    *("no_row", "invalid_avro", "invalid_protobuf", "unknown_schema", "invalid_key"),
    *("too_large", "too_deep", "too_long", "too_many_features", "too_many_categories", "too_many_classes"),
    *("not_a_number", "out_of_range", "not_a_time", "not_a_name"),
    *("not_a_probability", "unknown_class", "unmatched_class"),
    *("missing_id", "missing_target", "missing_prediction", "missing_chance", "not_a_region"),
    *("duplicate", "late_label", "unmatched_label", "ambiguous_label", "model_error"),
)
COUNTERS = (
    *("expired", "defaulted", "not_held", "labels_unmatched", "ids_forgotten", "keys_expired"),
    *("values_dropped", "ids_reused", "times_distrusted"),
    *(
        "quantiles_crossed",
        "spreads_zero",
        "spreads_missing",
        "labels_out_of_bounds",
        "challenger_values_skipped",
    ),
)
# With its escapes, this much of a rejected record still fits in a Kafka message of 8 MB.
KEPT_BYTES = 1_048_576


class IntervalEvent(Struct, gc=False):
    id: str
    key: str | None
    seq: int
    time: datetime | None
    prediction: float
    warming_up: bool
    regions: tuple[Intervals, ...]
    quantiles: dict[str, float | None] | UnsetType = UNSET
    exceeds: dict[str, float | None] | UnsetType = UNSET
    borrowed: bool | UnsetType = UNSET


class SetEvent(Struct, gc=False):
    id: str
    key: str | None
    seq: int
    time: datetime | None
    prediction: str | None
    warming_up: bool
    p_values: dict[str, float]
    confidence: float | None
    credibility: float | None
    regions: tuple[LabelSet, ...]
    decision: str | UnsetType | None = UNSET
    probabilities: dict[str, float] | UnsetType = UNSET
    automated: bool | UnsetType = UNSET
    borrowed: bool | UnsetType = UNSET


class AnomalyEvent(Struct, gc=False):
    id: str
    key: str | None
    seq: int
    time: datetime | None
    score: float
    p_value: float
    flagged: bool
    warming_up: bool


PredictionEvent = IntervalEvent | SetEvent | AnomalyEvent


def interval_event(
    prediction: Prediction[Intervals], id: str, key: str | None, time: datetime | None
) -> IntervalEvent:
    return IntervalEvent(
        id, key, prediction.seq, time, prediction.point, prediction.warming_up, prediction.levels
    )


def set_event(prediction: Prediction[LabelSet], id: str, key: str | None, time: datetime | None) -> SetEvent:
    p_values, confidence, credibility = prediction.p_values, prediction.confidence, prediction.credibility
    seq, point, warming_up = prediction.seq, prediction.point, prediction.warming_up
    return SetEvent(
        id, key, seq, time, point, warming_up, p_values, confidence, credibility, prediction.levels
    )


class OutcomeEvent(Struct, gc=False):
    id: str
    key: str | None
    seq: int
    y: Any
    score: float
    p_value: float | None
    missed: tuple[float, ...]
    chance: float | UnsetType = UNSET
    out_of_bounds: bool | UnsetType = UNSET


class Rejection(Struct, omit_defaults=True):
    position: str
    reason: str
    message: str
    record: str
    record_base64: str | None = None
    truncated: bool = False
    topic: str | None = None

    @classmethod
    def of(cls, record: Record, reason: str, message: str) -> "Rejection":
        raw = record.as_bytes()
        kept = raw[:KEPT_BYTES]
        text = kept.decode(errors="replace")
        exact = None if text.encode() == kept else base64.b64encode(kept).decode()
        return cls(record.position, reason, message, text, exact, len(raw) > len(kept), record.topic)


class Output(Struct, gc=False):
    """An event, and the file or topic that it belongs in."""

    channel: int
    event: PredictionEvent | OutcomeEvent | Alert | Rejection

    def to_json(self) -> bytes:
        return encode(self.event)


_ENCODER = msgspec.json.Encoder()
encode, encode_lines = _ENCODER.encode, _ENCODER.encode_lines
