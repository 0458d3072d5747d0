"""The time that a task spent waiting, and peaks too brief for any sample."""

import os
import tempfile
from pathlib import Path

import pytest

MIB = 1 << 20
DELAY_ACCOUNTING = Path("/proc/sys/kernel/task_delayacct")


def run(agent, script):
    attempt = agent.wait_ended(agent.submit("--mem", "256M", "--", "sh", "-c", script))
    assert attempt["exit_code"] == 0
    return attempt


@pytest.fixture
def delay_accounting(guest):
    before = DELAY_ACCOUNTING.read_text()
    yield DELAY_ACCOUNTING.write_text
    DELAY_ACCOUNTING.write_text(before)


@pytest.fixture
def read_from_disk():
    """A command that reads 8 MiB past the page cache."""
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        file.write(bytes(8 * MIB))
        file.flush()
        os.fsync(file.fileno())
        yield f"dd if={file.name} of=/dev/null bs=16k iflag=direct status=none"


@pytest.mark.needs("process-accounting")
def test_children_that_share_a_cpu_are_seen_to_wait_for_it(agent):
    spin = "sh -c 'i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done'"
    pinned = f"taskset -c {min(os.sched_getaffinity(0))} {spin}"
    attempt = run(agent, f"{pinned} & {pinned} & {pinned} & {pinned} & wait")
    assert attempt["cpu_wait_seconds"] > attempt["cpu_seconds"] / 4


def test_a_childs_reads_and_its_waits_for_them_are_counted(delay_accounting, start_agent,
                                                           read_from_disk):
    delay_accounting("1")
    attempt = run(start_agent(), f"{read_from_disk}; true")
    assert 8 * MIB <= attempt["read_bytes"] < 16 * MIB
    assert attempt["disk_wait_seconds"] is not None
    assert attempt["disk_wait_seconds"] > 0


def test_a_wait_that_the_kernel_does_not_measure_is_unknown(guest, delay_accounting, start_agent,
                                                            read_from_disk):
    delay_accounting("0")
    attempt = run(start_agent(), read_from_disk)
    has_pressure_files = guest != "v1"
    assert (attempt["disk_wait_seconds"] is not None) == has_pressure_files


@pytest.mark.needs("process-accounting")
def test_the_address_space_of_a_brief_grandchild_is_recorded(agent):
    attempt = run(agent, "(dd if=/dev/null bs=100M count=1 status=none; true); true")
    assert attempt["peak_vmem"] >= 100 * MIB


@pytest.mark.fallback
def test_without_privilege_waits_are_unknown_rather_than_zero(agent):
    attempt = run(agent, "true")
    assert agent.enforcement("process-accounting") == "nothing"
    assert attempt["cpu_wait_seconds"] is None and attempt["disk_wait_seconds"] is None
