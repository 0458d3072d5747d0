"""Nothing of a task is left when it has ended."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import IN_GUEST, is_alive, wait_until
from harness.cgroups import subtrees_named_after
from tasks import ON_EACH_BACK_END, python, run_to_end, shell, until_exists, wait_for_lines

DAEMON = "(setsid sh -c 'trap \"\" TERM; echo $$ >daemon; exec sleep 1000' &)"


@ON_EACH_BACK_END
def test_a_daemon_goes_when_its_task_exits(agent, back_end):
    job = agent.submit(*shell(f"{DAEMON}; {until_exists('go')}"))
    daemon = int(wait_for_lines(agent.work / "daemon")[0])
    (agent.work / "go").touch()
    attempt = agent.wait_ended(job)
    assert (attempt["reason"], attempt["exit_code"]) == ("exited", 0)
    assert not is_alive(daemon)


@ON_EACH_BACK_END
def test_a_daemon_goes_when_its_task_is_cancelled(start_agent, back_end):
    agent = start_agent("[queue default]\ngrace = 100ms\n")
    job = agent.submit(*shell(f"{DAEMON}; sleep 1000"))
    daemon = int(wait_for_lines(agent.work / "daemon")[0])
    cgroup = agent.wait_running(job)["cgroup"]
    agent.cli("cancel", job)
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert not is_alive(daemon)
    assert not cgroup or not Path(cgroup).exists()


@ON_EACH_BACK_END
def test_a_program_that_waits_for_its_warning_keeps_its_grace_and_its_shell(start_agent, back_end):
    agent = start_agent("[queue default]\ngrace = 1h\n")
    program = python("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\n"
                     "print('ready', flush=True); signal.sigwait([signal.SIGTERM])\n"
                     "while not os.path.exists('go'): time.sleep(0.02)\nprint('saved')")
    job = agent.submit(*shell(f"{shlex.join(program)}; true"))
    wrapper = agent.wait_running(job)["pid"]
    wait_until(lambda: agent.output(job))
    agent.cli("cancel", job)
    run_to_end(agent, "true")
    assert is_alive(wrapper)
    (agent.work / "go").touch()
    assert agent.wait_ended(job)["reason"] == "cancelled"
    assert agent.output(job) == "ready\nsaved\n"


def cgroups_beside(cgroup):
    return [str(each) for each in Path(cgroup).parent.iterdir() if each.is_dir()]


@ON_EACH_BACK_END
def test_many_tasks_leave_no_cgroup_and_no_descriptor(agent, back_end):
    def descriptors():
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in (agent.pid, *agent.keeper_pids())]

    first = agent.submit(*shell(until_exists("go")))
    cgroup = agent.wait_running(first)["cgroup"]
    (agent.work / "go").touch()
    agent.wait_ended(first)
    before = descriptors()
    count = 10000 if back_end == "cgroups" and not IN_GUEST else 200
    job = agent.submit("-a", f"1-{count}", "-c", "0.02", "--mem", "16M", "-o", "/dev/null", "true")
    agent.cli("wait", job, timeout=240)
    wait_until(lambda: all(now <= then for now, then in zip(descriptors(), before, strict=True)),
               "the descriptors to be closed")
    wait_until(lambda: not cgroup or not cgroups_beside(cgroup), "the cgroups to go")


@pytest.mark.needs("containment")
@pytest.mark.parametrize("array, indices", [("1-40", range(1, 41)), ("1-40:3", range(1, 41, 3))])
def test_brief_tasks_each_get_their_own_cgroup_and_no_other_is_left(agent, array, indices):
    neighbour = agent.wait_running(agent.submit("-c", "3", "sleep", "1000"))
    job = agent.submit("-a", array, "-o", "%a", "cat", "/proc/self/cgroup")
    agent.cli("wait", job, timeout=120)
    hierarchies = Path(f"/proc/{neighbour['pid']}/cgroup").read_text().count("/queues/default/")
    for index in indices:
        groups = (agent.work / str(index)).read_text()
        assert groups.count(f"/queues/default/{job}.{index}.1\n") == hierarchies > 0
    wait_until(lambda: cgroups_beside(neighbour["cgroup"]) == [neighbour["cgroup"]],
               "the cgroups to go")
    wait_until(lambda: not [group for top in subtrees_named_after(agent.state)
                            for group in top.glob(f"queues/default/{job}.*")],
               "the cgroups to go from every hierarchy")


def test_a_task_that_will_not_die_withholds_only_its_own_room(agent, guest):
    image, mount = agent.directory / "image", agent.directory / "mount"
    mount.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "8M"], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    subprocess.run(["fsfreeze", "--freeze", mount], check=True)
    try:
        stuck = agent.submit("-c", "3", "mkdir", mount / "directory")
        stat = Path(f"/proc/{agent.wait_running(stuck)['pid']}/stat")
        wchan = stat.with_name("wchan")
        wait_until(lambda: "rwsem" in wchan.read_text(), "the task to hang on the file system")
        agent.cli("cancel", "--now", stuck)
        large = agent.submit("-c", "4", "true")
        wait_until(lambda: "have not gone" in agent.log(), "the task to be called stuck")
        assert agent.job(large)["state"] == "waiting"
        assert "stuck in the kernel withholds 3 CPUs" in agent.cli("why", large).stdout
        agent.cli("cancel", large)
        assert run_to_end(agent, "-c", "1", "true")[0]["exit_code"] == 0
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", mount], check=True)
        subprocess.run(["umount", "--lazy", mount], check=True)
    assert agent.wait_ended(stuck)["reason"] == "cancelled"
    assert run_to_end(agent, "-c", "4", "true")[0]["exit_code"] == 0
