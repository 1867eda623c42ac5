"""The one DuckDB connection. Paths, names and cells reach it as parameters, never as SQL."""

from functools import cache

import duckdb


@cache
def connection() -> duckdb.DuckDBPyConnection:
    """An in-memory database that downloads nothing and counts time in UTC."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "threads": 1,
        }
    )
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    return database
