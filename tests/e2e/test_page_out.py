"""A frozen task's memory goes to swap when an owner needs it, and the deadline always wins."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from borrowing import (FOREVER, assert_unharmed, crash_at_each, reasons_of, require_crash_points,
                       until_told, wait_holding, why)
from harness import scaled, wait_until
from tasks import MIB, hold_memory

SWAP_FILE = Path("/var/tmp/swap")


def config(memory, within):
    """All that runs in `default` is borrowed."""
    return (f"[node]\ncpus = 4\nmemory = {memory}\n"
            f"[defaults]\nreclaim-within = {scaled(within):g}s\nsuspend-after = 0\ngrace = 1s\n"
            "[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")


@pytest.fixture
def add_swap(guest, afterwards):
    if guest != "v2":
        pytest.skip("needs the memory controller of cgroup v2")

    def add(size):
        subprocess.run(f"umask 077; fallocate -l {size} {SWAP_FILE} && mkswap -q {SWAP_FILE} && "
                       f"swapon {SWAP_FILE}", shell=True, check=True)
        afterwards.callback(SWAP_FILE.unlink)
        afterwards.callback(subprocess.check_call, ["swapoff", SWAP_FILE])

    return add


def cgroup_of(agent, job):
    return Path(agent.wait_running(job)["cgroup"])


def figure(cgroup, name):
    return int((cgroup / f"memory.{name}").read_text())


def borrow(agent, booked, held):
    job = agent.submit("--mem", f"{booked}M", *until_told(held))
    wait_holding(agent, job)
    return job


def start_owner(agent, booked, held):
    """It starts by its deadline, and can fill what it has booked."""
    job = agent.submit("-q", "owner", "--mem", f"{booked}M", *until_told(held, "done"))
    assert agent.wait_running(job)["deadline_margin"] >= 0
    wait_holding(agent, job)
    assert reasons_of(agent, job) == [None]
    return job


def finish(agent, owner):
    (agent.work / "done").touch()
    return assert_unharmed(agent, owner)


def test_a_task_is_paged_out_for_an_owner_and_ends_with_its_checksum(start_agent, add_swap,
                                                                    record_property):
    agent = start_agent(config("600M", 8))
    assert agent.enforcement("page-out") == "nothing"
    add_swap("640M")
    assert agent.enforcement("page-out") == "kernel"
    borrower = borrow(agent, 540, 500)
    cgroup = cgroup_of(agent, borrower)
    before = figure(cgroup, "current")
    assert before > 500 * MIB and figure(cgroup, "swap.max") == 0

    owner = start_owner(agent, 600, 570)
    left = figure(cgroup, "current")
    assert left < 32 * MIB and figure(cgroup, "swap.current") > 480 * MIB
    assert "Its memory is in swap" in why(agent, borrower)
    assert [figure(cgroup_of(agent, owner), f"swap.{name}") for name in ("current", "max")] == [0, 0]
    agent.restart()
    assert agent.job(borrower)["state"] == "suspended"
    assert "oom_kill 0\n" in (cgroup.parents[1] / "memory.events").read_text()

    claimed = finish(agent, owner)
    wait_until(lambda: figure(cgroup, "swap.max") == 0, "the thawed task's swap to be closed")
    (agent.work / "go").touch()
    attempt = assert_unharmed(agent, borrower)
    assert "was suspended once" in agent.output(borrower)
    record_property("mib_before", before // MIB)
    record_property("mib_after", round(left / MIB, 1))
    record_property("page_out_seconds",
                    round(claimed["started"] - attempt["started"] - attempt["kept_seconds"], 1))
    record_property("deadline_margin_seconds", round(claimed["deadline_margin"], 1))


def test_the_deadline_holds_with_no_swap_and_with_swap_that_is_too_slow(start_agent, add_swap):
    agent = start_agent(config("300M", 2))
    borrower = borrow(agent, 280, 250)
    owner = start_owner(agent, 300, 270)
    assert reasons_of(agent, borrower) == ["reclaimed"]
    agent.cli("cancel", "--now", borrower, owner)

    add_swap("400M")
    borrower = borrow(agent, 280, 250)
    throttle = cgroup_of(agent, borrower).parent / "io.max"
    device = SWAP_FILE.stat().st_dev
    disk = f"{os.major(device)}:{os.minor(device)}"
    throttle.write_text(f"{disk} wbps={MIB}")
    try:
        finish(agent, start_owner(agent, 300, 270))
    finally:
        if throttle.exists():
            throttle.write_text(f"{disk} wbps=max")
    lost = agent.task(borrower)["attempts"][0]
    assert lost["reason"] == "reclaimed" and "could not be paged out in time" in lost["message"]


def test_swap_is_not_overbooked_and_a_cancel_gives_it_back(start_agent, add_swap):
    add_swap("150M")
    agent = start_agent(config("256M", 2))
    jobs = [borrow(agent, 100, 20) for _ in range(2)]
    cgroups = {job: cgroup_of(agent, job) for job in jobs}
    owner = agent.submit("-q", "owner", "--mem", "256M", *FOREVER)
    assert agent.wait_running(owner)["deadline_margin"] >= 0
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
def test_a_crash_at_any_point_of_a_page_out_loses_nothing(start_agent, add_swap):
    agent = start_agent(config("128M", 6), start=False)
    require_crash_points(agent)
    add_swap("150M")
    agent.start({"CAPSCHED_CRASH_AT": "node-suspension-recorded"})
    borrower = borrow(agent, 100, 70)
    agent.popen("submit", "-q", "owner", "--mem", "128M", *until_told(100, "done"))
    assert agent.wait_exit() == -signal.SIGKILL
    crash_at_each(agent, "node-page-out-opened", "node-page-out-under-way",
                  "node-page-out-measured", "node-page-out-recorded")
    owner = borrower + 1
    wait_holding(agent, owner)
    assert "Its memory is in swap" in why(agent, borrower)
    agent.kill()
    (agent.work / "done").touch()
    (agent.work / "go").touch()
    crash_at_each(agent, "node-suspension-recorded", "node-thaw-recorded")
    assert_unharmed(agent, owner)
    assert assert_unharmed(agent, borrower)["suspensions"] == 1
