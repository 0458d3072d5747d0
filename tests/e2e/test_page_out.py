"""A frozen task's memory goes to swap when an owner needs it, and the deadline always wins."""

import os
import signal
from pathlib import Path

import pytest

from borrowing import (FOREVER, assert_unharmed, crash_at_each, reasons_of, require_crash_points,
                       until_told, wait_holding, why)
from harness import scaled, wait_until
from harness.machine import SWAP_FILE
from tasks import MIB, hold_memory

# An emulator on a busy host can take seconds to end a task, which is more than the kill's margin.
KILL_LATENESS = scaled(1) - 1


def config(memory, within):
    """All that runs in `default` is borrowed. A page-out begins 6 s before the deadline, and a
    second earlier for each 64M, so a later deadline would give it no more time."""
    return (f"[node]\ncpus = 4\nmemory = {memory}\noutside-use = no\n"
            f"[defaults]\nreclaim-within = {within}s\nsuspend-after = 0\ngrace = 1s\n"
            "[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")


def cgroup_of(agent, job):
    return Path(agent.wait_running(job)["cgroup"])


def figure(cgroup, name):
    return int((cgroup / f"memory.{name}").read_text())


def borrow(agent, booked, held):
    job = agent.submit("--mem", f"{booked}M", *until_told(held))
    wait_holding(agent, job)
    return job


def start_owner(agent, booked, held, lateness=0):
    """It starts by its deadline, and gets more than would fit beside the borrower."""
    job = agent.submit("-q", "owner", "--mem", f"{booked}M", *until_told(held, "done"))
    assert agent.wait_running(job)["deadline_margin"] >= -lateness
    wait_holding(agent, job)
    assert reasons_of(agent, job) == [None]
    return job


def finish(agent, owner):
    (agent.work / "done").touch()
    return assert_unharmed(agent, owner)


def test_a_task_is_paged_out_and_ends_with_its_checksum(add_swap, service, record_property):
    service.reload(config("1G", 22))
    assert service.enforcement("page-out") == "nothing"
    add_swap("1100M")
    assert service.enforcement("page-out") == "kernel"
    borrower = borrow(service, 1024, 500)
    cgroup = cgroup_of(service, borrower)
    before = figure(cgroup, "current")
    assert before > 500 * MIB and figure(cgroup, "swap.max") == 0

    owner = start_owner(service, 1024, 640)
    left = figure(cgroup, "current")
    assert left < 32 * MIB and figure(cgroup, "swap.current") > 480 * MIB
    assert "Its memory is in swap" in why(service, borrower)
    owners = cgroup_of(service, owner)
    assert figure(owners, "swap.current") == figure(owners, "swap.max") == 0
    service.restart()
    assert service.job(borrower)["state"] == "suspended"
    assert "oom_kill 0\n" in (cgroup.parents[1] / "memory.events").read_text()

    claimed = finish(service, owner)
    wait_until(lambda: figure(cgroup, "swap.max") == 0, "the thawed task's swap to be closed")
    (service.work / "go").touch()
    attempt = assert_unharmed(service, borrower)
    assert "was suspended once" in service.output(borrower)
    record_property("mib_before", before // MIB)
    record_property("mib_after", round(left / MIB, 1))
    record_property("page_out_seconds",
                    round(claimed["started"] - attempt["started"] - attempt["kept_seconds"], 1))
    record_property("deadline_margin_seconds", round(claimed["deadline_margin"], 1))


def test_the_deadline_holds_with_no_swap_and_with_slow_swap(add_swap, start_agent, record_property):
    agent = start_agent(config("300M", 4))
    borrower = borrow(agent, 280, 250)
    owner = start_owner(agent, 300, 270, KILL_LATENESS)
    record_property("margin_with_no_swap", round(agent.wait_running(owner)["deadline_margin"], 2))
    assert reasons_of(agent, borrower) == ["reclaimed"]
    agent.cli("cancel", "--now", borrower, owner)

    add_swap("400M")
    borrower = borrow(agent, 280, 250)
    throttle = cgroup_of(agent, borrower).parent / "io.max"
    device = SWAP_FILE.stat().st_dev
    disk = f"{os.major(device)}:{os.minor(device)}"
    throttle.write_text(f"{disk} wbps={MIB}")
    try:
        claimed = finish(agent, start_owner(agent, 300, 270, KILL_LATENESS))
    finally:
        if throttle.exists():
            throttle.write_text(f"{disk} wbps=max")
    lost = agent.task(borrower)["attempts"][0]
    assert lost["reason"] == "reclaimed" and "could not be paged out in time" in lost["message"]
    record_property("margin_with_slow_swap", round(claimed["deadline_margin"], 2))


def test_swap_is_not_overbooked_and_a_cancel_gives_it_back(add_swap, start_agent):
    add_swap("150M")
    agent = start_agent(config("256M", 7))
    jobs = [borrow(agent, 100, 20) for _ in range(2)]
    cgroups = {job: cgroup_of(agent, job) for job in jobs}
    owner = agent.submit("-q", "owner", "--mem", "256M", *FOREVER)
    assert agent.wait_running(owner)["deadline_margin"] >= -KILL_LATENESS
    states = {agent.job(job)["state"]: job for job in jobs}
    assert set(states) == {"suspended", "waiting"}
    paged = states["suspended"]
    assert figure(cgroups[paged], "swap.current") > 20 * MIB

    agent.cli("cancel", *jobs)
    attempt = agent.wait_ended(paged)
    assert (attempt["reason"], attempt["signal"]) == ("cancelled", signal.SIGKILL)
    wait_until(lambda: not cgroups[paged].exists(), "its cgroup to go")
    agent.cli("cancel", "--now", owner)
    again = borrow(agent, 100, 20)
    agent.cli("wait", agent.submit("-q", "owner", "--mem", "256M", *hold_memory(1, 0)))
    (agent.work / "go").touch()
    assert assert_unharmed(agent, again)["suspensions"] == 1


@pytest.mark.crash
def test_a_crash_at_any_point_of_a_page_out_loses_nothing(add_swap, start_agent):
    """The borrower books far more than it uses, which leaves time for all the restarts."""
    agent = start_agent(config("1G", 22), start=False)
    require_crash_points(agent)
    add_swap("1100M")
    agent.start({"CAPSCHED_CRASH_AT": "node-suspension-recorded"})
    borrower = borrow(agent, 1024, 70)
    cgroup = cgroup_of(agent, borrower)
    agent.popen("submit", "-q", "owner", "--mem", "1G", *until_told(1, "done"))
    assert agent.wait_exit() == -signal.SIGKILL
    crash_at_each(agent, "node-page-out-opened", "node-page-out-under-way",
                  "node-page-out-measured", "node-page-out-recorded")
    owner = borrower + 1
    wait_holding(agent, owner)
    assert "Its memory is in swap" in why(agent, borrower) and figure(cgroup, "current") < 8 * MIB
    agent.kill()
    (agent.work / "done").touch()
    (agent.work / "go").touch()
    crash_at_each(agent, "node-suspension-recorded", "node-thaw-recorded")
    assert_unharmed(agent, owner)
    assert assert_unharmed(agent, borrower)["suspensions"] == 1
