"""The report of a period, against sums that are worked out here from a stored database."""

import contextlib
import csv
import datetime
import json
import math
import random
import sqlite3
import time
from collections import Counter
from zoneinfo import ZoneInfo

import pytest

from clusters import config, followers_of
from harness import wait_until
from terminal import Terminal

GIB = 1 << 30
HOUR = 3600
ZONE = {"TZ": "Europe/Berlin"}
CONFIG = ("[scheduler]\nkeep-history = unlimited\n[node]\ncpus = 4\nmemory = 4G\nresource.gpu = 2\n"
          "[queue a]\n[queue b]\n")
FAILURES = ("exited", "timeout", "out-of-memory", "node-lost")


def month_start(month):
    return datetime.datetime(2024 + (month - 1) // 12, (month - 1) % 12 + 1, 1,
                             tzinfo=ZoneInfo(ZONE["TZ"])).timestamp()


def insert(database, table, **row):
    database.execute(f"INSERT INTO {table} ({','.join(row)}) VALUES ({','.join('?' * len(row))})",
                     list(row.values()))


def usec(seconds):
    return None if seconds is None else round(seconds * 10**6)


def store(agent, runs):
    """Each run is a job of one attempt."""
    zeroes = dict.fromkeys(
        "uid vmem priority at_once no_preempt whole_node warn_signal retries retry_memory "
        "n_unmet_dependencies n_waiting n_held n_running n_suspended n_failed n_cancelled "
        "n_borrowed".split(), 0)
    agent.stop()
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database, database:
        for job, run in enumerate(runs, 1):
            both = {"queue": run["queue"], "cpus": run["cpus"] * 1000, "memory": run["memory"],
                    "started": usec(run["start"]), "ended": usec(run["start"] + run["length"])}
            insert(database, "jobs", id=job, name=f"run-{job}", user=run["user"], n_tasks=1,
                   state="succeeded", submitted=usec(run["start"] - 9999), array_step=1,
                   on_reclaim="auto", untouched_state="waiting", n_succeeded=1, **both, **zeroes)
            insert(database, "attempts", job=job, task=0, attempt=1, node="n", borrowed=0, vmem=0,
                   named_resources=json.dumps({"gpu": run["gpus"]}) if run["gpus"] else None,
                   reason=run["reason"], exit_code=run["code"], cpu_time=usec(run["used"]),
                   peak_memory=run["peak"], suspended_time=usec(run["frozen"]),
                   ready=usec(run["start"] - run["wait"]), **both)
        insert(database, "outside_use", started=usec(month_start(3) - 900), is_unit=0, name="ann",
               queue="a", ended=usec(month_start(3) + 2700), cpu_time=usec(4 * HOUR),
               memory_kib_seconds=0, gpu_time=0)
    agent.start()


def invent_year():
    dice = random.Random(19)
    runs = []
    for _ in range(300):
        length = dice.choice([60, HOUR, 240 * HOUR, 1000 * HOUR])
        is_measured = dice.random() < 0.9
        runs.append({
            "queue": dice.choice("ab"), "user": dice.choice(["ann", "ben"]), "length": length,
            "start": dice.randrange(int(month_start(1)), int(month_start(13)) - length),
            "cpus": dice.randint(1, 4), "memory": dice.randint(1, 4) * GIB,
            "gpus": dice.choice([0, 0.5, 2]), "frozen": dice.choice([0, length / 4]),
            "used": length * dice.choice([0.01, 0.5, 2]) if is_measured else None,
            "peak": dice.randrange(2 * GIB) if is_measured else None,
            "reason": dice.choice([*FAILURES, "exited", "reclaimed", "cancelled"]),
            "code": dice.choice([0, 1]), "wait": dice.randrange(100) * dice.choice([1, 100])})
    return runs


def expected(runs, since, until):
    sums, failures, waits = Counter(), Counter(), []
    for run in runs:
        start, length = run["start"], run["length"]
        part = max(min(start + length, until) - max(start, since), 0) / length
        worked = length - run["frozen"]
        sums["cpu_hours"] += part * run["cpus"] * worked / HOUR
        sums["memory_gib_hours"] += part * run["memory"] / GIB * length / HOUR
        sums["gpu_hours"] += part * run["gpus"] * length / HOUR
        if run["reason"] == "reclaimed":
            sums["lost_cpu_hours"] += part * run["cpus"] * worked / HOUR
        if run["used"] is not None:
            sums["used_cpu_hours"] += part * run["used"] / HOUR
            sums["idle_cpu_hours"] += part * max(run["cpus"] * worked - run["used"], 0) / HOUR
            sums["idle_memory_gib_hours"] += \
                part * max(run["memory"] - run["peak"], 0) / GIB * length / HOUR
            sums["parked_gpu_hours"] += \
                part * run["gpus"] * worked / HOUR * (run["used"] / worked < 0.05)
        if since <= start + length < until:
            sums["attempts"] += 1
            if run["reason"] in FAILURES and (run["reason"], run["code"]) != ("exited", 0):
                failures["failed_" + run["reason"].replace("-", "_")] += 1
        if since <= start < until:
            waits.append(run["wait"])
    waits.sort()
    return {**sums, **failures, "median_wait": waits[math.ceil(len(waits) / 2) - 1],
            "p95_wait": waits[math.ceil(len(waits) * 95 / 100) - 1]}


