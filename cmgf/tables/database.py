"""The one DuckDB database. Paths, names and cells reach it as parameters, never as SQL."""

import tempfile
from functools import cache
from pathlib import Path

import duckdb
import pyarrow as pa


def connection() -> duckdb.DuckDBPyConnection:
    """A connection for one query, since two threads may not share one."""
    return _database().cursor().execute("SET enable_progress_bar = false")


def read_text(query: str, text: str, **parameters: object) -> pa.Table:
    """The result of a query that reads the file at `$path`, when that holds this text."""
    with tempfile.TemporaryDirectory(prefix="cmgf-") as folder:
        path = Path(folder, "block")
        path.write_bytes(text.encode())
        return connection().sql(query, params={"path": str(path), **parameters}).to_arrow_table()


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads nothing and counts time in UTC."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "threads": 1,
        }
    )
    database.execute("SET GLOBAL TimeZone = 'UTC'")
    return database
