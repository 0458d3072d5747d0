"""What is held or suspended stays so until someone who may undo that does."""

import os
import signal

import pytest

from harness import machine, wait_until
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")


def refusal(agent, user, *arguments):
    result = agent.cli(*arguments, user=user, check=False)
    assert result.returncode == 1
    return result.stderr


def test_a_user_cannot_undo_a_hold(start_agent, alice, bob):
    agent = start_agent("[queue default]\nadmin-acl = bob\n[queue hers]\nadmin-acl = alice\n")
    agent.cli("drain")
    by_root, by_admin, by_both, in_part = (
        agent.submit("-a", "1-2", "true", user=alice) for _ in range(4))
    agent.cli("hold", by_both, user=alice)
    agent.cli("hold", by_root, by_both, f"{in_part}.1")
    agent.cli("hold", by_admin, user=bob)
    agent.restart()
    agent.cli("hold", by_root, by_admin, in_part, user=alice, check=False)
    assert "held by root" in refusal(agent, alice, "release", "--me")
    assert "held by root" in refusal(agent, alice, "release", f"{by_root}.2")
    assert "held by root" in refusal(agent, bob, "release", by_root)
    assert "admin of its queue" in refusal(agent, alice, "update", by_admin, "-q", "hers")
    assert [job["task_counts"]["held"] for job in agent.json("jobs")] == [2] * 4
    agent.cli("release", f"{in_part}.2", user=alice)
    agent.cli("release", by_admin, user=bob)
    agent.cli("release", by_root, by_both, in_part)
    agent.cli("undrain")
    agent.cli("wait", by_root, by_admin, by_both, in_part)


def test_a_retry_does_not_undo_a_hold(agent, alice):
    first = agent.submit("-a", "1-2%1", *shell(f"{until_exists('go')}; exit 1"), user=alice)
    second = agent.submit("--after", first, "true", user=alice)
    agent.wait_running(first, 1)
    agent.cli("hold", first, second)
    (agent.work / "go").touch()
    agent.wait_ended(first, 1)
    agent.cli("cancel", first, user=alice)
    agent.cli("retry", first, user=alice)
    assert [job["state"] for job in agent.json("jobs")] == ["held", "held"]
    assert "held by root" in refusal(agent, alice, "release", first)
    assert "held by root" in refusal(agent, alice, "release", second)


def test_a_user_cannot_undo_a_suspension(start_agent, alice):
    agent = start_agent("[queue default]\ngrace = 1h\nreclaim-within = 2h\n")
    job = agent.submit(*FOREVER, user=alice)
    stubborn = agent.submit(*shell("trap '' TERM; echo; sleep 1000"), user=alice)
    pid = agent.wait_running(job)["pid"]
    wait_until(lambda: agent.output(stubborn), "the task to ignore TERM")
    agent.cli("suspend", job, user=alice)
    agent.cli("suspend", job, stubborn)
    agent.restart()
    assert "suspended by root" in refusal(agent, alice, "resume", "--me")
    agent.cli("cancel", stubborn, user=alice)
    assert agent.wait_ended(stubborn)["signal"] == signal.SIGKILL

    agent.cli("resume", job)
    assert agent.wait_running(job)["pid"] == pid


def test_cancelling_the_frozen_tasks_of_an_array_starts_no_others(agent):
    job = agent.submit("-a", "1-2%1", *FOREVER)
    agent.wait_running(job, 1)
    agent.cli("suspend", job)
    agent.cli("cancel", "--now", f"{job}.1")
    agent.wait_ended(job, 1)
    assert agent.call("Why", id=job)["reason"] == "suspended"
    agent.cli("resume", job)
    agent.wait_running(job, 2)


@pytest.mark.fallback
def test_the_signal_to_continue_resumes_nothing(agent):
    job = agent.submit(*FOREVER)
    agent.wait_running(job)
    agent.cli("suspend", job)
    assert not agent.call("Signal", id=job, signal=signal.SIGCONT)["delivered"]


@pytest.mark.fallback
def test_a_suspended_task_that_is_killed_does_not_run_again_by_its_retries(agent):
    job = agent.submit("--retries", 1, *FOREVER)
    pid = agent.wait_running(job)["pid"]
    agent.cli("suspend", job)
    wait_until(lambda: machine.is_stopped(pid), "the task to stop")
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: agent.task(job)["attempts"][0]["ended"], "the attempt to end")
    assert agent.job(job)["state"] == "held"


def test_a_suspended_task_that_a_drain_ends_is_held(agent):
    job = agent.submit(*FOREVER)
    agent.wait_running(job)
    agent.cli("suspend", job)
    agent.cli("drain", "--timeout", "0")
    assert agent.wait_state(job, "held", "waiting")["state"] == "held"
    agent.cli("undrain")
    agent.cli("release", job)
    assert agent.wait_running(job)["attempt"] == 2
    assert agent.job(job)["state"] == "running"
