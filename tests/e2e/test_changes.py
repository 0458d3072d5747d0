"""A job that is updated or retried follows the rules of a new one, and shows what it really has."""

import contextlib
import os
import re
import sqlite3
from pathlib import Path

import pytest

from harness import wait_until
from tasks import shell, until_exists

FOREVER = ("sleep", "1000")
UNTIL_MENDED = shell("[ -e mended ]")
GIB = 1 << 30
RATIO = "[node]\ncpus = 4\nmemory = 64G\n[scheduler]\nvmem-ratio = 2\n"
TWO_QUEUES = "[queue default]\n[queue other]\n"


def failed_job(agent, *options):
    job = agent.submit(*options, *UNTIL_MENDED)
    agent.wait_ended(job)
    return job


def states(agent, *jobs):
    return [agent.job(job)["state"] for job in jobs]


def field(agent, job, label):
    return re.search(rf"^{label}:? +(.*)", agent.cli("show", job).stdout, re.MULTILINE).group(1)


@pytest.mark.parametrize("options, vmem_gib", [
    (["--retry-mem", "4G"], [32, 8]),
    ([], [32, 4]),
    (["--vmem", "2G"], [2, 2]),
], ids=["retry-mem", "derived", "given and equal to the derived"])
def test_vmem_follows_the_memory_unless_it_was_given(start_agent, options, vmem_gib):
    agent = start_agent(RATIO)
    job = failed_job(agent, "--mem", "1G", *options)
    agent.cli("drain")
    agent.cli("retry", job, "--mem", "16G")
    seen = [agent.job(job)["request"]["vmem"]]
    agent.restart()
    agent.cli("update", job, "--mem", "2G")
    assert [*seen, agent.job(job)["request"]["vmem"]] == [each * GIB for each in vmem_gib]


@pytest.mark.parametrize("config, options, vmem_gib", [
    ("", [], 128),
    ("", ["--mem", "1G"], 128),
    ("", ["--vmem", "3G"], 3),
    ("max-task-vmem = 100G\n", [], 100),
])
def test_an_exclusive_jobs_vmem_follows_the_nodes_memory(start_agent, config, options, vmem_gib):
    agent = start_agent(RATIO + config)
    attempt = agent.wait_ended(agent.submit("--exclusive", *options, "true"))
    assert attempt["resources"] == {"cpus": 4, "memory": 64 * GIB, "vmem": vmem_gib * GIB}


@pytest.mark.parametrize("options", [[], ["--mem", "3G", "--time", "20min"]])
def test_an_updated_job_gets_the_defaults_of_a_new_one(start_agent, options):
    agent = start_agent(RATIO + "[queue default]\ndefault-time = 1h\n"
                        "[queue other]\ndefault-time = 5h\n")
    agent.cli("drain")
    updated = agent.submit(*options, "true")
    agent.restart()
    agent.cli("update", updated, "--cpus", 2, "--queue", "other")
    new = agent.submit(*options, "--cpus", 2, "--queue", "other", "true")
    for key in ("request", "time_limit"):
        assert agent.job(updated)[key] == agent.job(new)[key]


def test_update_and_retry_check_the_memory_of_a_retry(start_agent):
    queues = "[queue default]\n[queue small]\ncapacity = 25%\nmax-capacity = 25%\n"
    agent = start_agent(queues)
    failed = failed_job(agent, "--mem", "64M", "--retry-mem", "2G")
    agent.cli("drain")
    job = agent.submit("--mem", "64M", "--retry-mem", "2G", "true")
    assert "--retry-mem" in agent.cli("update", job, "-q", "small", check=False).stderr
    assert agent.job(job)["queue"] == "default"
    agent.cli("update", job, "-q", "small", "--retry-mem", "1G")
    assert agent.job(job)["retry_memory"] == GIB

    agent.reload(queues + "[scheduler]\nmax-task-memory = 1G\n")
    assert "--retry-mem" in agent.cli("retry", failed, check=False).stderr
    agent.cli("retry", failed, "--retry-mem", "512M")
    assert agent.json("queues")[0]["waiting_tasks"] == 1


