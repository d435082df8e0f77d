"""Starting a key, or a part of it, afresh."""

from typing import Literal

from streamcp.engine.events import Output
from streamcp.engine.features import FeatureTypes
from streamcp.engine.streams import Streams

Reset = Literal["key", "model", "monitors"]


def reset(streams: Streams, key: str | None, what: Reset, out: list[Output]) -> None:
    """Each kind restarts the monitors, whose past errors say nothing of a new model's."""
    stream = streams.members[key]
    if what == "key":
        stream.close(out, settle=False)
        del streams.members[key]
        return
    stream.restart_monitors(None, out)
    stream.announce(stream.gaps.restart(stream.seq), None, out)
    if what == "model":
        stream.forecaster.reset_model(streams.context.settings)
        stream.features = FeatureTypes()
