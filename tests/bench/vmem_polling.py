#!/usr/bin/python3
"""Measures what it costs the agent to poll the vmem of many running tasks, and what memory the
agent and the keeper need for each. Run it on an optimized build."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/e2e"))

from harness import Agent, wait_until  # noqa: E402
from harness.machine import Programs  # noqa: E402
from meters import cpu_seconds  # noqa: E402

COMMANDS = {
    "sleeping": ["sleep", "infinity"],
    # It wakes between any two samples, so that none can be skipped.
    "active": ["tail", "--follow", "--sleep-interval=0.9", "/dev/null"],
}
SETTLING_SECONDS = 3  # a task's first samples read more than the later ones


def pss_kib(pids: list[int]) -> int:
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.partition("\nPss:")[2].split()[0]) for text in rollups)


def measure(agent: Agent, kind: str, tasks: int, seconds: float) -> None:
    ours = [agent.pid, *agent.keeper_pids()]
    agent.cli("run", "true")
    idle_kib = pss_kib(ours)
    job = agent.submit("-a", f"1-{tasks}", "--mem", "64M", "--vmem", "1G", "-o", "/dev/null",
                       *COMMANDS[kind])
    wait_until(lambda: agent.task(job, tasks)["attempts"], "all tasks to start", 120)
    time.sleep(SETTLING_SECONDS)
    started, cpu_before = time.monotonic(), cpu_seconds([agent.pid])
    time.sleep(seconds)
    share = (cpu_seconds([agent.pid]) - cpu_before) / (time.monotonic() - started)
    kib_each = (pss_kib(ours) - idle_kib) / tasks
    assert agent.job(job)["task_counts"]["running"] == tasks

    print(f"cgroups: {agent.call('GetAbilities')['cgroups']}; "
          f"memory limit by the {agent.enforcement('memory-limit')}")
    print(f"polling {tasks} {kind} tasks each second: {share:.2%} of one CPU")
    print(f"agent and keeper: {idle_kib} KiB PSS idle, {kib_each:.1f} KiB more for each task")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build")
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    config = f"[node]\ncpus = {options.tasks}\nmemory = {options.tasks}G\nmonitor-interval = 1s\n"
    with tempfile.TemporaryDirectory() as copies:
        programs = Programs.copied(options.build_dir, Path(copies))
        for kind in COMMANDS:
            agent = Agent(programs, config)
            try:
                agent.start()
                measure(agent, kind, options.tasks, options.seconds)
            finally:
                agent.close()


if __name__ == "__main__":
    main()
