"""What was published is the truth. State that would say otherwise is brought into line with it.

That happens when other code rebuilds a key from the ordered log, and when a file replaces a live pipeline's state.
"""

import math
from collections.abc import Iterable
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, structs

from streamcp.conformal import Intervals, LabelSet, Prediction
from streamcp.engine.events import encode
from streamcp.engine.key_state import KeyState
from streamcp.engine.keys import Keys
from streamcp.engine.labels.held import Held
from streamcp.engine.labels.join import Join
from streamcp.monitors.alerts import Alert, resolved

Place = tuple[str, int]
"""A prediction's id and seq."""


class Published(Struct):
    """One key's latest events."""

    predictions: dict[Place, bytes] = {}
    settled: set[Place] = set()
    incidents: dict[str, Alert] = {}
    """Those that are open."""


def ended(incidents: Iterable[Alert]) -> list[Alert]:
    """For incidents whose monitors are gone."""
    in_order = sorted(incidents, key=lambda alert: (alert.key or "", alert.seq, alert.incident))
    return [resolved(structs.replace(alert, time=None), alert.seq, "restarted") for alert in in_order]


def adopt(keys: Keys, key: str | None, published: Published) -> None:
    """Give a rebuilt key the pending regions and the open incidents that were published. Nothing is put out."""
    waiting = {
        place: event for place, event in published.predictions.items() if place not in published.settled
    }
    if key not in keys.members and not (waiting or published.incidents):
        return
    state = keys.members.get(key) or keys.members.setdefault(key, keys.new_member(key))
    if keys.context.settings.joined and (waiting or state.join):
        state.join = state.join or Join(state)
        _adopt_pending(state, state.join, published, waiting)
    if published.predictions:
        state.seq, state.records = next(reversed(published.predictions))[1] + 1, state.records or 1
    state.reopen(list(published.incidents.values()))
    keys.deadlines.watch(state)


def _adopt_pending(state: KeyState, join: Join, published: Published, waiting: dict[Place, bytes]) -> None:
    first = min((seq for _, seq in published.predictions), default=math.inf)
    for number in list(join.pending):
        id, held = join.pending.read(number)
        place = id, held.prediction.seq
        if place in published.settled or (place[1] >= first and place not in waiting):
            join.pending.remove(id, number)

    def as_published(id: str, held: Held[Any]) -> Held[Any]:
        if (event := waiting.pop((id, held.prediction.seq), None)) is None or held.served:
            return held
        own = state.predictor.event(state.predictor.as_served(held.prediction), id, state.key, None)
        shown = _prediction(msgspec.json.decode(event))
        if _prediction(msgspec.json.decode(encode(own))) == shown:
            return held
        return structs.replace(
            held, prediction=state.predictor.as_served(held.prediction, shown), served=True
        )

    join.pending.rewrite(as_published)
    gives_outcomes = state.context.reader.default_label is not None
    for (id, _), event in waiting.items():  # not predicted here, or given the default here alone
        if id not in state.recent or (gives_outcomes and state.recent.get(id)[0] is None):
            shown = msgspec.json.decode(event)
            join.hold_served(id, _prediction(shown), shown["time"] and datetime.fromisoformat(shown["time"]))


def _prediction(event: dict[str, Any]) -> Prediction[Any]:
    regions = tuple(map(_region, event["regions"]))
    return Prediction(
        event["prediction"],
        regions,
        event["warming_up"],
        event["seq"],
        classes=tuple(event.get("p_values", ())),
    )


def _region(region: dict[str, Any]) -> Any:
    if "labels" in region:
        return LabelSet(region["epsilon"], tuple(region["labels"]), region["unbounded"])
    ends = [
        (-math.inf if low is None else low, math.inf if high is None else high)
        for low, high in region["intervals"]
    ]
    return Intervals(region["epsilon"], tuple(ends), region["unbounded"])


def take_over(
    keys: Keys, imported: Iterable[str | None], before: dict[str | None, KeyState], same_events: bool
) -> None:
    """Imported keys take over the predictions that are in flight from the keys that there were `before`.

    What the file holds as pending was never published here, or has been settled since, or is among those.
    Without `same_events`, keys and ids have changed their meaning, and nothing can be taken over.
    """
    for key in dict.fromkeys(
        [*imported, *(key for key, state in before.items() if same_events and state.records)]
    ):
        state = keys.members.get(key) or keys.members.setdefault(key, keys.new_member(key))
        old, own, state.join = before.get(key) if same_events else None, state.join, None
        if old and old.join:
            pending = map(own.pending.read, own.pending) if own and old.levels == state.levels else ()
            old.join.detach(but={(id, held.prediction.ticket) for id, held in pending})
            state.join = Join(state)
            state.join.load(
                msgspec.msgpack.decode(msgspec.msgpack.encode(old.join.parts(changed_only=False)))
            )
        if old:
            state.seq, state.records, state.recent = (
                max(state.seq, old.seq),
                max(state.records, old.records),
                old.recent,
            )
        keys.deadlines.watch(state)
