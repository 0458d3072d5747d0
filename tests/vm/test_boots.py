"""One test for each boot of the guest: `inside` resets it after the first, and reboots it after
the second."""

import os

from harness import Service, User, wait_until
from installation import PROGRAMS, install_deb

RUNNING, WAITING = 1, 2


def check_requeued(service, times):
    wait_until(service.answers, "the agent to start at boot")
    assert service.wait_running(RUNNING)["attempt"] == times + 1
    assert [attempt["reason"] for attempt in service.task(RUNNING)["attempts"]] == \
        ["node-lost"] * times + [None]
    assert service.job(WAITING)["state"] == "waiting"


def test_first_boot():
    service = install_deb()
    service.reload("[node]\ncpus = 1\n")
    # What follows must reach the disk by the agent's own doing.
    os.sync()
    as_alice = {"user": User.named("alice"), "cwd": "/home/alice"}
    assert service.submit("sleep", "1000", **as_alice) == RUNNING
    service.wait_running(RUNNING)
    assert service.submit("sh", "-c", "echo $WORD", env={"WORD": "kept"}, **as_alice) == WAITING


def test_after_a_hard_reset():
    check_requeued(Service(PROGRAMS), times=1)


def test_after_a_reboot():
    service = Service(PROGRAMS)
    check_requeued(service, times=2)
    service.cli("cancel", "--now", RUNNING)
    assert service.wait_ended(WAITING)["exit_code"] == 0
    assert service.output(WAITING) == "kept\n"
