"""Each queue has its share of the CPUs, however its work was started. With sshd and logind."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness import User, systemctl, wait_until
from logins import Logins, output_of, properties_left

CGROUPS = Path("/sys/fs/cgroup")
TASKS = "capsched.slice/capsched-tasks.service/queues"
NOTEBOOK = "notebook.service"
# Enough processes for weights to be exact.
SPIN = "for i in 1 2 3 4 5 6; do while :; do :; done & done"


def config(research, node=""):
    return (f"[node]\n{node}\n[queue research]\ncapacity = {research}%\ndefault-for = alice\n"
            f"units = {NOTEBOOK}\n[queue default]\ncapacity = {100 - research}%\n")


def slice_of(user):
    return f"user.slice/user-{user.uid}.slice"


def weight(cgroup, file="cpu.weight"):
    return int((CGROUPS / cgroup / file).read_text().split()[-1])


def wait_for_share(percent, ours, theirs):
    """Until the cgroups in `ours` have had that part of the CPU time for two spells in a row.
    Returns their part of each spell."""
    def cpu_time(cgroups):
        return sum(int((CGROUPS / name / "cpu.stat").read_text().split()[1]) for name in cgroups)

    shares = []
    while len(shares) < 2 or any(abs(share - percent) > 5 for share in shares[-2:]):
        weights = {name: weight(name) for name in ("capsched.slice", "user.slice", *ours, *theirs)}
        assert len(shares) < 20, f"{shares} instead of {percent}, with {weights}"
        before = cpu_time(ours), cpu_time(ours + theirs)
        time.sleep(1.5)
        shares.append(round(100 * (cpu_time(ours) - before[0]) /
                            (cpu_time(ours + theirs) - before[1])))
    return shares


@pytest.fixture
def logins(service):
    if not (CGROUPS / "cgroup.controllers").exists():
        pytest.skip("needs cgroup v2")
    with Logins(service.directory) as shells:
        yield shells


def test_each_queue_has_its_share_however_its_work_started(service, logins, alice, bob, afterwards,
                                                           record_property):
    def spin(user):
        logins.run(user, f"{SPIN}; echo")

    def check(trial, percent, *ours):
        record_property(trial, wait_for_share(percent, list(ours), [slice_of(bob)]))

    root = User.named("root")
    service.reload(config(research=90))
    for user in root, alice, bob:
        logins.run(user, "echo")
    job = service.submit("--queue", "research", "sh", "-c", f"{SPIN}; wait", user=alice)
    service.wait_running(job)
    wait_until(lambda: weight(slice_of(bob)) >= 900 and
               weight("user.slice") >= 0.9 * weight("capsched.slice"),
               "idle shells to weigh as much as the job")
    spin(bob)
    check("job_against_login", 90, f"{TASKS}/research")
    assert max(weight("capsched.slice"), weight("user.slice")) <= weight("system.slice") == 100
    wait_until(lambda: min(weight(slice_of(root)), weight(slice_of(alice))) >=
               5 * weight(slice_of(bob)), "root and an idle shell to go before the busy login")

    service.reload(config(research=75))
    spin(alice)
    check("job_and_login_against_login", 75, f"{TASKS}/research", slice_of(alice))

    service.cancel_all()
    check("login_against_login", 75, slice_of(alice))
    # Root has the largest weight that there is, which a login below its share may reach too.
    assert weight(slice_of(root)) >= weight(slice_of(alice)) > weight(slice_of(bob))
    # Nobody is busy with I/O, so these need not be exact.
    assert 2 <= weight(slice_of(alice), "io.weight") / weight(slice_of(bob), "io.weight") <= 5

    logins.log_out(alice)
    output_of("systemd-run", "--quiet", f"--unit={NOTEBOOK}", "sh", "-c", f"{SPIN}; wait")
    afterwards.callback(systemctl, "stop", NOTEBOOK)
    check("unit_against_login", 75, f"system.slice/{NOTEBOOK}")
    systemctl("stop", "capsched.service")
    assert properties_left() == []
    assert weight(f"system.slice/{NOTEBOOK}") == 100


def test_the_admins_weights_stand_and_ours_all_go(service, logins, alice, bob, afterwards):
    def unit(user):
        return f"user-{user.uid}.slice"

    def wait_until_weighed():
        wait_until(lambda: service.unit_property("CPUWeight", unit(alice)) != "[not set]",
                   "alice's slice to be weighed")

    def check_undone():
        with contextlib.suppress(AssertionError):  # the next line says more
            wait_until(lambda: set(properties_left()) <= {admins})
        assert properties_left() == [admins]
        assert service.unit_property("CPUWeight", unit(alice)) == "[not set]"
        assert (weight("user.slice"), weight(slice_of(alice))) == (100, 100)
        assert weight(slice_of(bob)) == 33

    admins = Path(f"/run/systemd/system.control/{unit(bob)}.d/50-CPUWeight.conf")
    early = Path(f"/run/systemd/system/{unit(bob)}.d")
    afterwards.callback(systemctl, "daemon-reload")
    for directory in admins.parent, early:
        afterwards.callback(shutil.rmtree, directory, ignore_errors=True)
    service.reload(config(research=75))
    for user in alice, bob:
        logins.run(user, "echo")
    wait_until(lambda: weight(slice_of(bob)) > 1000, "bob's slice to be weighed")
    wait_until_weighed()

    # Our drop-in sorts later, and would hide this one.
    early.mkdir()
    (early / "10-admin.conf").write_text("[Slice]\nIOWeight=44\n")
    systemctl("daemon-reload")
    wait_until_weighed()
    wait_until(lambda: weight(slice_of(bob), "io.weight") == 44, "the admin's drop-in to count")

    systemctl("set-property", "--runtime", unit(bob), "CPUWeight=33")
    for key in "outside-use = no", "[scheduler]\nobserve-only = yes":
        service.reload(config(research=75, node=key))
        check_undone()
        service.reload(config(research=75))
        wait_until_weighed()

    # The next agent finds no configuration, so only the unit can have cleared up.
    service.config_file.write_text("nonsense")
    (service.state / "last-good.conf").unlink()
    os.kill(service.pid, signal.SIGKILL)
    check_undone()
    assert weight(slice_of(bob), "io.weight") == 44
