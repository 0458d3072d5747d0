"""What a task must not inherit: the variables of a login, and those of another task."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from tasks import run_to_end, shell

LOGIN = {
    "XDG_SESSION_ID": "4", "XDG_SESSION_TYPE": "tty", "XDG_SESSION_CLASS": "user",
    "DBUS_SESSION_BUS_ADDRESS": "unix:abstract=/tmp/dbus-a", "SSH_TTY": "/dev/pts/9",
    "SSH_CONNECTION": "::1 1 ::1 22", "SSH_CLIENT": "::1 1 22", "GPG_TTY": "/dev/pts/9",
    "SSH_AUTH_SOCK": "/tmp/ssh-a/agent.1", "DISPLAY": "localhost:10.0",
    "TMPDIR": "/run/user/1000/tmp", "KRB5CCNAME": "FILE:/run/user/1000/krb5cc",
    "DOCKER_HOST": "unix:///run/user/1000/docker.sock", "PLUGIN_PATH": "/run/user/1000/plugins",
}


def environment(output):
    return dict(line.split("=", 1) for line in output.split("\0") if line)


def seen_by_task(agent, given):
    return environment(run_to_end(agent, "env", "-0", env=given)[1])


def test_a_task_inherits_nothing_of_the_login_but_an_attached_one_does(agent):
    assert not LOGIN.keys() & seen_by_task(agent, LOGIN).keys()
    whole = {**LOGIN, "XDG_RUNTIME_DIR": "/run/user/1000"}
    assert whole.items() <= environment(agent.cli("run", "env", "-0", env=whole).stdout).items()


def test_what_outlasts_the_login_stays(agent):
    lasting = {"DISPLAY": ":99", "SSH_AUTH_SOCK": "/tmp/ssh-a/agent.1", "SSH_AGENT_PID": "2",
               "XDG_RUNTIME_DIR": "/scratch/run/user/1000", "XDG_DATA_HOME": "/data",
               "BASH_FUNC_f%%": "() { ls /run/user/1000; }"}
    seen = seen_by_task(agent, {**LOGIN, **lasting, "PATH": "/run/user/1000/bin:/usr/bin::/bin"})
    assert lasting.items() <= seen.items()
    assert seen["PATH"] == "/usr/bin::/bin"


@pytest.mark.guest
@pytest.mark.parametrize("is_taken", [False, True])
def test_a_task_gets_a_private_runtime_directory(agent, afterwards, is_taken):
    usual = Path(f"/dev/shm/capsched-{os.geteuid()}")
    if usual.exists():
        pytest.skip(f"{usual} is in use on this machine")
    if is_taken:
        usual.symlink_to(agent.work)
        afterwards.callback(usual.unlink)
    directory = Path(seen_by_task(agent, {"XDG_RUNTIME_DIR": "/run/user/1000"})["XDG_RUNTIME_DIR"])
    assert directory.parent == usual.parent
    afterwards.callback(shutil.rmtree, directory)
    assert (directory == usual) != is_taken
    assert directory.lstat().st_mode == stat.S_IFDIR | 0o700


@pytest.mark.parametrize("outside, inside, seen", [
    ({}, "", "3"),
    ({}, "OMP_NUM_THREADS=2", "2"),
    ({}, "CAPSCHED_KEEP_THREADS=1", "1"),
    ({"OMP_NUM_THREADS": "1"}, "", "1"),
    ({"OMP_NUM_THREADS": "1"}, "env -u OMP_NUM_THREADS", "3"),
])
def test_only_a_users_own_thread_count_passes_to_a_job_from_a_task(agent, outside, inside, seen):
    nested = f"{inside} {agent.programs.capsched} run -c 3 printenv OMP_NUM_THREADS"
    assert run_to_end(agent, "-c", "1", *shell(nested), env=outside)[1] == f"{seen}\n"


def test_a_tasks_devices_do_not_pass_to_a_node_that_has_none(agent):
    given = {"CAPSCHED_DEVICES_GPU": "", "CAPSCHED_DEVICES_FPGA": "/dev/fpga0",
             "CUDA_VISIBLE_DEVICES": "", "ROCR_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    assert not given.keys() & seen_by_task(agent, given).keys()
    assert seen_by_task(agent, {"CUDA_VISIBLE_DEVICES": "1"})["CUDA_VISIBLE_DEVICES"] == "1"
