"""Reading Parquet. DuckDB writes each row as JSON, so times become ISO text and structs become objects.

Fetching values in place of JSON is no faster, and would change the text that `feed` sends and a rejection keeps.

A dictionary lets a tiny file repeat a huge cell, and DuckDB writes 2,048 rows at a time. So each row is weighed first,
which copies nothing. A light one is written at once, heavy ones are fetched a few at a time, and a huge one never is.
"""

import glob
import io
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamcp.errors import Refused
from streamcp.formats.json_lines import most_held, too_large
from streamcp.records.record import Record
from streamcp.settings import Settings

MAGIC = b"PAR1"
_CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "temp_directory": "",
}
_AT_ONCE = 2048  # DuckDB's vector
_BATCH_BYTES = 32 * 2**20  # it holds a few copies of a batch, and an escaped character takes up to six bytes
# DuckDB copies a cell within a list for each row, before it can be weighed. So it gets this much memory, and
# room for a few copies of the largest row group as it is stored.
_BASE_MEMORY, _COPIES = 512 * 2**20, 4
_GROUP_BYTES = "SELECT sum(total_uncompressed_size) FROM parquet_metadata(?) GROUP BY row_group_id"
_INDEX = "__index_level_0__"  # pandas' row index, which would pass for a feature


def records(stream: io.BufferedReader, positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    if stream.seekable():
        yield from _records(Path(stream.name), positions, settings)
        return
    # Parquet's index is at its end, so what is piped or compressed goes to the disk first.
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "log.parquet")).open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield from _records(path, positions, settings)


def database() -> Any:
    import duckdb

    return duckdb.connect(config=_CONFIG).execute(
        "SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'"
    )


def _records(path: Path, positions: Iterator[str], settings: Settings) -> Iterator[Record]:
    import duckdb

    try:
        with database() as session:
            for text in _texts(session, glob.escape(str(path.absolute())), most_held(settings)):
                position = next(positions)
                yield Record(position, None, text.encode()) if text else too_large(position, "", settings)
    except duckdb.OutOfMemoryException:
        raise Refused(
            "the Parquet data has cells too large to read past; leave out the column that holds them"
        ) from None
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise Refused(f"the Parquet data is damaged or cut short ({cause})") from None
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):  # how DuckDB reports Ctrl-C
            raise KeyboardInterrupt from None
        raise


def _texts(database: Any, path: str, most: int) -> Iterator[str | None]:
    """Each row as JSON, or None if it weighs more than `most`."""
    largest = max((size for (size,) in database.execute(_GROUP_BYTES, [path]).fetchall()), default=0)
    database.execute(f"SET memory_limit = '{_BASE_MEMORY + _COPIES * largest}B'")
    described = database.execute(
        "FROM read_parquet(?, hive_partitioning = false) LIMIT 0", [path]
    ).description
    # By number, since a column may have the name of DuckDB's own file_row_number.
    source = f"read_parquet(?, hive_partitioning = false) AS t({', '.join(f'c{n}' for n in range(len(described)))})"
    columns = [(f"c{n}", name, kind) for n, (name, kind, *_) in enumerate(described) if name != _INDEX]
    row = f"to_json(struct_pack({', '.join(f'{quoted(name)} := {cell}' for cell, name, _ in columns)}))"
    weight, light = (
        _total([_weight(cell, kind) for cell, _, kind in columns]),
        min(most, _BATCH_BYTES // _AT_ONCE),
    )
    heavy = f"SELECT CASE WHEN {weight} <= {most} THEN {row} END FROM {source} WHERE file_row_number BETWEEN ? AND ?"
    database.execute(f"SELECT {weight}, CASE WHEN {weight} <= {light} THEN {row} END FROM {source}", [path])
    first, aside = 0, database.cursor()
    while rows := database.fetchmany(_AT_ONCE):
        at = 0
        while at < len(rows):
            if rows[at][1] or rows[at][0] > most:
                yield rows[at][1]
                at += 1
                continue
            start, size = at, 0
            while at < len(rows) and size < _BATCH_BYTES:
                size, at = size + (rows[at][0] if rows[at][0] <= most else 0), at + 1
            yield from (
                text for (text,) in aside.execute(heavy, [path, first + start, first + at - 1]).fetchall()
            )
        first += len(rows)


def _weight(cell: str, kind: Any, depth: int = 0) -> str:
    """SQL for a lower bound on the bytes of a cell's JSON. A number counts only as an item of a list."""
    if kind.id in ("varchar", "blob"):
        return f"{'strlen' if kind.id == 'varchar' else 'octet_length'}({cell})"
    if kind.id == "struct":
        fields = [_weight(f"({cell}).{quoted(name)}", inner, depth) for name, inner in kind.children]
        names = sum(len(name) for name, _ in kind.children)
        return _total([*fields, f"CASE WHEN {cell} IS NOT NULL THEN {names} END"])
    if kind.id in ("list", "array", "map"):
        lists = [f"map_keys({cell})", f"map_values({cell})"] if kind.id == "map" else [cell]
        item = f"item{depth}"
        return _total(
            [
                f"len({items}) + coalesce(list_sum([{_weight(item, inner, depth + 1)} FOR {item} IN {items}]), 0)"
                for items, (_, inner) in zip(lists, kind.children, strict=False)
            ]
        )
    return f"strlen({cell}::VARCHAR)" if kind.id == "variant" else "0"


def _total(terms: list[str]) -> str:
    """As a list, because a chain of additions would pass DuckDB's limit on depth."""
    return f"list_sum([{', '.join(['0', *(term for term in terms if term != '0')])}])::BIGINT"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
