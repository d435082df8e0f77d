"""Asking DuckDB's sniffer about a sample of text."""

import tempfile
from pathlib import Path
from typing import NamedTuple


class Sniffed(NamedTuple):
    separator: str
    title_lines: int
    columns: int


def sniffed(text: str, option: str = "strict_mode") -> Sniffed | None:
    """`option` is the switch of `sniff_csv` to turn on. None if the sniffer makes nothing of the text."""
    import duckdb  # slow to import, and a clean file does without it

    no_extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config={**no_extensions, "threads": 1}) as db,
    ):
        path = Path(folder, "sample.csv")
        path.write_bytes(text.encode(errors="replace"))
        query = f"""SELECT Delimiter, SkipRows, len(Columns)
            FROM sniff_csv(?, header = true, quote = '"', escape = '"', comment = '', {option} = true)"""
        try:
            row = db.execute(query, [str(path)]).fetchone()
        except duckdb.Error:
            return None
    return None if row is None else Sniffed(*row)
