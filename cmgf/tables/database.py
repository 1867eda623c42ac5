"""The one DuckDB database. Paths, names and cells reach it as parameters, never as SQL."""

from functools import cache

import duckdb


def connection() -> duckdb.DuckDBPyConnection:
    """A connection for one query, since two threads may not share one."""
    return _database().cursor().execute("SET enable_progress_bar = false")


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
