"""Whose mistake it is decides what happens: a refusal at the start, a stop, or one rejected record."""


class Refused(Exception):
    """The usage, settings or input cannot work. The message names the cause."""


class Stopped(Exception):
    """Going on would lose or corrupt something. The message names the cause and the way out."""


class Unusable(Exception):
    """One record cannot be used. It is rejected, and the stream goes on.

    It is `harmless` if nothing is lost by that, as with a delete or an exact repeat.
    """

    def __init__(self, reason: str, message: str, repeat: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.harmless = repeat or reason == "no_row"
