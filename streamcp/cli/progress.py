"""A progress bar, for terminals only."""

import sys
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from streamcp.summary.summary import Summary

Batch = TypeVar("Batch")


def with_progress(
    batches: Iterable[Batch], summary: Summary, share_done: Callable[[], float]
) -> Generator[Batch, None, None]:
    """Pass the batches on. Close the result to put the terminal right, if you stop early."""
    if not sys.stderr.isatty():
        yield from batches
        return
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("starting; the first run compiles its kernels", total=1.0)
        for batch in batches:
            # Reading is done before the first batch of a sorted log, so the bar never claims to be full.
            bar.update(task, completed=min(share_done(), 0.99), description=f"{summary.records:,} records")
            yield batch
