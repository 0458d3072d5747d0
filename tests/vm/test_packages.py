"""The packages' lives: install, upgrade with tasks running, remove and purge."""

import os
import re
from pathlib import Path

import pytest

from harness import Service, User, is_alive, systemctl, wait_until
from harness.machine import Programs
from installation import PROGRAMS, install_deb, package, run
from logins import Logins, ask_logind, lost_at_logout, properties_left

EDITED = "[node]\ncpus = 4\n\n[queue default]\n[queue edited]\n"
# The guest's libraries are in dpkg's database, where rpm cannot see them.
RPM = ("rpm", "--nodeps")
# The guest has no compiler, so it was given what `make` built.
MAKE = ("make", "--directory=/payload", "--assume-old=installable")
NEEDRESTART = Path("/etc/needrestart/conf.d/capsched.conf")


@pytest.fixture
def alice():
    return User.named("alice")


@pytest.fixture
def deb():
    yield install_deb()
    run("dpkg", "--purge", "capsched")


def files_left():
    return run("find", "/etc", "/usr/bin", "/usr/sbin", "/usr/libexec", "/usr/lib/systemd",
               "/usr/share/doc", "/usr/share/man", "/usr/local", "/var/lib",
               "-name", "*capsched*").split()


def next_deb(directory):
    """The same programs as a later version, whose shipped configuration differs."""
    tree = directory / "tree"
    run("dpkg-deb", "--raw-extract", package("capsched_*.deb"), tree)
    control = tree / "DEBIAN/control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+next", control.read_text()))
    with (tree / "etc/capsched.conf").open("a") as config:
        config.write("# A new remark.\n")
    run("dpkg-deb", "--build", "-Znone", tree, directory / "next.deb")
    return directory / "next.deb"


def keeper_pids(service):
    first = int(service.unit_property("MainPID", "capsched-tasks.service"))
    return [first, *map(int, Path(f"/proc/{first}/task/{first}/children").read_text().split())]


def runs_a_replaced_binary(pid):
    try:
        return os.readlink(f"/proc/{pid}/exe").endswith(" (deleted)")
    except FileNotFoundError:
        return False


def check_upgrade(service, user, *command):
    service.reload(EDITED)
    os.mkfifo(service.work / "gate")
    job = service.submit("sh", "-c", "read line <gate; exit 7", user=user)
    pid = service.wait_running(job)["pid"]
    agent, keeper = service.pid, keeper_pids(service)[0]
    old_binary = os.stat(f"/proc/{keeper}/exe")

    run(*command)

    assert not os.path.samestat(old_binary, service.programs.keeper.stat())
    wait_until(lambda: not any(map(runs_a_replaced_binary, keeper_pids(service))),
               "the keeper to run its new binary")
    assert keeper_pids(service)[0] == keeper
    assert service.pid != agent
    assert is_alive(pid)
    assert service.wait_running(job)["pid"] == pid
    (service.work / "gate").write_text("\n")
    ended = service.wait_ended(job)
    assert (ended["attempt"], ended["exit_code"]) == (1, 7)
    assert service.config_file.read_text() == EDITED
    assert service.cli("run", "--queue", "edited", "echo", "ran", user=user).stdout == "ran\n"


def check_slurm_package(service, user, install, remove, conflicts):
    assert not Path("/usr/bin/sbatch").exists()
    run(*install)
    try:
        assert service.slurm("srun", "id", "-un", user=user).stdout == f"{user.name}\n"
        assert Path("/usr/share/man/man1/sbatch.1.gz").exists()
        assert "slurm" in run(*conflicts)
    finally:
        run(*remove, "capsched-slurm")
    assert not Path("/usr/bin/sbatch").is_symlink()


def test_the_deb_starts_by_itself_and_brings_its_manual(deb, alice):
    assert deb.cli("run", "echo", "ran", user=alice).stdout == "ran\n"
    assert deb.unit_property("UnitFileState") == "enabled"
    assert "capsched" in run("journalctl", "--list-catalog")
    names = {Path(line).name for line in run("dpkg", "--listfiles", "capsched").splitlines()}
    assert {"capsched.1.gz", "capsched.conf.5.gz", "capschedd.8.gz", "_capsched"} <= names
    assert Path("/usr/share/bash-completion/completions/capsched").exists()
    assert NEEDRESTART.exists()
    version = run("dpkg-query", "-Wf${Version}", "capsched")
    assert deb.cli("--version").stdout == f"capsched {version}\n"
    check_slurm_package(deb, alice, ("dpkg", "--install", package("capsched-slurm_*.deb")),
                        ("dpkg", "--purge"), ("dpkg-query", "-Wf${Conflicts}", "capsched-slurm"))


