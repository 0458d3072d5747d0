"""Retries wait, longer each time, and an array whose tasks keep failing at once is held."""

import pytest

from harness import wait_until
from tasks import shell


def attempts_of(client, job):
    return [attempt for task in client.job(job)["tasks"] for attempt in task["attempts"]]


def test_each_retry_waits_longer_and_through_a_restart(agent):
    job = agent.submit("--retries", 2, "false")
    wait_until(lambda: [each["reason"] for each in attempts_of(agent, job)] == ["exited"] * 2,
               "two failures")
    agent.restart()
    why = agent.call("Why", id=job)
    agent.wait_ended(job)
    first, second, third = attempts_of(agent, job)
    assert second["started"] - first["ended"] >= 0.99 and third["started"] - second["ended"] >= 2.99
    assert why["reason"] == "retry" or why["state"] != "waiting"


@pytest.mark.parametrize("clustered", [False, True])
def test_a_failing_array_is_held_and_goes_on_when_it_is_released(agent, start_cluster, clustered):
    client = start_cluster("", nodes=1).node("node1") if clustered else agent
    job = client.submit("-a", "1-60%4", "--retries", 1, *shell("test -e mended"))
    client.wait_state(job, "held")
    assert 20 <= len(attempts_of(client, job)) < 24
    client.restart()
    why = wait_until(lambda: client.cli("why", job, check=False).stdout, "the agent")
    assert "kept failing at once" in why and f"capsched release {job}" in why
    assert "held for its failures" in client.cli("show", job).stdout
    (client.work / "mended").touch()
    client.cli("release", job)
    assert not client.job(job)["held_for_failures"]
    client.wait_ended(job)
    assert client.job(job)["task_counts"]["succeeded"] >= 50


def test_the_second_hold_takes_longer_to_come(agent):
    job = agent.submit("-a", "1-120%1", "false")
    assert agent.wait_state(job, "held")["task_counts"]["failed"] == 20
    agent.wait_logged("capsched release")
    assert "keep failing" in agent.popen("wait", job).stderr.readline()
    agent.cli("release", job)
    assert agent.wait_state(job, "held")["task_counts"]["failed"] == 100


@pytest.mark.parametrize("options, command", [
    (("--keep-going",), "false"), ((), "[ $((CAPSCHED_TASK_INDEX % 15)) = 0 ]")])
def test_an_array_is_not_held_if_it_says_so_or_some_tasks_succeed(agent, options, command):
    job = agent.submit("-a", "1-45%1", *options, *shell(command))
    assert agent.wait_state(job, "held", "failed")["state"] == "failed"


def test_slurms_tools_get_their_failures_and_no_hold(agent):
    job = int(agent.slurm("sbatch", "--parsable", "-a", "1-25%1", "--wrap", "false").stdout)
    assert agent.wait_state(job, "held", "failed")["state"] == "failed"
