"""Answering in another process, from copies of the keys' calibrations, and taking those answers back in.

A key exports its calibration. A `Server` holds the latest export of each, and rehearses predictions on them. It
adds the whole rehearsal to the record, so the key can issue that very region, and learn from it as from one of its
own. The rehearsal's ticket says how many labels its copy had seen, so a stale copy counts as a delay.
"""

import base64
import math
import uuid
import zlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import structs

from streamcp.conformal import Intervals, LabelSet, Prediction, checks
from streamcp.conformal.fitting.options import Given
from streamcp.conformal.levels import Levels
from streamcp.engine.events import PredictionEvent, encode
from streamcp.engine.predictors.predictor import Rehearser, new_predictor
from streamcp.engine.state.snapshot import seal, unseal
from streamcp.errors import Unusable
from streamcp.features import NO_FEATURES
from streamcp.records.layout import ANSWERED
from streamcp.records.reader import Reader
from streamcp.records.reading import Reading, Unread
from streamcp.records.record import Record
from streamcp.settings import Settings
from streamcp.settings.changes import LEVELS, with_values

_pack = msgspec.msgpack.Encoder().encode
_DECODERS = msgspec.msgpack.Decoder(Prediction[Intervals]), msgspec.msgpack.Decoder(Prediction[LabelSet])


class Answer(Prediction[Any], frozen=True, kw_only=True):
    """A `Prediction` from a `kafka.Reader`. Its classes are text, as in the pipeline's events."""

    event: PredictionEvent
    staleness: float = math.inf
    """How many seconds the calibration is behind the pipeline. Infinite until the pipeline has been heard from."""

    @property
    def id(self) -> str:
        """For its label. It is made up if the record had none."""
        return self.event.id

    @property
    def key(self) -> str | None:
        return self.event.key

    def as_dict(self) -> dict[str, Any]:
        """As the predictions topic will have it, with `staleness` in the place of `seq`."""
        fields: dict[str, Any] = msgspec.json.decode(encode(self.event))
        del fields["seq"]
        return fields | {"staleness": self.staleness if self.staleness < math.inf else None}


def exported(predictor: Any, levels: Levels) -> bytes:
    return seal([levels, predictor.parts(None)])


def adopted(
    reading: Reading, own: Prediction[Any], predictor: Rehearser, classifies: bool
) -> Prediction[Any]:
    """The prediction that was served for this record, in the place of the key's `own`."""
    try:
        answered: Prediction[Any] = _DECODERS[classifies].decode(
            base64.b64decode(reading.cell(ANSWERED), validate=True)
        )
        levels = checks.levels([region.epsilon for region in answered.levels])
        fits = (answered.point, answered.category) == (own.point, own.category) and predictor.is_sound(
            answered
        )
    except (ValueError, TypeError):
        fits = False
    if not fits:
        raise Unusable(
            "not_a_region",
            f"{ANSWERED}: not what a streamcp.kafka.Reader with these settings gave for this record",
        )
    if levels != predictor.calibrator.epsilons:
        answered = predictor.releveled(answered, levels)
    extras = answered.extras and structs.replace(
        answered.extras, groups=own.extras.groups if own.extras else (), repairs=own.repairs
    )
    return predictor.adopted(structs.replace(answered, point=own.point, seq=own.seq, x=None, extras=extras))


class Server:
    """Any number of threads may call `answer`, beside one that calls `load`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self._reader, self._is_fitted = settings, Reader(settings), bool(settings.fitting)
        self._predictors: dict[str | None, Rehearser] = {}
        self._fresh = self._new_predictor(settings)

    @staticmethod
    def _new_predictor(settings: Settings) -> Any:
        predictor = new_predictor(settings, settings.seed)
        predictor.retune(settings)
        return predictor

    def warm_up(self) -> None:
        """Load the kernels now, and not in the first request."""
        supplied = 0.5 if self.settings.classifies else 0.0
        self._fresh.rehearse(NO_FEATURES, supplied, None, 0, Given())

    def load(self, key: str | None, export: bytes | None) -> None:
        if export is None:
            self._predictors.pop(key, None)
            return
        stored, parts = unseal("a key's calibration", export)
        levels = self.settings.conformal.levels
        is_current = tuple(stored) == levels
        predictor = self._new_predictor(
            self.settings if is_current else with_values(self.settings, {LEVELS: stored})
        )
        predictor.load(parts, None)
        if not is_current:
            predictor.relevel(levels)
        self._predictors[key] = predictor

    def read(self, values: Mapping[str, Any]) -> Reading:
        """Raises `Unusable`."""
        reading = self._reader.read([Record("", dict(values))], contents=False).each()[0]
        if isinstance(reading, Unread):
            raise reading.error
        return reading

    def answer(self, values: Mapping[str, Any], staleness: float) -> tuple[Answer, bytes]:
        """Also gives the record to publish. Raises `Unusable`."""
        reader = self._reader
        flat, layout, key, own_id, time = reader.example(Record("", dict(values)))
        id, predictor = own_id or uuid.uuid4().hex, self._predictors.get(key, self._fresh)
        given = reader.given(flat.__getitem__, layout, time) if self._is_fitted else Given(time)
        category = layout.category and reader.values.name(layout.category, flat[layout.category])
        # Its seq is not known yet, so the id numbers its random draws.
        number = zlib.crc32(id.encode(errors="replace"))
        own = predictor.rehearse(NO_FEATURES, reader.supplied(flat, layout), category, number, given)
        event: Any = predictor.event(own, id, key, time)
        answer = Answer(
            *(event.prediction, event.regions, own.warming_up, number, category),
            classes=tuple(event.p_values) if own.classes else (),
            class_p_values=own.class_p_values,
            class_probabilities=own.class_probabilities,
            extras=own.extras,
            event=event,
            staleness=staleness,
        )
        kept = {source: flat[source] for source in layout.kept}
        if own_id is None:
            kept[(layout.id or ["id"])[0] or "id"] = id
        kept[ANSWERED] = base64.b64encode(_pack(own)).decode()
        return answer, Record("", kept).as_bytes()
