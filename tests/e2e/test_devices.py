"""Devices as resources, and the kernel refusing a task those that it was not given."""

import os
import signal
import stat
from collections import Counter
from pathlib import Path

import pytest

from harness import systemctl
from probes import report, submit_probe

# Reserved for local use, and without a driver: opening one gives ENXIO unless it is refused first.
LOCAL_MAJOR = 60


@pytest.fixture
def gpus(guest):
    """Four character devices, and last a second name for the first."""
    files = [Path(f"/dev/capsched-test-{os.getpid()}-{name}") for name in (0, 1, 2, 3, "alias")]
    for number, file in enumerate(files):
        os.mknod(file, stat.S_IFCHR, os.makedev(LOCAL_MAJOR, number % 4))
        file.chmod(0o666)
    yield [str(file) for file in files]
    for file in files:
        file.unlink()


def node_with(files):
    return f"[node]\ncpus = 16\nmemory = 4G\ndevices.gpu = {', '.join(files)}\n"


def test_tasks_start_where_the_agent_may_not_deny_devices(guest, start_agent, monkeypatch):
    agent = start_agent(start=False)
    command = ["setpriv", "--bounding-set=-sys_admin,-net_admin", *agent.command]
    monkeypatch.setattr(type(agent), "command", command)
    agent.start()
    assert agent.enforcement("devices") != "kernel"
    assert agent.cli("run", "echo", "ran").stdout == "ran\n"


def test_a_task_opens_only_its_own_device_whatever_its_environment_says(start_agent, gpus):
    agent = start_agent(node_with(gpus[:4]))
    assert agent.enforcement("devices") == "kernel"
    files = [*gpus, "/dev/zero"]
    overwrite = "export CUDA_VISIBLE_DEVICES=0,1,2,3"
    one = report(agent, submit_probe(agent, files, "--gpus", 1, prelude=overwrite))
    three = report(agent, submit_probe(agent, files, "--gpus", 3, prelude=overwrite))
    none = report(agent, submit_probe(agent, files, prelude=overwrite))

    assert (len(one & set(gpus[:4])), len(three & set(gpus[:4]))) == (1, 3)
    assert one & three == none == {"/dev/zero"}
    for allowed in (one, three):
        assert (gpus[4] in allowed) == (gpus[0] in allowed)


def test_a_task_is_told_which_device_it_may_open(start_agent, gpus):
    agent = start_agent(node_with(gpus[:4]))
    for _ in range(2):
        job = submit_probe(agent, gpus[:4], "--gpus", 2,
                           prelude='echo "$CAPSCHED_DEVICES_GPU" | tr , " "')
        assert len(report(agent, job)) == 2
        assert report(agent, job, line=1) == report(agent, job)


def test_twelve_thirds_share_four_devices_and_a_thirteenth_waits(start_agent, gpus):
    agent = start_agent(node_with(gpus[:4]))
    jobs = [submit_probe(agent, gpus[:4], "--gpus", "0.333") for _ in range(13)]
    held = [report(agent, job) for job in jobs[:12]]
    assert Counter(map(frozenset, held)) == {frozenset([file]): 3 for file in gpus[:4]}
    assert agent.job(jobs[12])["state"] == "waiting"

    agent.cli("cancel", jobs[4])
    assert report(agent, jobs[12]) == held[4]


def test_device_access_outlives_systemds_reloads_and_the_agent(service, alice, gpus):
    service.reload(node_with(gpus[:4]) + "[queue default]\n")
    assert service.enforcement("devices") == "kernel"
    job = submit_probe(service, [*gpus[:4], "/dev/zero"], "--gpus", 1, user=alice)
    allowed = report(service, job)
    assert len(allowed) == 2 and "/dev/zero" in allowed
    pid = service.wait_running(job)["pid"]

    for line, action in enumerate(("daemon-reload", "daemon-reexec", "restart capsched"), 1):
        systemctl(*action.split())
        os.kill(pid, signal.SIGUSR1)
        assert report(service, job, line) == allowed, action
    assert report(service, submit_probe(service, gpus[:4], user=alice)) == set()


@pytest.mark.fallback
def test_without_cgroups_devices_are_handed_out_but_not_called_enforced(start_agent):
    agent = start_agent(node_with(["/dev/zero", "/dev/full"]))
    script = "echo $CUDA_VISIBLE_DEVICES; exec sleep 600"
    jobs = [agent.submit("--gpus", 1, "--", "sh", "-c", script) for _ in range(2)]
    assert report(agent, jobs[0]) | report(agent, jobs[1]) == {"0", "1"}
    assert agent.enforcement("devices") == "nothing"
