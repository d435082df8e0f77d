"""How many of a message's entries to handle before the worker looks at the clock again."""

from streamcp.kafka.wire import BATCH_ENTRIES

SLICE_SECONDS = 0.1  # half of the default commit interval
# A slow model's records may alternate with runs of quick ones, such as labels, so a high cost fades slowly.
HALF_LIFE_ENTRIES = 256


class Slicing:
    """Starts with single entries, since nothing is known of the model, and reaches whole messages if it is fast."""

    def __init__(self) -> None:
        self._entry_seconds = SLICE_SECONDS

    @property
    def size(self) -> int:
        return max(1, round(SLICE_SECONDS / self._entry_seconds))

    def note(self, entries: int, seconds: float) -> None:
        if entries:
            faded = self._entry_seconds * 0.5 ** (entries / HALF_LIFE_ENTRIES)
            self._entry_seconds = max(seconds / entries, faded, SLICE_SECONDS / BATCH_ENTRIES)
