"""A job's life: arrays, dependencies, retries, holds and updates."""

import pytest

from harness import VarlinkError, wait_until
from tasks import ON_EACH_BACK_END, python, shell, until_exists

ONE_CPU = "[node]\ncpus = 1\nmemory = 4G\n"
FOREVER = ("sleep", "1000")


def states(agent, job):
    return [task["state"] for task in agent.job(job)["tasks"]]


def reasons(agent, job, index=None):
    return [attempt["reason"] for attempt in agent.task(job, index)["attempts"]]


def test_an_array_runs_each_index_once_and_fails_with_its_first_failure(start_agent):
    agent = start_agent(ONE_CPU)
    job = agent.submit("--array", "3-12:3", *shell(
        "echo $CAPSCHED_TASK_INDEX >>ran; exit $((CAPSCHED_TASK_INDEX % 2 ? 0 : "
        "CAPSCHED_TASK_INDEX))"))
    assert agent.cli("wait", job, check=False).returncode == 6
    assert (agent.work / "ran").read_text().split() == ["3", "6", "9", "12"]
    assert states(agent, job) == ["succeeded", "failed", "succeeded", "failed"]
    assert agent.call("Wait", id=job, task=9)["exit_status"] == 0
    assert agent.call("Wait", id=job, task=12)["exit_status"] == 12


def test_a_throttle_bounds_an_array(agent):
    job = agent.submit("--array", "1-4%2", *FOREVER)
    agent.wait_running(job, 2)
    assert agent.call("Why", id=job)["reason"] == "throttle"
    agent.cli("cancel", "--now", f"{job}.1")
    agent.wait_running(job, 3)
    assert states(agent, job) == ["cancelled", "running", "running", "waiting"]


def test_tasks_that_share_an_output_file_do_not_wipe_each_other(start_agent):
    agent = start_agent(ONE_CPU)
    agent.cli("wait", agent.submit("-a", "1-3", "-o", "all", *shell("echo $CAPSCHED_TASK_INDEX")))
    assert (agent.work / "all").read_text() == "1\n2\n3\n"


def test_output_patterns_keep_the_name_that_the_job_was_submitted_with(start_agent):
    agent = start_agent(ONE_CPU)
    blocker = agent.submit(*FOREVER)
    job = agent.submit("-J", "a/b", "-o", "%x-%j-%a-%%", "echo", "hello")
    agent.call("Update", id=job, name="other")
    agent.cli("cancel", "--now", blocker)
    agent.cli("wait", job)
    assert (agent.work / f"a_b-{job}-0-%").read_text() == agent.output(job) == "hello\n"


def test_a_million_tasks_wait_and_are_cancelled_without_a_row_each(agent):
    blocker = agent.submit("--cpus", 4, *FOREVER)
    agent.wait_running(blocker)
    job = agent.submit("--array", "1-1000000", "true")
    agent.call("Hold", id=job, task=500000)
    agent.restart()
    assert agent.job(job)["task_counts"]["waiting"] == 999999
    assert agent.task(job, 500000)["state"] == "held"
    assert agent.call("Cancel", id=job)["changed"] == 1000000
    assert agent.task(job, 1000000)["state"] == agent.task(job, 500000)["state"] == "cancelled"


def test_a_job_runs_after_all_its_prerequisites_also_across_a_restart(agent):
    first = agent.submit(*shell(f"{until_exists('go')}; echo first >>order"))
    second = agent.submit(*shell("echo second >>order; exit 1"))
    last = agent.submit("--after", first, "--after-any", second, *shell("echo last >>order"))
    agent.wait_ended(second)
    agent.restart()
    assert agent.call("Why", id=last)["reason"] == "dependency"
    (agent.work / "go").touch()
    agent.cli("wait", last)
    assert (agent.work / "order").read_text().split() == ["second", "first", "last"]


def test_a_failure_cancels_the_whole_chain_behind_it(agent):
    chain = [agent.submit(*shell(f"{until_exists('go')}; exit 3"))]
    with agent.connect() as connection:
        for _ in range(100):
            chain.append(connection.call("Submit", command=["true"], directory="/",
                                         after=[chain[-1]])["id"])
    (agent.work / "go").touch()
    assert agent.call("Wait", id=chain[-1])["state"] == "cancelled"
    assert agent.job(chain[1])["message"] == f"It was to run after job {chain[0]}, which failed."
    assert agent.task(chain[1])["attempts"] == []


def test_a_prerequisite_that_has_already_ended_counts(agent):
    good, bad = agent.submit("true"), agent.submit("false")
    agent.wait_ended(good)
    agent.wait_ended(bad)
    after = [agent.submit(option, job, "true")
             for option, job in (("--after", good), ("--after", bad), ("--after-any", bad))]
    assert [agent.call("Wait", id=job)["state"] for job in after] == \
        ["succeeded", "cancelled", "succeeded"]
    assert "no job 999" in agent.cli("submit", "--after", 999, "true", check=False).stderr


def test_retries_append_to_the_output_and_run_out(agent):
    job = agent.submit("--retries", 2, *shell("echo $CAPSCHED_ATTEMPT; exit 4"))
    assert agent.cli("wait", job, check=False).returncode == 4
    assert agent.output(job) == "1\n2\n3\n"


