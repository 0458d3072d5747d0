"""What a job can wait for: a failure, a start, a counterpart, a namesake or a time."""

import resource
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
    tomorrow = agent.job(agent.submit("--start-at", an_hour_ago, "true"))["start_at"]
    assert 22 * 3600 - 120 < tomorrow - time.time() <= 24 * 3600
    assert "is no time" in agent.cli("submit", "--start-at", "2h", "true", check=False).stderr


def test_a_start_time_and_a_prerequisite_both_hold(agent):
    first = agent.submit(*shell(until_exists("go")))
    job = agent.submit("--start-at", "+1s", "--after", first, "true")
    wait_until(lambda: "no sooner" not in agent.cli("why", job).stdout, "its time to come")
    assert reason(agent, job) == "dependency"
    (agent.work / "go").touch()
    agent.cli("wait", job)


def test_a_job_can_wait_for_tasks_of_an_array(agent):
    array = agent.submit("-c", "0.1", "-a", "1-4", *TOLD)
    end(agent, array, 0, 1)
    passes, fails, rescues = (agent.submit(*option, "true") for option in (
        ("--after", f"{array}.1-2"), ("--after", f"{array}.3"), ("--after-failure", f"{array}.3")))
    assert f"after {array}.2" in agent.cli("show", passes).stdout
    agent.restart()
    assert reason(agent, passes) == "dependency"
    end(agent, array, 0, 2)
    end(agent, array, 1, 3)
    agent.cli("wait", passes, rescues)
    for job in fails, agent.submit("--after", f"{array}.3", "true"):
        assert agent.job(job)["message"] == f"It was to run after task {array}.3, which failed."
    assert "has no task 9" in agent.cli("submit", "--after", f"{array}.9", "true",
                                        check=False).stderr
    assert agent.job(array)["state"] == "running"


def test_slurms_ids_of_tasks_are_prerequisites_too(agent):
    array = agent.submit("-a", "1-3", *TOLD)
    plain_id = agent.task(array, 2)["id"]
    job = int(agent.slurm("sbatch", "--parsable", f"--dependency=afterok:{array}_1:{plain_id}",
                          "--wrap", "true").stdout)
    assert agent.job(job)["after_tasks"] == [f"{array}.1", f"{array}.2"]
    assert f"afterok:{array}_2" in agent.slurm("squeue", "-hj", job, "-o", "%E").stdout
    agent.slurm("scontrol", "update", f"JobId={job}", f"Dependency=afterany:{array}_3")
    assert agent.slurm("squeue", "-hj", job, "-o", "%E").stdout.startswith(f"afterany:{array}_3")
    end(agent, array, 1, 3)
    agent.cli("wait", job)


@pytest.mark.parametrize("clustered", [False, True])
def test_an_update_replaces_what_a_job_waits_for(agent, start_cluster, clustered):
    client = start_cluster("", nodes=1).node("node1") if clustered else agent
    old = client.submit(*TOLD)
    job = client.submit("--after", old, "--start-at", "+1h", "true")
    new = client.submit(*TOLD)
    client.cli("update", job, "--after", new)
    client.cli("update", job, "--start-at", "now")
    end(client, old, 1)
    client.restart()
    wait_until(lambda: client.cli("why", job, check=False).returncode == 0, "the agent")
    assert (client.job(job)["after"], reason(client, job)) == ([new], "dependency")
    client.cli("update", job, "--after", "none")
    client.cli("wait", job)


def test_an_update_refuses_a_wait_that_could_never_end(agent):
    failed, running = agent.submit("false"), agent.submit(*TOLD)
    agent.wait_ended(failed)
    agent.wait_running(running)
    first = agent.submit("--hold", "true")
    last = agent.submit("--after-any", agent.submit("--after", first, "true"), "true")
    for job, other, cause in ((first, last, "each would wait"), (first, first, "each would wait"),
                              (first, failed, "has already failed"), (first, 99, "no job 99"),
                              (running, first, "has started")):
        assert cause in agent.cli("update", job, "--after", other, check=False).stderr
    assert "after" not in agent.job(first)


def test_an_update_changes_how_many_tasks_run_at_once(agent):
    def running():
        return agent.job(job)["task_counts"]["running"]

    job = agent.submit("-c", "0.1", "-a", "1-6%1", *TOLD)
    agent.cli("update", job, "--at-once", 3)
    wait_until(lambda: running() == 3, "three tasks")
    agent.slurm("scontrol", "update", f"JobId={job}", "ArrayTaskThrottle=2")
    agent.restart()
    end(agent, job, 0, 1)
    assert (running(), reason(agent, job)) == (2, "throttle")
    agent.cli("update", job, "--at-once", 0)
    wait_until(lambda: running() == 5, "all the rest")
    assert "is no array" in agent.cli("update", agent.submit("--hold", "true"), "--at-once", 2,
                                      check=False).stderr


def test_a_counterpart_that_is_named_twice_counts_once(agent):
    first = agent.submit("-a", "1-2", *TOLD)
    job = agent.submit("-a", "1-2", "--after-each", f"{first},{first}", "sh", "-c", "echo >>runs")
    for index in 1, 2:
        end(agent, first, 0, index)
    agent.cli("wait", job)
    assert (agent.work / "runs").read_text() == "\n\n"


def test_cancelling_a_waiting_array_cancels_its_counterparts_as_a_whole(agent):
    first = agent.submit("--hold", "-a", "1-100", "true")
    job = agent.submit("-a", "1-100", "--after-each", first, "true")
    agent.cli("cancel", first)
    assert agent.cli("wait", job, check=False).returncode != 0
    assert f"after job {first}, which was cancelled" in agent.cli("show", job).stdout


def test_cancelling_an_array_spares_the_counterparts_of_tasks_that_succeeded(agent):
    first = agent.submit("-a", "1-5%1", *TOLD)
    job = agent.submit("--hold", "-a", "1,4,5", "--after-each", first, "true")
    end(agent, first, 0, 1)
    agent.cli("cancel", first)
    agent.cli("release", job)
    agent.wait_ended(job, 1)
    assert states(agent, job) == {1: "succeeded", 4: "cancelled", 5: "cancelled"}


def test_a_job_cannot_come_to_wait_for_a_singleton_that_waits_for_it(agent):
    first, _ = (agent.submit("--hold", "-J", "same", "true") for _ in range(2))
    last = agent.submit("-J", "same", "--singleton", "true")
    assert "each would wait" in agent.cli("update", first, "--after", last, check=False).stderr


def test_a_singleton_waits_for_a_job_that_was_given_its_name(agent):
    first = agent.submit("--hold", "-J", "old", "true")
    agent.cli("update", first, "-J", "same")
    assert reason(agent, agent.submit("-J", "same", "--singleton", "true")) == "dependency"


def test_a_retry_brings_back_a_job_that_was_made_to_wait_for_a_later_one(agent):
    first = agent.submit(*TOLD)
    last = agent.submit("--after", first, "true")
    agent.cli("update", last, "--after", agent.submit("--after", first, "true"))
    end(agent, first, 1)
    agent.wait_ended(last)
    (agent.work / f"{first}.0").write_text("0")
    agent.cli("retry", first)
    agent.cli("wait", last)


def test_a_task_that_failed_stays_met_through_a_retry_and_a_restart(agent):
    array = agent.submit("-a", "1-2", *TOLD)
    other = agent.submit(*TOLD)
    job = agent.submit("--after-failure", f"{array}.1", "--after", other, "true")
    end(agent, array, 1, 1)
    (agent.work / f"{array}.1").unlink()
    agent.cli("retry", f"{array}.1")
    agent.restart()
    end(agent, other, 0)
    agent.cli("wait", job)


def test_a_pipelined_chain_runs_in_order(agent):
    first = agent.submit("--hold", "true")
    ids = range(first + 1, first + 21)
    with agent.connect() as connection:
        for job in ids:
            connection.send("Submit", {"command": ["/bin/sh", "-c", f"echo {job} >> order"],
                                       "directory": str(agent.work), "after": [job - 1]})
        assert [connection.receive()["parameters"]["id"] for _ in ids] == list(ids)
    agent.cli("release", first)
    agent.cli("wait", ids[-1])
    assert (agent.work / "order").read_text().split() == list(map(str, ids))


def test_a_job_is_refused_with_a_prerequisite_that_could_not_be_saved(agent):
    first = agent.submit("--hold", "true")
    room = (agent.state / "jobs.db-wal").stat().st_size + 500_000
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    job = {"command": ["true"], "directory": "/"}
    with agent.connect() as connection:
        connection.send("Submit", {**job, "environment": ["PAD=" + "x" * 1_000_000]})
        # The agent begins to write the first job while it reads these, and would have room for
        # the second.
        for _ in range(200):
            connection.send("Nonsense", oneway=True)
        connection.send("Submit", {**job, "after_any": [first + 1]})
        assert "cannot write its database" in connection.receive()["parameters"]["message"]
        assert "error" in connection.receive()
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert [each["id"] for each in agent.json("jobs", "--all")] == [first]
