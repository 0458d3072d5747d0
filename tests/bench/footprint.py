"""What the agent and the keeper take from the machine."""

import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Iterator

from meters import KIB, MIB, context_switches, cpu_seconds, pss_bytes
from pipeline import submit_many
from report import Figure
from rig import Rig, fill_node, own_pids, spooler, wait_all_running

# Long enough for deferred writes and for a task's first samples.
SETTLING_SECONDS = 2
IDLE_SECONDS = 10


def settled_pss(pids: list[int]) -> int:
    time.sleep(SETTLING_SECONDS)
    return pss_bytes(pids)


def anonymous_bytes(pids: list[int]) -> int:
    """The part of their PSS that the kernel cannot drop and read again."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return KIB * sum(int(text.partition("\nPss_Anon:")[2].split()[0]) for text in rollups)


def idle(rig: Rig) -> Iterator[Figure]:
    seconds = rig.size(IDLE_SECONDS)
    with rig.agent() as agent, spooler() as peer:
        agent.cli("run", "/bin/true")
        peer.time("-nf", "/bin/true")
        pids = own_pids(agent)
        ours, tsp = settled_pss(pids), pss_bytes([peer.pid])
        anonymous = anonymous_bytes(pids)
        before = context_switches(pids)
        time.sleep(seconds)
        wakeups = context_switches(pids) - before
    yield Figure("Idle agent and keeper, PSS", ours / MIB, "MiB", "tsp", tsp / MIB)
    yield Figure("- Of that, not pages of files", anonymous / MIB, "MiB")
    yield Figure(f"Their wake-ups in {seconds} s, with no watchdog", wakeups)


def memory(rig: Rig) -> Iterator[Figure]:
    tasks, jobs = rig.size(1000), rig.size(100_000)
    with rig.agent(f"[node]\ncpus = {tasks}\nmemory = {tasks}G\n") as agent:
        agent.cli("run", "/bin/true")
        pids = own_pids(agent)
        before = settled_pss(pids)
        job = agent.submit("--array", f"1-{tasks}", "--output", "/dev/null", "sleep", "infinity")
        wait_all_running(agent, job, tasks)
        for_task = (settled_pss(pids) - before) / tasks
    yield Figure(f"Memory for each of {tasks:,} running tasks", for_task / KIB, "KiB")
    with rig.agent() as agent:
        pids = own_pids(agent)
        fill_node(agent)
        before = settled_pss(pids)
        submit_many(agent, jobs)
        for_job = (settled_pss(pids) - before) / jobs
    yield Figure(f"Memory for each of {jobs:,} waiting jobs", for_job, "B")


def outside(rig: Rig) -> Iterator[Figure]:
    users, seconds = rig.size(200), rig.size(20)
    with contextlib.ExitStack() as stack:
        for uid in range(20000, 20000 + users):
            process = stack.enter_context(subprocess.Popen(["sleep", "infinity"], user=uid))
            stack.callback(process.kill)
        agent = stack.enter_context(rig.agent("[node]\noutside-use = yes\n"))
        time.sleep(SETTLING_SECONDS)
        before = cpu_seconds([agent.pid])
        time.sleep(seconds)
        used = cpu_seconds([agent.pid]) - before
    yield Figure(f"Counting the outside use of {users} users", used * 100 / seconds, "% of a CPU")


def vmem(rig: Rig) -> Iterator[Figure]:
    tasks = rig.size(1000)
    output = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("vmem_polling.py"), f"--build-dir={rig.build}",
         f"--tasks={tasks}", f"--seconds={rig.size(5)}"], text=True)
    for kind, percent in re.findall(r"(\w+) tasks each second: ([\d.]+)% of one CPU", output):
        yield Figure(f"Polling the vmem of {tasks:,} {kind} tasks each second", float(percent),
                     "% of a CPU")