@ON_EACH_BACK_END
def test_retry_mem_gives_the_second_attempt_more(start_agent, back_end):
    agent = start_agent("[node]\ncpus = 2\nmemory = 1G\nmonitor-interval = 100ms\n")
    job = agent.submit("--mem", "64M", "--retry-mem", "256M", *python(
        "held = b'x' * (150 << 20)\n"
        "time.sleep(1000 if os.environ['CAPSCHED_ATTEMPT'] == '1' else 0.3)"))
    agent.cli("wait", job, timeout=60)
    attempts = agent.task(job)["attempts"]
    assert [(each["reason"], each["resources"]["memory"] >> 20) for each in attempts] == \
        [("out-of-memory", 64), ("exited", 256)]


def test_a_retry_mem_that_could_never_start_is_refused(agent):
    result = agent.cli("submit", "--mem", "1G", "--retry-mem", "8G", "true", check=False)
    assert result.returncode == 1
    assert "--retry-mem" in result.stderr and "8G" in result.stderr


def test_retry_runs_only_the_failed_tasks_again(agent):
    job = agent.submit("--array", "1-3", *shell("[ $CAPSCHED_TASK_INDEX = 2 ] || [ -e mended ]"))
    assert agent.call("Wait", id=job)["state"] == "failed"
    (agent.work / "mended").touch()
    assert agent.call("Retry", id=job, task=2)["changed"] == 0
    assert agent.call("Retry", id=job)["changed"] == 2
    outcome = agent.call("Wait", id=job)
    assert (outcome["state"], outcome["exit_status"], outcome["reason"]) == ("succeeded", 0, None)
    assert [len(task["attempts"]) for task in agent.job(job)["tasks"]] == [2, 1, 2]


def test_a_held_job_lets_a_later_one_pass_until_it_is_released(start_agent):
    agent = start_agent(ONE_CPU)
    blocker, held, later = agent.submit(*FOREVER), agent.submit("true"), agent.submit("true")
    assert agent.call("Hold", id=held)["changed"] == 1
    agent.cli("cancel", "--now", blocker)
    agent.cli("wait", later)
    agent.restart()
    assert agent.job(held)["state"] == agent.call("Why", id=held)["reason"] == "held"
    assert agent.call("Release", id=held)["changed"] == 1
    agent.cli("wait", held)


@ON_EACH_BACK_END
def test_a_suspended_task_stands_still_across_a_restart(start_agent, back_end):
    agent = start_agent()
    job = agent.submit(*shell(until_exists("go")))
    agent.wait_running(job)
    assert agent.call("Suspend", id=job)["changed"] == 1
    agent.restart()
    (agent.work / "go").touch()
    agent.cli("wait", agent.submit(*shell(f"{until_exists('go')}; sleep 0.1")))
    assert agent.job(job)["state"] == "suspended"
    assert agent.call("Resume", id=job)["changed"] == 1
    agent.cli("wait", job)
    assert reasons(agent, job) == ["exited"]


def test_an_update_is_judged_like_a_submission(agent):
    blocker = agent.submit("--cpus", 3, *FOREVER)
    agent.wait_running(blocker)
    job = agent.submit("--cpus", 2, *shell("echo $CAPSCHED_CPUS"))
    with pytest.raises(VarlinkError, match="Refused"):
        agent.call("Update", id=job, resources={"cpus": 5})
    assert agent.job(job)["request"]["cpus"] == 2
    agent.call("Update", id=job, resources={"cpus": 1})
    agent.cli("wait", job)
    assert agent.output(job) == "1\n"


def test_old_history_is_pruned_and_its_ids_are_not_used_again(start_agent):
    agent = start_agent("[scheduler]\nkeep-history = 1s\n")
    running = agent.submit(*FOREVER)
    old, newest = agent.submit("true"), agent.submit("true")
    agent.cli("wait", old, newest)

    def pruned():
        agent.restart()
        return [job["id"] for job in agent.json("jobs", "--all")] == [running, newest]

    wait_until(pruned, "the old job to go")
    assert "history is kept for 1s" in agent.cli("show", old, check=False).stderr
    assert agent.submit("true") == newest + 1


def test_retry_reaches_a_job_that_still_runs_but_not_a_stopped_queue(agent):
    job = agent.submit("--array", "1-2", *shell(
        f"[ $CAPSCHED_TASK_INDEX = 2 ] && {until_exists('go')}; [ $CAPSCHED_ATTEMPT = 2 ]"))
    agent.wait_ended(job, 1)
    assert agent.call("Retry", id=job)["changed"] == 1
    assert agent.call("Wait", id=job, task=1)["state"] == "succeeded"
    (agent.work / "go").touch()
    agent.wait_ended(job)
    agent.reload("[queue default]\nstate = stopped\n")
    with pytest.raises(VarlinkError, match="stopped"):
        agent.call("Retry", id=job)
    assert states(agent, job) == ["succeeded", "failed"]


def test_a_derived_vmem_follows_the_memory(start_agent):
    agent = start_agent("[scheduler]\nvmem-ratio = 2\n")
    agent.call("Drain")
    job = agent.submit("--mem", "64M", "true")
    agent.call("Update", id=job, resources={"memory": 1 << 30})
    assert agent.job(job)["request"]["vmem"] == 2 << 30
    job = agent.submit("--mem", "64M", "--retry-mem", "1G", "true")
    assert agent.job(job)["request"]["vmem"] == 2 << 30


def test_retry_can_give_the_failed_tasks_more(agent):
    job = agent.submit("--mem", "64M", *shell("[ $CAPSCHED_MEMORY = $((128 << 20)) ]"))
    agent.wait_ended(job)
    assert "failed (exited)" in agent.cli("why", job).stdout
    assert "8G" in agent.cli("retry", job, "--mem", "8G", check=False).stderr
    agent.cli("retry", job, "--mem", "128M", "--time", "1h")
    agent.cli("wait", job)
    assert agent.job(job)["time_limit"] == 3600
