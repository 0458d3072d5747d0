"""One test for each boot of the guest: `inside` resets it after the first, and reboots it after
the second."""

import os
import time
from pathlib import Path

from harness import Service, User, wait_until
from installation import PROGRAMS, install_deb

RUNNING, WAITING = 1, 2
# Its handler needs its child, and a few seconds.
SAVES = ("trap 'sleep 3; kill -0 $! && echo saved $CAPSCHED_ATTEMPT; exit' USR1;"
         "sleep 1000 & echo $CAPSCHED_ATTEMPT >up; wait")


def check_requeued(service, times):
    wait_until(service.answers, "the agent to start at boot")
    assert service.wait_running(RUNNING)["attempt"] == times + 1
    assert [attempt["reason"] for attempt in service.task(RUNNING)["attempts"]] == \
        ["node-lost"] * times + [None]
    assert service.job(WAITING)["state"] == "waiting"
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    lost = service.task(RUNNING)["attempts"][times - 1]
    # The guest's clock starts from a whole second.
    assert lost["started"] <= lost["ended"] < booted + 1
    wait_until(lambda: Path("/home/alice/up").read_text() == f"{times + 1}\n", "its trap to be set")
    return lost


def test_first_boot():
    service = install_deb()
    service.reload("[node]\ncpus = 1\n")
    Path("/home/alice/up").touch()
    Path("/home/alice/up").chmod(0o666)
    # What follows must reach the disk by the agent's own doing.
    os.sync()
    as_alice = {"user": User.named("alice"), "cwd": "/home/alice"}
    assert service.submit("--warn-signal", "USR1", "sh", "-c", SAVES, **as_alice) == RUNNING
    service.wait_running(RUNNING)
    assert service.submit("sh", "-c", "echo $WORD", env={"WORD": "kept"}, **as_alice) == WAITING


def test_after_a_hard_reset():
    check_requeued(Service(PROGRAMS), times=1)


def test_after_a_reboot():
    service = Service(PROGRAMS)
    lost = check_requeued(service, times=2)
    assert lost["ended"] - lost["started"] >= 3
    assert service.output(RUNNING).startswith("saved 2\ncapsched: The task was stopped. Its node")
    service.cli("cancel", "--now", RUNNING)
    assert service.wait_ended(WAITING)["exit_code"] == 0
    assert service.output(WAITING) == "kept\n"