def report(agent, *options):
    return list(csv.DictReader(agent.cli("usage", "--csv", *options, env=ZONE).stdout.splitlines()))


def assert_has(row, figures):
    assert {key: float(row[key]) for key in figures} == pytest.approx(figures, abs=1e-4)


def test_the_sums_are_right_and_months_add_up_to_the_year(start_agent):
    agent = start_agent(CONFIG)
    runs = invent_year()
    store(agent, runs)
    months = [report(agent, "--by", "total", "--month", f"2024-{month}")[0]
              for month in range(1, 13)]
    for month, row in enumerate(months, 1):
        assert_has(row, expected(runs, month_start(month), month_start(month + 1)))
    assert [float(row["outside_cpu_hours"]) for row in months[:4]] == [0, 1, 3, 0]
    [year] = report(agent, "--by", "total", "--since", "2024-01-01", "--until", "2025-01-01")
    assert_has(year, {key: sum(float(row[key] or 0) for row in months) for key in year
                      if key.endswith(("hours", "attempts")) or key.startswith("failed")})

    agent.cli("drain")  # The state of a node today changes no figure of the past.
    hours = 31 * 24 - 1  # The clocks go forward.
    assert_has(months[2], {
        "cpu_percent_of_capacity": 100 * (float(months[2]["cpu_hours"]) + 3) / (4 * hours)})
    [row] = report(agent, "--month", "2024-03", "-q", "b", "-u", "ben")
    figures = expected([run for run in runs if (run["queue"], run["user"]) == ("b", "ben")],
                       month_start(3), month_start(4))
    assert_has(row, {**figures, "gpu_percent_of_guarantee": 100 * figures["gpu_hours"] / hours})
    assert report(agent, "--by", "total", "--name", "run-?")[0]["attempts"] == "9"

    listed = csv.DictReader(
        agent.cli("history", "--csv", "--month", "2024-03", env=ZONE).stdout.splitlines())
    assert [int(each["job"]) for each in listed] == [
        job for job, run in enumerate(runs, 1)
        if run["start"] < month_start(4) and run["start"] + run["length"] >= month_start(3)]

    with Terminal(agent, "usage", "--month", "2024-03", env=ZONE) as terminal:
        assert terminal.finish() == 0
        text = terminal.text()
    assert all(word in text for word in ("USED CPU-H", "PARKED", "TIMEOUT", "as they are now"))
    assert "…" not in text and "keep-history" not in text


def test_what_was_not_measured_or_kept_is_said(start_agent):
    agent = start_agent(CONFIG.replace("unlimited", "70d"))
    first = datetime.datetime.now().replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    store(agent, [{**invent_year()[0], "start": first.timestamp() - 2 * 24 * HOUR, "length": HOUR,
                   "frozen": 0, "gpus": 1, "used": None, "peak": None}])
    [account] = agent.json("usage", "--month", "last")
    assert account["booked_seconds"]["gpu"] == HOUR and account["parked_gpu_seconds"] is None
    assert account["idle_seconds"] == {"cpus": None, "memory": None}
    result = agent.cli("usage", "--month", "last")
    assert result.stdout.count("unknown") == 4 and not result.stderr
    assert "keep-history" in agent.cli("usage", "--since", "80d", "--csv").stderr
    for options in ("--month 13", "--month last --since 1d", "--since 1d --until 2d"):
        assert agent.cli("usage", *options.split(), check=False).returncode == 2


def test_a_wait_is_only_for_room_even_across_a_restart(agent):
    blocker = agent.submit("-c", "4", "sleep", "600")
    agent.wait_running(blocker)
    plain = agent.submit("true")
    held = agent.submit("--hold", "true")
    dependent = agent.submit("--after-any", blocker, "true")
    array = agent.submit("-a", "1-2%1", "true")
    released = time.time()
    agent.cli("release", held)
    agent.stop()
    agent.start()
    cancelled = time.time()
    agent.cli("cancel", "--now", blocker)
    agent.cli("wait", plain, held, dependent, array)
    agent.cli("usage")
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database:
        ready = {(job, task): moment / 10**6 for job, task, moment
                 in database.execute("SELECT job, task, ready FROM attempts")}
    assert ready[plain, 0] < ready[array, 1] < released < ready[held, 0] < cancelled
    assert ready[dependent, 0] > cancelled
    assert ready[array, 2] >= agent.task(array, 1)["attempts"][0]["ended"]


def test_a_cluster_counts_what_still_runs_and_takes_ranges(start_cluster):
    cluster = start_cluster(config(cpus=2), nodes=2)
    [node] = followers_of(cluster)
    job = node.submit("-a", "1-3", "sleep", "600")
    node.wait_running(job, 3)
    wait_until(lambda: node.json("usage")[0]["idle_seconds"]["cpus"], "a running task's figures")
    node.cli("cancel", "--now", f"{job}.1,3")
    assert node.cli("wait", f"{job}.1,3", check=False).stderr.count("was cancelled") == 2
    [account] = node.json("usage", "--month", "this", "--by", "total")
    assert account["attempts"] == sum(account["waits"].values()) == 3
    assert account["percent_of_capacity"]["cpus"] > 0 and account["failures"] == {}
