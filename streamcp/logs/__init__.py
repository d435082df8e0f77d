"""Reading event logs, and writing results."""

__all__: list[str] = []
