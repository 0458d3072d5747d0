"""A node that runs short of memory because of work outside the queues."""

import contextlib
import os
import re
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import is_alive, scaled, wait_until

MIB = 1 << 20
# Longer than the agent takes to call pressure sustained.
LONG_ENOUGH_SECONDS = 8

THRASH = """
import mmap, os, sys
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDONLY), 0, prot=mmap.PROT_READ)
print(flush=True)
while True:
    pages[::mmap.PAGESIZE]
"""


def available_bytes():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) * 1024


def stalled_seconds():
    return int(re.search(r"total=(\d+)", Path("/proc/pressure/memory").read_text())[1]) / 1e6


@contextlib.contextmanager
def thrashing():
    """Faults a file in over and over, in half the memory that it needs."""
    with tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        file.write(bytes(48 * MIB))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        reader = subprocess.Popen(["systemd-run", "--quiet", "--scope", "--property=MemoryMax=24M",
                                   sys.executable, "-c", THRASH, file.name], stdout=subprocess.PIPE)
        try:
            assert select.select([reader.stdout], [], [], scaled(30))[0], "The reader did not start"
            yield
        finally:
            reader.kill()
            reader.communicate()


@contextlib.contextmanager
def holding(size):
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        os.posix_fallocate(file.fileno(), 0, size)
        yield


def wait_through_pressure():
    began, stalled = time.monotonic(), stalled_seconds()

    def lasted():
        elapsed = time.monotonic() - began
        return elapsed > LONG_ENOUGH_SECONDS and stalled_seconds() - stalled > elapsed / 10

    wait_until(lasted, "the machine to stall for memory", timeout=12)


def test_pressure_evicts_a_borrower_only_when_the_reserve_is_gone(guest, start_agent):
    reserve = available_bytes() // MIB - 300
    agent = start_agent(f"[node]\ncpus = 2\nmemory = 512M\nreserved-memory = {reserve}M\n"
                        "[defaults]\ngrace = 1s\n[queue a]\n[queue b]\n")
    assert agent.enforcement("memory-pressure") == "kernel"

    def start(queue):
        return agent.submit("-q", queue, "--mem", "64M", "--", "sleep", 600)

    owned = agent.wait_running(start("a"))
    borrower = start("a")
    assert agent.wait_running(borrower)["borrowed"] and not owned["borrowed"]

    with thrashing(), thrashing():
        wait_through_pressure()
        assert agent.task(borrower)["attempts"][0]["ended"] is None
        with holding(600 * MIB):
            wait_until(lambda: agent.task(borrower)["attempts"][0]["ended"], "an eviction", 15)
            wait_through_pressure()

    assert [each["reason"] for each in agent.task(borrower)["attempts"]] == ["node-pressure"]
    assert is_alive(owned["pid"])
    # Just after it has cleared, the free CPU is for its owner and not for lending.
    assert agent.job(borrower)["state"] == "waiting"
    agent.wait_running(start("b"))
