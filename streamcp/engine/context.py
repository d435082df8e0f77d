"""What all of an engine's keys share. None of it decides a key's output."""

from collections import Counter

from streamcp.engine.controls import Activity, Item
from streamcp.engine.gaps.monitor import GapRules
from streamcp.engine.lags import LagNames
from streamcp.engine.tape import Tape
from streamcp.monitors.unjudged import material_share
from streamcp.records.reader import Reader
from streamcp.records.reading import Reading
from streamcp.settings import Settings
from streamcp.settings.sections import BLEND_OR_LINEAR, seconds

# Predictions that may pass before a first label: where it should be in the record, and where it may be late or rare.
FIRST_SILENCE_INLINE, FIRST_SILENCE = 500, 2000
KEY_LOSSES = 0.5  # the share of one key's records at which it alerts by itself, beside the pipeline's alert


class Context:
    def __init__(self, settings: Settings, secret: bytes | None) -> None:
        self.secret = secret
        self.counters: Counter[str] = Counter()
        # Items for a stage, which whoever drives the engine must pass on. Each one's record has its key set.
        self.forwarded: list[tuple[str, Item]] = []
        self.tape = Tape(settings)
        # When the records in hand entered the ordered log, in epoch seconds. A file has no such time.
        self.arrival: float | None = None
        # Whether a wait ends only by an `Expire` from the driver, which first reads all that may be on time.
        self.defers_expiry = False
        self.overdue: set[str | None] = set()  # the keys that are waiting for one
        self.heeds_answers = True  # or other settings are being tried, and make their own regions
        self.activity = Activity()  # of all these keys, since it was last sent on
        self.adopt(settings)

    def time_for_lags(self, example: Reading) -> float | None:
        return example.time.timestamp() if self.lags and self.lags.durations and example.time else None

    def adopt(self, settings: Settings) -> None:
        if settings.conformal.levels != self.tape.epsilons:
            self.tape = Tape(settings)
        self.settings, self.levels = settings, self.tape.epsilons
        self.in_order = settings.settles_in_order
        self.reader = Reader(settings)
        self.tape.tune(settings)
        self.is_served = settings.is_served
        self.is_fitted, self.has_spread = bool(settings.fitting), bool(settings.spread_fields)
        self.lineup = settings.prediction_name, settings.fields.challengers
        self.lags = LagNames(settings.fields.lags) if settings.fields.lags else None
        self.tells_apart = bool(settings.category_field or settings.fields.model_version)
        plain_model = self.is_served or settings.model.kind in BLEND_OR_LINEAR
        looks_at_each = (
            self.lags
            or self.tells_apart
            or settings.limits.key_idle
            or settings.classifies
            or self.is_fitted
            or settings.fields.challengers
        )
        self.flags = settings.flags_anomalies
        self.allows_stretches = plain_model and not (looks_at_each or settings.exact or self.flags)
        self.has_own_model = not (self.is_served or settings.exact or self.flags)
        self.classifies = settings.classifies
        self.watches_fleet = bool(settings.fields.key) and settings.monitor.fleet
        self.limits = settings.limits
        self.wait = None if settings.labels.wait is None else seconds(settings.labels.wait)
        self.grace = seconds(settings.labels.grace)
        self.idle = None if settings.limits.key_idle is None else seconds(settings.limits.key_idle)
        # The shortest time after which a quiet key has something to do.
        # Where the end of a wait gives no outcome, hurrying it could only lose a label.
        self.ends_quiet_waits = bool(settings.fields.key) and (
            settings.labels.default is not None or self.in_order
        )
        self.patience = self.wait if self.ends_quiet_waits else self.idle
        self.by_id = settings.finds_keys_by_id
        self.pipeline_rules = self.key_rules = GapRules(
            material_share(settings.conformal.levels),
            FIRST_SILENCE if settings.joined else FIRST_SILENCE_INLINE,
            has_default=settings.labels.default is not None,
        )
        if settings.fields.key:
            self.key_rules = GapRules(KEY_LOSSES, FIRST_SILENCE, is_whole=False)