def test_a_retry_in_an_array_that_still_runs_is_judged_too(agent):
    job = agent.submit("--mem", "1G", "-a", "0-1",
                       *shell("[ $CAPSCHED_TASK_INDEX = 1 ] && sleep 1000"))
    agent.wait_ended(job, 0)
    agent.wait_running(job, 1)
    agent.reload("[queue default]\ncapacity = 10%\nmax-capacity = 10%\n[queue other]\n")
    assert "max-capacity" in agent.cli("retry", job, check=False).stderr
    assert agent.task(job, 0)["state"] == "failed"


def test_more_memory_for_the_job_outlasts_a_restart_in_a_task_that_ran_out(agent):
    hungry = ("/usr/bin/python3", "-c", "import os, time\nif os.environ['CAPSCHED_ATTEMPT'] == '1':"
              "\n  while not os.path.exists('go'): time.sleep(0.02)"
              "\n  held = b'x' * (200 << 20); time.sleep(1000)")
    job = agent.submit("--mem", "64M", "--retry-mem", "128M", *hungry)
    agent.wait_running(job)
    agent.cli("drain")
    (agent.work / "go").touch()
    agent.wait_state(job, "waiting")
    agent.cli("update", job, "--mem", "1G")
    agent.restart()
    agent.cli("undrain")
    assert agent.wait_ended(job)["resources"]["memory"] == GIB


@pytest.mark.parametrize("is_met_at_submission", [False, True])
def test_an_after_any_that_was_met_stays_met(agent, is_met_at_submission):
    first = agent.submit(*shell(f"{until_exists('go')}; [ $CAPSCHED_ATTEMPT = 1 ] || sleep 1000; "
                                "exit 1"))
    second = agent.submit(*FOREVER)
    if is_met_at_submission:
        (agent.work / "go").touch()
        agent.wait_ended(first)
    job = agent.submit("--after-any", f"{first},{second}", "true")
    (agent.work / "go").touch()
    agent.wait_ended(first)
    agent.cli("retry", first)
    later = agent.submit("--after-any", first, "true")
    agent.restart()
    agent.cli("cancel", "--now", second)
    assert agent.wait_ended(job, timeout=10)["exit_code"] == 0
    assert states(agent, first, later) == ["running", "waiting"]


def test_retry_revives_what_the_failure_cancelled_in_its_order(agent):
    def step(name, *options):
        return agent.submit(*options, *shell(f"echo {name} >>order"))

    first = agent.submit(*shell(f"{until_exists('go')}; [ -e mended ] && echo first >>order"))
    second = step("second", "--after", first)
    third = step("third", "--after", second)
    fourth = step("fourth", "--after", first, "--after-any", third)
    dropped = step("dropped", "--after", first)
    behind_dropped = step("behind", "--after", dropped)
    agent.cli("cancel", dropped)
    (agent.work / "go").touch()
    agent.wait_ended(fourth)
    late = step("late", "--after", f"{first},{fourth}")
    assert states(agent, second, third, fourth, late) == ["cancelled"] * 4

    agent.restart()
    (agent.work / "go").rename(agent.work / "mended")
    assert f"Job {third}, which" in agent.cli("retry", first).stderr
    assert states(agent, second, third, fourth, late) == ["waiting"] * 4
    agent.restart()
    (agent.work / "go").touch()
    agent.cli("wait", late)
    assert (agent.work / "order").read_text().split() == \
        ["first", "second", "third", "fourth", "late"]
    assert states(agent, dropped, behind_dropped) == ["cancelled"] * 2
    assert agent.job(second)["message"] is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_job_behind_two_failures_comes_back_with_the_second_retry(agent, order):
    jobs = [failed_job(agent), failed_job(agent)]
    job = agent.submit("--after", f"{jobs[0]},{jobs[1]}", "true")
    first, second = jobs[::order]
    (agent.work / "mended").touch()
    agent.cli("retry", first)
    assert f"after job {second}" in agent.job(job)["message"]
    assert f"after job {second}" in agent.cli("retry", job, check=False).stderr
    agent.cli("retry", second)
    agent.cli("wait", job)


