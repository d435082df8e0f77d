"""Reading Parquet. DuckDB writes each row as JSON, so times become ISO text and structs become objects."""

import glob
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from streamcp.errors import Refused
from streamcp.records.record import Record
from streamcp.settings import Settings

MAGIC = b"PAR1"
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "temp_directory": "",
}
_ROWS = """
    SELECT to_json("the row")
    FROM (SELECT * {} FROM read_parquet(?, hive_partitioning = false)) AS "the row"
"""
_INDEX = "__index_level_0__"  # pandas' row index, which would pass for a feature


def records(stream: io.BufferedReader, positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    if stream.seekable():
        yield from _rows(Path(stream.name), positions)
        return
    # Parquet's index is at its end, so what is piped or compressed goes to the disk first.
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "log.parquet")).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield from _rows(path, positions)


def _rows(path: Path, positions: Iterator[str]) -> Iterator[Record]:
    import duckdb

    exactly = [glob.escape(str(path.absolute()))]
    try:
        with duckdb.connect(config=_CONFIG) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            columns = database.execute("SELECT name FROM parquet_schema(?)", exactly).fetchall()
            database.execute(_ROWS.format(f"EXCLUDE ({_INDEX})" if (_INDEX,) in columns else ""), exactly)
            while rows := database.fetchmany(256):
                for (text,) in rows:
                    yield Record(next(positions), None, text.encode())
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise Refused(f"the Parquet data is damaged or cut short ({cause})") from None
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise
