"""What a job can wait for: a failure, a start, a counterpart, a namesake or a time."""

import time

import pytest

from harness import wait_until
from tasks import shell, until_exists

# Each task ends with the status that the test writes for it.
TOLD = shell('f=$CAPSCHED_JOB_ID.$CAPSCHED_TASK_INDEX; until [ -s $f ]; do sleep 0.02; done; '
             'exit $(cat $f)')


def end(agent, job, status, index=0):
    (agent.work / f"{job}.{index}").write_text(str(status))
    agent.wait_ended(job, index)


def states(agent, job):
    return {task["index"]: task["state"] for task in agent.job(job)["tasks"]}


def reason(agent, job):
    return agent.call("Why", id=job)["reason"]


@pytest.mark.parametrize("status, state", [(0, "cancelled"), (3, "succeeded")])
def test_after_failure_runs_only_after_a_failure(agent, status, state):
    first = agent.submit(*TOLD)
    early = agent.submit("--after-failure", first, "true")
    agent.restart()
    assert reason(agent, early) == "dependency"
    end(agent, first, status)
    for job in early, agent.submit("--after-failure", first, "true"):
        message = agent.wait_state(job, "succeeded", "cancelled")["message"]
        assert agent.job(job)["state"] == state
        assert message == (f"It was to run after a failure of job {first}, which succeeded."
                           if status == 0 else None)


def test_a_retry_brings_back_no_job_whose_other_condition_nobody_followed(agent):
    first, second = agent.submit(*TOLD), agent.submit(*TOLD)
    job = agent.submit("--after", first, "--after-failure", second, "true")
    end(agent, first, 1)
    end(agent, second, 0)
    (agent.work / f"{first}.0").write_text("0")
    agent.cli("retry", first)
    agent.wait_state(first, "succeeded")
    assert agent.job(job)["state"] == "cancelled" and not agent.task(job)["attempts"]


def test_after_start_runs_beside_its_prerequisite(agent):
    first = agent.submit("--hold", *TOLD)
    second = agent.submit("--after-start", first, "true")
    agent.restart()
    assert (agent.job(first)["state"], reason(agent, second)) == ("held", "dependency")
    agent.cli("release", first)
    agent.cli("wait", second, agent.submit("--after-start", first, "true"))
    assert agent.job(first)["state"] == "running"


def test_after_each_follows_every_task_alone(agent):
    first = agent.submit("-c", "0.1", "-a", "1-6", *TOLD)
    end(agent, first, 0, 1)
    end(agent, first, 1, 2)
    second = agent.submit("-a", "1-6", "--after-each", first, "true")
    third = agent.submit("-a", "3-5", "--after-each", second, "true")
    agent.wait_ended(second, 1)
    assert "same index" in " ".join(agent.call("Why", id=second)["sentences"])
    end(agent, first, 0, 3)
    agent.wait_ended(third, 3)
    agent.restart()
    end(agent, first, 1, 4)
    assert states(agent, third) == {3: "succeeded", 4: "cancelled", 5: "waiting"}
    end(agent, first, 0, 5)
    agent.wait_ended(third)
    agent.cli("cancel", "--now", first)
    agent.wait_ended(second)
    assert [index for index, state in states(agent, second).items() if state == "succeeded"] == \
        [1, 3, 5]
    assert [bool(task["attempts"]) for task in agent.job(second)["tasks"]] == [True, False] * 3


def test_after_each_needs_every_counterpart_and_follows_a_cancel_of_all(agent):
    first = agent.submit("--hold", "-a", "1-3", "true")
    refused = agent.cli("submit", "-a", "2-4", "--after-each", first, "true", check=False)
    assert refused.returncode == 1 and f"Job {first} has no task 4" in refused.stderr
    early = agent.submit("-a", "1-3", "--after-each", first, "true")
    agent.cli("cancel", first)
    for job in early, agent.submit("-a", "1-3", "--after-each", first, "true"):
        assert set(states(agent, job).values()) == {"cancelled"} and agent.job(job)["ended"]


def test_a_singleton_waits_for_all_its_earlier_namesakes(agent):
    first, second = (agent.submit("-J", "same", *TOLD) for _ in range(2))
    dropped, last = (agent.submit("-J", "same", "--singleton", "true") for _ in range(2))
    agent.cli("wait", agent.submit("-J", "other", "--singleton", "true"))
    agent.cli("cancel", dropped)
    end(agent, second, 1)
    assert reason(agent, last) == "dependency"
    agent.restart()
    assert reason(agent, last) == "dependency"
    end(agent, first, 0)
    agent.cli("wait", last)


def test_a_job_starts_no_sooner_than_its_time(agent):
    far = agent.submit("--start-at", "+2h", "true")
    moment = time.time() + 1.5
    near = agent.submit("--start-at", f"@{moment}", "true")
    agent.restart()
    assert agent.wait_ended(near)["started"] >= moment - 0.001
    why = agent.call("Why", id=far)
    assert why["reason"] == "start-time"
    assert why["estimate"]["start"] == pytest.approx(agent.job(far)["submitted"] + 7200, abs=30)
    assert "start-at" in agent.cli("show", far).stdout
    agent.cli("wait", agent.submit("--start-at", "2001-01-01 10:00", "true"))
    an_hour_ago = time.strftime("%H:%M", time.localtime(time.time() - 3600))
    assert 22 * 3600 - 120 < agent.job(agent.submit("--start-at", an_hour_ago, "true"))["start_at"] \
        - time.time() <= 24 * 3600
    assert "is no time" in agent.cli("submit", "--start-at", "2h", "true", check=False).stderr


def test_a_start_time_and_a_prerequisite_both_hold(agent):
    first = agent.submit(*shell(until_exists("go")))
    job = agent.submit("--start-at", "+1s", "--after", first, "true")
    wait_until(lambda: "no sooner" not in agent.cli("why", job).stdout, "its time to come")
    assert reason(agent, job) == "dependency"
    (agent.work / "go").touch()
    agent.cli("wait", job)