def test_a_revived_job_still_waits_for_its_other_prerequisites(agent):
    slow = agent.submit(*shell(until_exists("end")))
    first = agent.submit(*shell(f"{until_exists('go')}; [ -e mended ] || exit 1; sleep 1000"))
    job = agent.submit("--after", f"{slow},{first}", "true")
    (agent.work / "go").touch()
    agent.wait_ended(job)
    (agent.work / "mended").touch()
    agent.cli("retry", first)
    (agent.work / "end").touch()
    agent.wait_ended(slow)
    assert agent.call("Why", id=job)["reason"] == "dependency"


def test_a_revived_array_keeps_what_was_held_and_cancelled_in_it(agent):
    first = agent.submit(*shell(f"{until_exists('go')}; [ -e mended ]"))
    array = agent.submit("--after", first, "-a", "1-4", "true")
    held = agent.submit("--after", first, "true")
    agent.cli("hold", f"{array}.2", held)
    agent.cli("cancel", f"{array}.3")
    (agent.work / "go").touch()
    agent.wait_ended(array)
    (agent.work / "mended").touch()
    agent.cli("retry", first)
    expected = ["succeeded", "held", "cancelled", "succeeded"]
    wait_until(lambda: [task["state"] for task in agent.job(array)["tasks"]] == expected,
               "the other tasks to run")
    assert states(agent, held) == ["held"]


def test_retry_obeys_the_limit_on_jobs_and_what_it_left_can_follow(start_agent):
    agent = start_agent("[queue default]\nmax-jobs-per-user = 2\n")
    first = failed_job(agent)
    job = agent.submit("--after", first, "true")
    blockers = [agent.submit(*FOREVER), agent.submit(*FOREVER)]
    assert "max-jobs-per-user" in agent.cli("retry", first, check=False).stderr
    agent.cli("cancel", "--now", blockers[0])
    agent.wait_ended(blockers[0])
    (agent.work / "mended").touch()
    assert "max-jobs-per-user" in agent.cli("retry", first).stderr
    agent.cli("wait", first)
    agent.cli("retry", job)
    agent.cli("wait", job)


def test_jobs_from_a_database_of_version_1_follow_the_same_rules(start_agent):
    agent = start_agent("[node]\ncpus = 4\nmemory = 4G\nresource.licence = 1\n"
                        "[scheduler]\nkeep-history = 36500d\nvmem-ratio = 2\n", start=False)
    script = (Path(__file__).parent / "databases/version-1.sql").read_text()
    for name, value in {"@WORK@": agent.work, "@UID@": os.getuid(), "@GID@": os.getgid()}.items():
        script = script.replace(name, str(value))
    agent.state.mkdir(0o700)
    with contextlib.closing(sqlite3.connect(agent.state / "jobs.db")) as database:
        database.executescript(script + """
            UPDATE settings SET value = '9223372036854775807';
            UPDATE jobs SET vmem = 2 * memory WHERE id = 1;
            UPDATE jobs SET vmem = 3 * memory WHERE id = 4;
            UPDATE launches SET description = replace(description, '[2]', '[1]') WHERE job = 3;
            UPDATE jobs SET state = 'cancelled', untouched_state = 'cancelled', n_waiting = 0,
                n_cancelled = 1, ended = submitted, exit_status = 1, reason = 'cancelled',
                message = 'It was to run after job 1, which failed.' WHERE id = 3;""")
    agent.start()
    agent.cli("retry", 1, "--mem", "2G")
    agent.cli("update", 4, "--mem", "2G")
    assert [agent.job(job)["request"]["vmem"] for job in (1, 4)] == [4 * GIB, 3 * GIB]
    assert agent.call("Why", id=3)["reason"] == "dependency"
    agent.cli("release", 4)


def test_a_retry_leaves_another_users_job_to_them(agent, alice, bob):
    first = agent.submit(*UNTIL_MENDED, user=alice)
    job = agent.submit("--after", first, "true", user=bob)
    agent.wait_ended(job)
    (agent.work / "mended").touch()
    assert "belongs to bob" in agent.cli("retry", first, user=alice).stderr
    agent.cli("retry", job, user=bob)
    agent.cli("wait", job)


