"""Outside use in capsched usage."""

import contextlib
import csv
import sqlite3
import time

import pytest

HOUR = 3600 * 10**6


def store(agent, *rows):
    """Each row is an hour of 2 CPUs, 1G and a GPU."""
    agent.stop()
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        for hours_ago, is_unit, name, queue in rows:
            started = int(time.time() * 10**6 - hours_ago * HOUR)
            database.execute("INSERT INTO outside_use VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                             (started, is_unit, name, queue, started + HOUR, 2 * HOUR,
                              3600 << 20, HOUR))
    agent.start()


def cpu_hours(agent, *options):
    return {(each["queue"], each["user"] or each["unit"]): each["outside_seconds"]["cpus"] / 3600
            for each in agent.json("usage", *options)}


def test_usage_shows_those_who_never_submitted_a_job(start_agent):
    agent = start_agent("[scheduler]\nkeep-history = 1d\n[queue a]\n[queue b]\n")
    assert "OUTSIDE" not in agent.cli("usage").stdout
    store(agent, (48, 0, "ann", "a"), (10, 0, "ann", "a"), (2, 0, "ann", "a"),
          (2, 1, "hub.slice", "a"), (2, 0, "ben", ""))
    assert cpu_hours(agent) == {("a", "ann"): 4, ("a", "hub.slice"): 2, (None, "ben"): 2}
    assert cpu_hours(agent, "--by", "queue", "-q", "a") == {("a", None): 6}
    assert cpu_hours(agent, "-u", "ann", "--since", "90m") == \
        {("a", "ann"): pytest.approx(1, abs=0.1)}
    assert not cpu_hours(agent, "--state", "failed")
    [row] = csv.DictReader(agent.cli("usage", "--csv", "-u", "ben").stdout.splitlines())
    assert [float(row[key]) for key in ("attempts", "cpu_hours", "outside_cpu_hours",
                                        "outside_memory_gib_hours", "outside_gpu_hours")] == \
        [0, 0, 2, 1, 1]
    assert "OUTSIDE CPU-H" in agent.cli("usage").stdout
