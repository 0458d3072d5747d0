"""grow_history.py DATABASE JOBS: copies the rows of job 1 until a stopped agent has that many jobs.

It is a program of its own so that the benchmark does not map SQLite, which would lower the agent's
proportional share of that library."""

import contextlib
import sqlite3
import sys


def copy_rows(database: sqlite3.Connection, table: str, jobs: int) -> None:
    columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
    key = "id" if table == "jobs" else "job"
    if key not in columns:
        return
    varied = {key: "copy", "token": "lower(hex(randomblob(16)))"}
    database.execute(
        "WITH RECURSIVE copies(copy) AS (SELECT 2 UNION ALL SELECT copy + 1 FROM copies"
        f" WHERE copy < {jobs}), original AS MATERIALIZED (SELECT * FROM {table} WHERE {key} = 1)"
        f" INSERT INTO {table} SELECT {', '.join(varied.get(name, name) for name in columns)}"
        " FROM copies CROSS JOIN original")


def main() -> None:
    with contextlib.closing(sqlite3.connect(sys.argv[1])) as database:
        database.execute("PRAGMA journal_mode = DELETE")
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            copy_rows(database, table, int(sys.argv[2]))
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


if __name__ == "__main__":
    main()
