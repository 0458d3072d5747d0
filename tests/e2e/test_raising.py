"""More time and memory for a running task."""

import os
import time
from pathlib import Path

import pytest
from harness import wait_until
from harness.machine import User

NOBODY = User.named("nobody")
LIMITED = "[queue default]\ncapacity = 100%\nmax-time = 4h\n"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as an ordinary user")


def limit_of(agent, job):
    return agent.wait_running(job)["time_limit"]


def started(agent, *options, **how):
    job = agent.submit(*options, "sleep", "1000", **how)
    agent.wait_running(job)
    return job


def test_a_longer_limit_outlasts_a_freeze_and_a_restart(agent):
    running, frozen = started(agent, "-t", "2s"), started(agent, "-t", "2s")
    agent.cli("suspend", frozen)
    assert "1 running task now has 3s" in agent.cli("update", running, "-t", "3s").stderr
    agent.cli("update", frozen, "-t", "3s")
    agent.kill()
    agent.start()
    agent.cli("resume", frozen)
    for job in running, frozen:
        attempt = agent.wait_ended(job)
        assert (attempt["reason"], attempt["time_limit"]) == ("timeout", 3)
        assert attempt["ended"] - attempt["started"] >= 3


def test_a_shorter_limit_is_only_for_later_attempts(agent):
    job = started(agent, "-t", "1h")
    assert "keep their longer time limit" in agent.cli("update", job, "-t", "1s").stderr
    assert limit_of(agent, job) == 3600


def test_a_plus_is_not_taken_for_the_total(agent):
    job = started(agent, "-t", "9h")
    for change in ("update", "--time=+1h"), ("update", "--mem=+1G"), ("retry", "--time=+1h"):
        result = agent.cli(*change, job, check=False)
        assert result.returncode == 2 and "Give the new total" in result.stderr
    assert agent.job(job)["time_limit"] == 9 * 3600


def test_more_time_than_a_drain_leaves_gets_a_note(agent):
    job = started(agent, "-t", "1h")
    agent.cli("drain", "--at", "+3h", "--reason", "new disks")
    assert "new disks" not in agent.cli("update", job, "-t", "2h").stderr
    assert "new disks" in agent.cli("update", job, "-t", "4h").stderr


def test_the_limit_signal_comes_again_and_a_grace_goes_on(agent):
    job = agent.submit("-t", "3s", "--limit-signal", "USR1", "--limit-signal-before", "2s",
                       "--limit-signal-to", "script", "sh", "-c",
                       "trap 'echo soon' USR1; trap 'echo over' TERM; while :; do sleep .05; done")
    wait_until(lambda: "soon" in agent.output(job), "the first signal")
    agent.cli("update", job, "-t", "4500ms")
    wait_until(lambda: "over" in agent.output(job), "the warning")
    assert agent.output(job).count("soon") == 2
    assert "has had its warning" in agent.cli("update", job, "-t", "1h").stderr
    assert limit_of(agent, job) == 4.5


@as_root
def test_only_an_admin_passes_max_time_and_the_job_stays_admitted(start_agent):
    agent = start_agent(LIMITED + "[queue other]\ncapacity = 0%\nmax-time = 4h\n")
    job = started(agent, "-q", "default", "-t", "1h", user=NOBODY)
    agent.cli("update", job, "-t", "4h", user=NOBODY)
    assert "ask an admin" in agent.cli("update", job, "-t", "5h", user=NOBODY, check=False).stderr
    assert limit_of(agent, job) == 4 * 3600
    agent.cli("update", job, "-t", "9h")
    agent.kill()
    agent.start()
    agent.cli("update", job, "-c", "2", user=NOBODY)
    for change in ("-t", "10h"), ("-q", "other"):
        assert "max-time" in agent.cli("update", job, *change, user=NOBODY, check=False).stderr
    agent.cli("requeue", job, user=NOBODY)
    wait_until(lambda: agent.wait_running(job)["attempt"] == 2, "the next attempt")
    assert limit_of(agent, job) == 9 * 3600

    agent.reload(LIMITED + "admin-acl = nobody\n")
    agent.cli("update", job, "-t", "10h", user=NOBODY)
    assert limit_of(agent, job) == 10 * 3600


