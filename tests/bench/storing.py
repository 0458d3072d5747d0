"""How fast jobs are stored, and what a long backlog and history cost."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Iterator

from harness import Agent
from meters import medians, seconds_to_run
from pipeline import submit_many
from report import Figure
from rig import Rig, fill_node, time_cli

FILE_SYNCS = 500
POLLED_IDS = 1000


def sync_rate() -> float:
    """What the disk allows a program that syncs each record by itself."""
    with tempfile.TemporaryFile(buffering=0) as file:
        started = time.perf_counter()
        for _ in range(FILE_SYNCS):
            file.write(bytes(512))
            os.fdatasync(file.fileno())
        return FILE_SYNCS / (time.perf_counter() - started)


def submit(rig: Rig) -> Iterator[Figure]:
    count = rig.size(30_000)
    with rig.agent() as agent:
        fill_node(agent)
        ours, disk = medians(5, lambda: count / submit_many(agent, count), sync_rate)
    yield Figure("Durable submissions, one pipelined connection", ours, "/s",
                 "write and fdatasync", disk)


def load(agent: Agent, ended: int, waiting: int, *growing: str) -> None:
    """`growing` are options for grow_history.py."""
    assert agent.wait_ended(agent.submit("/bin/true"))
    if ended > 1:
        agent.stop()
        subprocess.run([sys.executable, Path(__file__).with_name("grow_history.py"),
                        agent.state / "jobs.db", str(ended), *growing], check=True)
        agent.start()
    assert fill_node(agent) == ended + 1
    submit_many(agent, waiting)


def restart_seconds(agent: Agent, waiting_job: int) -> float:
    """From spawning the agent to its answer about that job."""
    agent.stop()
    started = time.perf_counter()
    agent.launch()
    while agent.is_running():
        try:
            assert agent.job(waiting_job)["state"] == "waiting"
            return time.perf_counter() - started
        except (ConnectionRefusedError, FileNotFoundError):
            time.sleep(0.001)
    raise RuntimeError(f"The agent did not start again:\n{agent.log()[-2000:]}")


def median_poll(agent: Agent, command: str, ended: int, last: int, repeats: int) -> list[float]:
    """Of many ids and of one. squeue is asked about jobs that wait, and sacct about any. As a tool
    does, it asks about the same ones each time, so their pages of the database are in memory."""
    ids = range(ended + 2 if command == "squeue" else 1, last + 1)

    def poll(count: int) -> float:
        chosen = ",".join(map(str, random.Random(1).sample(ids, count)))
        return seconds_to_run([agent.programs.slurm / command, "-j", chosen], agent.environment())

    return medians(repeats, lambda: poll(POLLED_IDS), lambda: poll(1))


def backlog(rig: Rig) -> Iterator[Figure]:
    ended, waiting, repeats = rig.size(1_000_000), rig.size(100_000), rig.size(300)
    state = f"{waiting:,} waiting and {ended:,} ended"
    last = ended + 1 + waiting
    choose = random.Random(1).randint
    with rig.agent() as full, rig.agent() as empty:
        load(full, ended, waiting)
        load(empty, 1, 1)
        restart = medians(5, lambda: restart_seconds(full, last), lambda: restart_seconds(empty, 3))
        times = {
            "show (an ended job)": medians(repeats,
                                           lambda: time_cli(full, "show", choose(1, ended)),
                                           lambda: time_cli(empty, "show", 1)),
            "show (a waiting job)": medians(repeats,
                                            lambda: time_cli(full, "show", choose(ended + 2, last)),
                                            lambda: time_cli(empty, "show", 3)),
            "submit": medians(repeats, lambda: time_cli(full, "submit", "/bin/true"),
                              lambda: time_cli(empty, "submit", "/bin/true")),
        }
        polls = {command: median_poll(full, command, ended, last, repeats // 10 + 1)
                 for command in ("squeue", "sacct")}
    for verb, (loaded, bare) in times.items():
        yield Figure(f"{verb}, {state}", loaded * 1e3, "ms", "empty", bare * 1e3)
    for command, (many, one) in polls.items():
        yield Figure(f"{command} -j with {POLLED_IDS:,} ids, {state}", many * 1e3, "ms",
                     "one id", one * 1e3)
    yield Figure(f"Restart to serving, {state}", restart[0], "s", "empty", restart[1])
