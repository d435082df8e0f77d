"""Replacing a model that has got worse by a fresh one, once that has shown itself to be better.

A change can leave a model with more to unlearn than a new one has to learn. So when a key's losses rise, a rival starts
from nothing, with its own calibration. It rehearses each prediction and learns each label, and none of that is put out.
If its rehearsed predictions are clearly better, and still are when a brief fault would be over, it takes over with
regions that are already calibrated. Otherwise it is dropped.

The watch on the losses is apart from the key's monitors, which run later, on the tape. A key's next prediction cannot
wait for them.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from streamcp.conformal import Prediction
from streamcp.conformal.fitting.options import Given
from streamcp.engine.predictors.calibrated import Calibrated, loss_of
from streamcp.engine.state.snapshot import MODEL_CODE
from streamcp.errors import Unusable
from streamcp.features import Features
from streamcp.monitors import Alert, losses
from streamcp.monitors.alerts import firing, percent, resolved

KIND = "model_renewed"
MARGIN = 0.15  # a rival that is better by less would not repay what the old model knows of rare cases
SHORTEST, LONGEST = 500, 3000  # labels in a trial: a fault that ends within the first causes no swap
CLEAR = math.log(10_000)  # the evidence for a swap
MOST_EVIDENCE = CLEAR + 4  # so that what a rival won during a fault is soon lost after it
NORMAL = 1.2  # times the losses from before the alarm: a model within that needs no rival


class Renewal:
    __slots__ = ("_since", "_test", "renewed_at", "rival", "watch")

    def __init__(self) -> None:
        self.watch = bytearray(8 * losses.WATCH_SIZE)
        self.rival: Any = None
        self.renewed_at = 0  # earlier seqs were predicted by a model that has gone
        self._since = 0  # the rival's first seq
        self._test: losses.PairedTest | None = None

    def rehearse(self, issued: Prediction[Any], features: Features, time: datetime | None) -> Any:
        """What the rival would have issued. None if there is none, or it cannot say."""
        if self.rival is not None:
            with suppress(Unusable):
                given = Given(time, groups=issued.extras.groups if issued.extras else ())
                return self.rival.rehearse(features, None, issued.category, issued.seq, given)
        return None

    def review(
        self,
        loss: float,
        rehearsal: Any,
        features: Features,
        y: Any,
        chance: float | None,
        now: int,
        fresh: Callable[[], Calibrated | None],
    ) -> bool:
        """Take the loss of an issued prediction, when `now` is the next seq. Returns whether the rival has won."""
        has_worsened = losses.has_worsened.call(self.watch, loss)
        if (test := self._test) is not None:
            if rehearsal is not None and rehearsal.seq >= self._since:
                with suppress(Unusable):
                    own = loss_of(rehearsal, y, self.rival.review(rehearsal, features, y, chance))
                    evidence = test.take(loss, own, MARGIN, MOST_EVIDENCE)
                    if test.count >= SHORTEST and evidence >= CLEAR:
                        return True
            is_needless = (
                has_worsened or test.first <= NORMAL * memoryview(self.watch).cast("d")[losses.BEFORE]
            )
            is_behind = test.count >= SHORTEST and test.second >= test.first
            if (is_behind and is_needless) or test.count >= LONGEST:
                self.drop_rival()
        if has_worsened and self.rival is None and (rival := fresh()):
            self.rival, self._since, self._test = rival, now, losses.PairedTest()
        return False

    def drop_rival(self) -> None:
        self.rival = self._test = None

    def promote(self, seed: int, now: int) -> tuple[Any, list[Alert]]:
        """The rival, and the news of it: an incident that ends as it opens."""
        rival, test = self.rival, self._test or losses.PairedTest()
        message = (
            f"The model's errors changed at about event {self._since:,}, so a fresh one began to learn beside it. "
            f"Of late its errors have been {percent(max(0.0, 1 - test.second / test.first))} smaller, so it predicts "
            f"from event {now:,} on. Nothing needs doing, unless that change was a fault in the data."
        )
        alert = firing(KIND, (seed, KIND, now), now - 1, min(self._since, now - 1), message)
        self.drop_rival()
        self.watch, self.renewed_at = bytearray(len(self.watch)), now
        return rival, [alert, resolved(alert, now - 1, "new_level")]

    def state(self, secret: bytes | None) -> dict[str, Any]:
        rival = self.rival and self.rival.parts(secret)
        return {
            "watch": self.watch,
            "at": self.renewed_at,
            "since": self._since,
            "test": self._test,
            "rival": rival,
        }

    def restore(self, state: dict[str, Any], fresh: Callable[[], Any], secret: bytes | None) -> None:
        self.watch, self.renewed_at, self._since = bytearray(state["watch"]), state["at"], state["since"]
        if state["rival"] and (rival := fresh()):
            state["rival"].pop(MODEL_CODE, None)  # the key's own model answers for that
            rival.load(state["rival"], secret)
            self.rival, self._test = rival, msgspec.convert(state["test"], losses.PairedTest)
