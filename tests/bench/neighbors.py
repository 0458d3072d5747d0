"""What a noisy borrower costs a guaranteed job, and what pinning the two would give back."""

import os
import statistics
import sys
from typing import Iterator, NamedTuple

from harness import Agent, wait_until
from meters import interleave
from report import Figure
from rig import NODE, Rig

# The owner is guaranteed the one CPU that it books, and no more.
CONFIG = (f"{NODE}[queue owner]\ncapacity = 50%\n[queue borrower]\ncapacity = 25%\n"
          "[queue idle]\ncapacity = 25%\n")
TRIAL_SECONDS = 1
BORROWER_PROCESSES = 8

# Each defines step(). What is copied does not fit in a CPU's caches.
COMPUTE = """
def step():
    pow(3, 2 ** 500 - 1, 2 ** 521 - 1)
"""
COPY = """
source, target = (memoryview(bytearray(b"x") * (128 << 20)) for _ in range(2))
def step():
    target[:] = source
"""
TIME_STEPS = f"""
import time
started, cpu_before, steps = time.perf_counter(), time.process_time(), 0
while (elapsed := time.perf_counter() - started) < {TRIAL_SECONDS}:
    step()
    steps += 1
print(steps / elapsed, (time.process_time() - cpu_before) / elapsed)
"""
NOISE = f"""
import os
for _ in range({BORROWER_PROCESSES - 1}):
    if os.fork() == 0:
        break
source, target = (memoryview(bytearray(b"x") * (16 << 20)) for _ in range(2))
os.write(1, b".")
while True:
    target[:] = source
"""
JOBS = {"CPU-bound": COMPUTE, "Memory-bound": COPY}


class Pace(NamedTuple):
    steps_per_second: float
    cpus: float


def python_on(cpus: list[int], program: str) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cpus)), sys.executable, "-Sc", program]


def time_jobs(agent: Agent, cpus: list[int]) -> dict[str, Pace]:
    def pace(program: str) -> Pace:
        run = agent.cli("run", "--queue", "owner", *python_on(cpus, program + TIME_STEPS))
        return Pace(*map(float, run.stdout.split()))

    return {name: pace(program) for name, program in JOBS.items()}


def time_jobs_beside(agent: Agent, cpus: list[int], borrower_cpus: list[int]) -> dict[str, Pace]:
    borrower = agent.submit("--queue", "borrower", *python_on(borrower_cpus, NOISE))
    assert agent.wait_running(borrower)["borrowed"]
    wait_until(lambda: agent.output(borrower) == "." * BORROWER_PROCESSES, "the noise to start")
    paces = time_jobs(agent, cpus)
    assert [attempt["ended"] for attempt in agent.task(borrower)["attempts"]] == [None]
    agent.call("Cancel", id=borrower, now=True)
    agent.wait_ended(borrower)
    return paces


def median_pace(rounds: list[dict[str, Pace]], name: str) -> Pace:
    return Pace(statistics.median(paces[name].steps_per_second for paces in rounds),
                statistics.median(paces[name].cpus for paces in rounds))


def neighbors(rig: Rig) -> Iterator[Figure]:
    # On a larger machine the borrower would have idle CPUs to go to.
    first, second, *_ = sorted(os.sched_getaffinity(0))
    both = [first, second]
    with rig.agent(CONFIG) as agent:
        rounds = interleave(rig.size(7), lambda: time_jobs(agent, both),
                            lambda: time_jobs_beside(agent, both, both),
                            lambda: time_jobs_beside(agent, [first], [second]))
    for name in JOBS:
        alone, beside, pinned = (median_pace(each, name) for each in rounds)
        yield Figure(f"{name} job beside a noisy borrower, steps", beside.steps_per_second, "/s",
                     "alone", alone.steps_per_second)
        yield Figure("- With each pinned to a CPU of its own", pinned.steps_per_second, "/s",
                     "not pinned", beside.steps_per_second)
        yield Figure("- CPU time that it got, pinned", pinned.cpus * 100, "% of a CPU",
                     "not pinned", beside.cpus * 100)