def test_a_deb_upgrade_keeps_tasks_and_configuration(deb, alice, tmp_path):
    check_upgrade(deb, alice, "dpkg", "--force-confold", "--install", next_deb(tmp_path))


def test_a_task_from_before_an_upgrade_loses_nothing_at_a_logout(deb, alice):
    assert lost_at_logout(deb, alice, upgrade=install_deb)[0] == []


def test_an_upgrade_with_a_bad_configuration_leaves_an_agent_serving(deb):
    with deb.config_file.open("a") as config:
        config.write("[queue a]\ncapcity = 1\n")
    install_deb()
    assert deb.unit_property("NRestarts") == "0"
    health = deb.cli("health", check=False)
    assert health.returncode == 1 and "capcity" in health.stdout + health.stderr

    (deb.state / "last-good.conf").unlink()
    agent = deb.pid
    install_deb()
    assert deb.pid == agent
    deb.cli("jobs")


def test_removing_the_deb_keeps_the_jobs_and_purging_leaves_nothing(deb, alice):
    def login_weight():
        return deb.unit_property("CPUWeight", f"user-{alice.uid}.slice")

    deb.reload(EDITED)
    job = deb.submit("sleep", "1000", user=alice)
    pid = deb.wait_running(job)["pid"]

    with Logins(deb.directory) as logins:
        logins.run(alice, "echo")
        wait_until(lambda: login_weight() != "[not set]", "her login to be weighed")
        run("dpkg", "--remove", "capsched")
        assert (login_weight(), properties_left()) == ("[not set]", [])
    assert not is_alive(pid)
    assert not PROGRAMS.capschedd.exists()
    assert deb.config_file.read_text() == EDITED

    install_deb()
    wait_until(lambda: len(deb.task(job)["attempts"]) == 2, "the job to run again")

    run("dpkg", "--purge", "capsched")
    assert files_left() == []
    assert ask_logind("RemoveIPC") == "true"
    assert not Path("/sys/fs/cgroup/capsched.slice").exists()


def test_the_rpm_installs_runs_a_job_upgrades_and_goes(alice):
    run(*RPM, "--install", package("capsched-[0-9]*.rpm"))
    try:
        systemctl("enable", "--now", "capsched.service")
        service = Service(PROGRAMS)
        assert ask_logind("RemoveIPC") == "false"
        assert NEEDRESTART.exists()
        assert service.cli("run", "echo", "ran", user=alice).stdout == "ran\n"
        check_slurm_package(service, alice, (*RPM, "--install", package("capsched-slurm-*.rpm")),
                            (*RPM, "--erase"), ("rpm", "--query", "--conflicts", "capsched-slurm"))
        check_upgrade(service, alice, *RPM, "--reinstall", package("capsched-[0-9]*.rpm"))
    finally:
        run(*RPM, "--erase", "capsched")
    assert service.unit_property("ActiveState", "capsched-tasks.service") == "inactive"
    assert sorted(files_left()) == ["/etc/capsched.conf.rpmsave", "/var/lib/capsched"]
    run("rm", "-r", *files_left())


def test_make_install_starts_the_service_upgrades_it_and_is_undone(alice):
    run(*MAKE, "install")
    try:
        service = Service(Programs.installed(Path("/usr/local")))
        assert service.cli("run", "echo", "ran", user=alice).stdout == "ran\n"
        assert service.unit_property("UnitFileState") == "enabled"
        assert ask_logind("RemoveIPC") == "false"
        assert "capsched" in run("journalctl", "--list-catalog")
        assert NEEDRESTART.exists()
        check_upgrade(service, alice, *MAKE, "install")
    finally:
        packaged_agent = Path("/usr/sbin/capschedd")
        packaged_agent.touch()
        run(*MAKE, "uninstall")
        packaged_agent.unlink()
    assert NEEDRESTART.exists(), "a package that is installed still needs it"
    run(*MAKE, "uninstall")
    assert service.unit_property("ActiveState", "capsched-tasks.service") == "inactive"
    assert sorted(files_left()) == ["/etc/capsched.conf", "/var/lib/capsched"]
    run("rm", "-r", *files_left())
