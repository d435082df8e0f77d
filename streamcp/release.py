"""Which release this is. Stored state and the ordered log record it."""

__version__ = "1.1.0"