def test_running_tasks_stay_under_the_queue_that_they_run_in(start_agent):
    def listed(queue):
        return [job["id"] for job in agent.json("jobs", "--queue", queue)]

    agent = start_agent(TWO_QUEUES)
    single, array = agent.submit(*FOREVER), agent.submit("-a", "1-3%2", *FOREVER)
    agent.wait_running(single)
    agent.wait_running(array, 2)
    for job in (single, array):
        agent.cli("update", job, "--queue", "other")
    for _ in range(2):
        assert (listed("default"), listed("other")) == ([single, array], [array])
        assert {queue["path"]: queue["running_tasks"] for queue in agent.json("queues")} == \
            {"default": 3, "other": 0}
        assert re.search(r" default +running.*\n.* default, other +running",
                         agent.cli("jobs").stdout)
        agent.restart()
    agent.cli("cancel", "--now", f"{array}.1", f"{array}.2")
    assert agent.wait_running(array, 3)["queue"] == agent.job(array)["queue"] == "other"
    assert (listed("default"), listed("other")) == ([single], [array])


def test_show_gives_what_the_running_task_has(agent):
    job = agent.submit("--time", "1h", "--mem", "64M", *FOREVER)
    agent.wait_running(job)
    assert "already run keep" in agent.cli("update", job, "--time", "30min", "--mem", "32M").stderr
    for _ in range(2):
        assert field(agent, job, "Time limit") == "1h" and "64M" in field(agent, job, "Request")
        assert re.search("32M.*30min", field(agent, job, "Updated"))
        record = agent.job(job)
        assert (record["time_limit"], record["next"]["time_limit"]) == (3600, 1800)
        agent.restart()
    agent.cli("cancel", "--now", job)
    assert agent.wait_ended(job)["time_limit"] == 3600
    assert "1h" in field(agent, job, "Started with")


def test_show_gives_every_option(agent):
    job = agent.submit("--warn-signal", "USR1", "--mem", "64M", "--retry-mem", "1G", "-a", "1-2",
                       "-e", "errors-%a", "true")
    assert re.fullmatch("retry-mem 1G, warn-signal (SIG)?USR1", field(agent, job, "Options"))
    assert field(agent, job, "First errors").endswith("errors-1")


def test_a_priority_that_counts_for_nothing_is_noted(start_agent):
    agent = start_agent("[queue default]\n[queue other]\npriorities = yes\n")
    agent.cli("drain")
    assert "Priorities are off" in agent.cli("submit", "--priority", 5, "true").stderr
    result = agent.cli("submit", "-q", "other", "--priority", 5, "true")
    assert result.stderr == ""
    assert "Priorities are off" in agent.cli("update", int(result.stdout), "-q", "default").stderr


def test_a_prerequisite_that_cannot_succeed_is_noted(agent):
    failed = failed_job(agent)
    assert f"Job {failed} has already failed" in agent.cli("submit", "--after", failed,
                                                           "true").stderr
    assert agent.cli("submit", "--after-any", failed, "true").stderr == ""
    array = agent.submit("-a", "0-1", *shell("[ $CAPSCHED_TASK_INDEX = 1 ] && sleep 1000"))
    agent.wait_ended(array, 0)
    assert "has tasks that failed" in agent.cli("submit", "--after", array, "true").stderr


@pytest.mark.parametrize("order", [1, -1], ids=["oldest-first", "newest-first"])
def test_cancel_takes_the_newest_job_first_so_that_none_starts_meanwhile(start_agent, order):
    agent = start_agent("[node]\ncpus = 1\n")
    jobs = [agent.submit(*shell(until_exists("never"))) for _ in range(3)]
    agent.wait_running(jobs[0])
    agent.cli("cancel", "--now", *jobs[::order])
    agent.wait_logged(f"cancelled job {jobs[0]}")
    assert re.findall(r"cancelled job (\d+)", agent.log()) == [str(job) for job in jobs[::-1]]
    assert [agent.job(job)["started"] for job in jobs[1:]] == [None, None]
