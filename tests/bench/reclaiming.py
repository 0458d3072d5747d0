"""How soon an owner gets lent room back. A task's start is the time that it prints itself."""

import signal
import time
from pathlib import Path
from typing import Any, Iterator

from harness import Agent, wait_until
from meters import MIB, ignores, interleave, percentile
from report import Figure
from rig import NODE, SLOTS, Rig, time_cli, wait_all_running

SPIN_UNTIL_KILLED = ("sh", "-c", "trap '' TERM; while :; do :; done")
SMALL_TASKS = 100
DEADLINE_SECONDS = 1


def two_queues(reclaim_within: int) -> str:
    return (f"{NODE}[defaults]\nreclaim-within = {reclaim_within}s\n"
            "[queue owner]\ncapacity = 50%\n[queue borrower]\ncapacity = 50%\n")


def count_reclaimed(agent: Agent, job: int) -> int:
    return sum(attempt["reason"] == "reclaimed"
               for task in agent.job(job)["tasks"] for attempt in task["attempts"])


def printed_time(output: Path) -> float:
    def line() -> str:
        text = output.read_text() if output.exists() else ""
        return text if text.endswith("\n") else ""

    printed = float(wait_until(line, f"a time in {output}"))
    output.unlink()
    return printed


def start_delay(agent: Agent, borrower: int, borrowed_slots: int) -> float:
    wait_all_running(agent, borrower, borrowed_slots)
    output = agent.work / "started"
    submitted = time.time()
    time_cli(agent, "submit", "--queue", "owner", "--output", output, "date", "+%s.%N")
    return printed_time(output) - submitted


def reclaim(rig: Rig) -> Iterator[Figure]:
    count = rig.size(200)
    with rig.agent(two_queues(0)) as full, rig.agent(two_queues(0)) as free:
        borrower, modest = (
            agent.submit("--queue", "borrower", "--array", f"1-{slots}", "sleep", "infinity")
            for agent, slots in ((full, SLOTS), (free, 1)))
        delays, plain = interleave(count, lambda: start_delay(full, borrower, SLOTS),
                                   lambda: start_delay(free, modest, 1))
        wait_all_running(full, borrower, SLOTS)
        assert count_reclaimed(full, borrower) == count
    for name, percent in (("99th percentile", 99), ("median", 50)):
        yield Figure(f"Reclaim at once, submit to start, {name} of {count}",
                     percentile(delays, percent) * 1e3, "ms",
                     "a free CPU", percentile(plain, percent) * 1e3)


def wait_all_spinning(agent: Agent, job: int) -> None:
    """Before it has set its trap, a borrower would give way at the warning."""
    pids = wait_all_running(agent, job, SMALL_TASKS)
    wait_until(lambda: all(ignores(pid, signal.SIGTERM) for pid in pids), "the borrowers to spin")


def claim_guarantee(agent: Agent, small: dict[str, Any]) -> list[tuple[float, float]]:
    """Fills the owner's guarantee with jobs that hold their room until all have started. Returns
    each one's margin to its deadline, by the agent's record and by the task's own clock."""
    jobs = [agent.submit_raw("bash", "-c", "echo $EPOCHREALTIME; exec sleep infinity",
                             queue="owner", output="%j.out", **small)
            for _ in range(SMALL_TASKS // 2)]
    starts = [printed_time(agent.work / f"{job}.out") for job in jobs]
    margins = []
    for job, started in zip(jobs, starts):
        recorded = agent.wait_running(job)["deadline_margin"]
        assert recorded is not None, f"Job {job} needed no claim"
        margins.append((recorded, agent.job(job)["submitted"] + DEADLINE_SECONDS - started))
    for job in jobs:
        agent.call("Cancel", id=job, now=True)
    return margins


def deadlines(rig: Rig) -> Iterator[Figure]:
    small = {"resources": {"cpus": SLOTS / SMALL_TASKS, "memory": 16 * MIB}}
    margins: list[tuple[float, float]] = []
    with rig.agent(two_queues(DEADLINE_SECONDS)) as agent:
        borrower = agent.submit_raw(*SPIN_UNTIL_KILLED, queue="borrower", output="/dev/null",
                                    array={"first": 1, "last": SMALL_TASKS}, **small)
        while len(margins) < rig.size(1000):
            wait_all_spinning(agent, borrower)
            margins += claim_guarantee(agent, small)
        assert count_reclaimed(agent, borrower) == len(margins)
    yield Figure(f"Deadlines of 1 s missed in {len(margins):,} reclaims, CPUs saturated",
                 sum(min(pair) < 0 for pair in margins))
    recorded, printed = (min(column) for column in zip(*margins))
    yield Figure("Least margin to those deadlines, by the task's clock", printed * 1e3, "ms",
                 "by the agent's", recorded * 1e3)