@as_root
def test_only_an_admin_lets_a_backfilled_task_delay_a_reservation(start_agent):
    agent = start_agent(LIMITED)
    first = started(agent, "-c", "2", "-t", "1h", user=NOBODY)
    large = agent.submit("-c", "4", "true", user=NOBODY)
    small = started(agent, "-t", "10min", user=NOBODY)
    agent.kill()
    agent.start()

    def minutes_to_wait():
        return round((agent.call("Why", id=large)["estimate"]["start"] - time.time()) / 60)

    agent.cli("update", small, "-t", "50min", user=NOBODY)
    assert f"ahead of job {large}" in agent.cli("update", small, "-t", "2h", user=NOBODY).stderr
    assert (limit_of(agent, small), minutes_to_wait()) == (3000, 60)
    agent.cli("update", first, "-t", "90min", user=NOBODY)
    assert minutes_to_wait() == 90
    later = agent.submit("-t", "100min", "sleep", "1000", user=NOBODY)
    assert agent.call("Why", id=later)["state"] == "waiting"
    agent.cli("update", small, "-t", "2h")
    assert minutes_to_wait() == 120
    agent.wait_running(later)


def test_memory_is_raised_where_there_is_room(agent):
    job, other = started(agent, "--mem", "1G"), started(agent, "--mem", "1G")
    assert "now has 2G" in agent.cli("update", job, "--mem", "2G").stderr
    agent.kill()
    agent.start()
    refusal = agent.cli("update", other, "--mem", "3G").stderr
    assert "stays at 1G" in refusal and "no room for 3G" in refusal and "allow it 2G" in refusal
    assert [agent.wait_running(each)["resources"]["memory"] >> 30
            for each in (job, other)] == [2, 1]


def test_memory_past_the_guarantee_is_borrowed_or_refused(start_agent):
    agent = start_agent("[queue a]\ncapacity = 50%\n[queue b]\ncapacity = 50%\n")
    pinned = started(agent, "-q", "a", "--mem", "1G", "--no-preempt")
    job = started(agent, "-q", "a", "--mem", "1G")
    assert "no room" in agent.cli("update", pinned, "--mem", "2G").stderr
    assert "now borrowed" in agent.cli("update", job, "--mem", "3G").stderr
    agent.reload("[queue a]\ncapacity = 50%\nreclaim-within = 1s\n"
                 "[queue b]\ncapacity = 50%\nreclaim-within = 1s\n")
    agent.wait_running(agent.submit("-q", "b", "--mem", "2G", "sleep", "1000"))
    assert agent.task(job)["attempts"][0]["reason"] == "reclaimed"


@as_root
def test_an_owner_cannot_take_reserved_memory(agent):
    started(agent, "--mem", "2G", "-t", "1h")
    job = started(agent, "--mem", "512M", "-t", "2h", user=NOBODY)
    large = agent.submit("--mem", "3G", "true")
    assert "now has 1G" in agent.cli("update", job, "--mem", "1G", user=NOBODY).stderr
    assert f"reserved for job {large}" in agent.cli("update", job, "--mem", "2G",
                                                    user=NOBODY).stderr


def test_a_raise_reaches_a_node_of_a_cluster(start_cluster):
    node = start_cluster(nodes=2).node("node2")
    job = started(node, "-t", "2s", "--mem", "100M")
    node.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=+0:30", "MinMemoryNode=200")
    witness = node.submit("-t", "2s", "sleep", "1000")
    assert node.wait_ended(witness)["reason"] == "timeout"
    attempt = node.wait_running(job)
    assert (attempt["time_limit"], attempt["resources"]["memory"]) == (62, 200 << 20)


@pytest.mark.needs("memory-limit")
def test_the_kernel_gets_the_raised_limit_and_root_enters_as_the_owner(service, alice):
    job = started(service, "--mem", "64M", user=alice)
    limit = Path(service.wait_running(job)["cgroup"], "memory.max")
    service.cli("update", job, "--mem", "256M", user=alice)
    wait_until(lambda: int(limit.read_text()) == 256 << 20, "the kernel's limit to rise")
    for user in alice, None:
        said = service.cli("run", "--in", job, "sh", "-c", "id -un; cat /proc/self/cgroup",
                           user=user).stdout
        assert said.startswith("alice\n") and f"/{job}.0.1\n" in said
