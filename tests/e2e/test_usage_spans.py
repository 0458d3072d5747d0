"""A long history is summed ahead in spans, which must never change what a report says."""

import contextlib
import sqlite3
import time

import pytest

from harness import wait_until

JOBS = 40_000
SPACING = 100  # seconds from one job's start to the next
CONFIG = "[scheduler]\nkeep-history = {}\n[queue default]\n"


def query(agent, sql, *parameters):
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database:
        return database.execute(sql, parameters).fetchall()


def wait_for_sums(agent, spans):
    wait_until(lambda: query(agent, "SELECT count(accounts), count(*) FROM spans")
               == [(spans, spans + 1)], "every full span to have its sums")


@pytest.fixture
def long_history(start_agent):
    """Copies of a failed job, of which every thousandth ran for a day."""
    agent = start_agent(CONFIG.format("unlimited"))
    agent.wait_ended(agent.submit("false"))
    agent.stop()
    started = f"({int(time.time())} - 86400 - ({JOBS} - n) * {SPACING}) * 1000000"
    varied = {"id": "n", "job": "n", "last_id": "n", "started": started,
              "ended": f"{started} + CASE n % 1000 WHEN 0 THEN 86400 ELSE n % 250 END * 1000000",
              "ready": f"{started} - n % 70 * 1000000", "cpu_time": "n % 7 * 1000000",
              "user": "CASE n % 3 WHEN 0 THEN CAST(x'6ae9' AS TEXT) ELSE 'user' || (n % 3) END",
              "queue": "CASE n % 4 WHEN 0 THEN 'lab.a' WHEN 1 THEN 'lab.b' ELSE 'labs' END"}
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        for table in ("jobs", "attempts"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            database.execute(f"CREATE TEMP TABLE one_of_{table} AS SELECT * FROM {table}")
            database.execute(
                f"WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers"
                f" WHERE n < {JOBS}) INSERT INTO {table}"
                f" SELECT {', '.join(varied.get(name, name) for name in columns)}"
                f" FROM numbers, one_of_{table}")
    agent.start()
    wait_for_sums(agent, 2)
    return agent


def figures(agent, **filters):
    def flatten(prefix, value):
        if not isinstance(value, dict):
            return {prefix: value}
        return {key: each for name, member in value.items()
                for key, each in flatten((*prefix, name), member).items()}

    return flatten((), {(account["queue"], account["user"]): account
                        for account in agent.call("GetUsage", **filters)["usage"]})


def n_attempts(agent, **filters):
    return sum(account["attempts"] for account in agent.call("GetUsage", **filters)["usage"])


def test_sums_of_spans_equal_those_of_their_attempts(long_history):
    """A filter by name has every attempt read."""
    agent = long_history
    (first, last), = query(agent, "SELECT first_started / 1e6, last_ended / 1e6 FROM spans"
                                  " WHERE accounts NOT NULL AND job > 0")
    for filters in ({}, {"since": first, "until": last + 1}, {"since": first + 1},
                    {"until": last}, {"since": last}, {"until": first}, {"queue": "lab"},
                    {"queue": "lab.a", "user": "user1"}):
        summed = figures(agent, **filters)
        assert summed and summed == pytest.approx(figures(agent, name="*", **filters)), filters
    assert n_attempts(agent) == JOBS
    assert n_attempts(agent, queue="lab") == JOBS // 2 - 1
    assert n_attempts(agent, state="succeeded") == 0
    assert agent.call("GetUsage")["first_started"] == \
        query(agent, "SELECT min(started) / 1e6 FROM attempts")[0][0]


def test_sums_of_spans_follow_a_retry_and_pruning(long_history):
    agent = long_history
    agent.cli("retry", 1)
    agent.wait_ended(1)
    assert n_attempts(agent) == JOBS + 1

    agent.stop()
    agent.write_config(CONFIG.format("7d"))
    agent.start()
    wait_until(lambda: query(agent, "SELECT count(*) FROM spans") == [(2,)], "a span to be pruned",
               timeout=120)
    wait_for_sums(agent, 1)
    (kept,), = query(agent, "SELECT count(*) FROM attempts")
    assert 5000 < n_attempts(agent) == kept < 5500
