"""grow_history.py DATABASE JOBS [--spread]: copies job 1 until a stopped agent has that many jobs.

With --spread the copies have many names, users, queues and waits, and lie evenly over the last 89
days, for which the queues also get every sample that is kept.

It is a program of its own so that the benchmark does not map SQLite, which would lower the agent's
proportional share of that library."""

import contextlib
import sqlite3
import sys
import time

DAY = 86400
SPREAD_SECONDS = 89 * DAY
QUEUES = 10
# Each step's seconds, and for how long it is kept, as in model/sample.c.
SAMPLE_STEPS = {10: 1800, 60: 3 * 3600, 600: 2 * DAY, 3600: 14 * DAY, 6 * 3600: SPREAD_SECONDS}


def spread_columns(jobs: int) -> dict[str, str]:
    earlier = f"({jobs} - copy) * {SPREAD_SECONDS * 10**6 // jobs}"
    return {"name": "'sweep-' || (copy * 7919 % 5000)", "user": "'user' || (copy % 50)",
            "queue": f"'team' || (copy % {QUEUES})", "last_id": "copy",
            "ready": f"ready - {earlier} - copy * 7919 % 3600 * 1000000",
            **{column: f"{column} - {earlier}" for column in ("submitted", "started", "ended")}}


def add_samples(database: sqlite3.Connection) -> None:
    n_figures = len(database.execute("PRAGMA table_info(samples)").fetchall()) - 4
    now = int(time.time())
    database.executemany(
        f"INSERT OR IGNORE INTO samples VALUES (?, ?, ?, ?{', abs(random() % 99999)' * n_figures})",
        ((step * 10**6, queue, number * step * 10**6, (number + 1) * step * 10**6)
         for step, kept in SAMPLE_STEPS.items()
         for queue in ("", *(f"team{each}" for each in range(QUEUES)))
         for number in range((now - kept) // step, now // step)))


def copy_rows(database: sqlite3.Connection, table: str, jobs: int, spreads: bool) -> None:
    columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
    key = "id" if table == "jobs" else "job"
    if key not in columns:
        return
    varied = {key: "copy", "token": "lower(hex(randomblob(16)))",
              **(spread_columns(jobs) if spreads else {})}
    database.execute(
        "WITH RECURSIVE copies(copy) AS (SELECT 2 UNION ALL SELECT copy + 1 FROM copies"
        f" WHERE copy < {jobs}), original AS MATERIALIZED (SELECT * FROM {table} WHERE {key} = 1)"
        f" INSERT INTO {table} SELECT {', '.join(varied.get(name, name) for name in columns)}"
        " FROM copies CROSS JOIN original")


def main() -> None:
    spreads = sys.argv[3:] == ["--spread"]
    with contextlib.closing(sqlite3.connect(sys.argv[1])) as database:
        database.execute("PRAGMA journal_mode = DELETE")
        tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (table,) in tables:
            copy_rows(database, table, int(sys.argv[2]), spreads)
        if spreads:
            add_samples(database)
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


if __name__ == "__main__":
    main()
