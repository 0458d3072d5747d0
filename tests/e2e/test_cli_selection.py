"""Ranges of tasks, filters, and the everyday options of wait, logs, jobs, history and submit."""

import csv

import pytest

from harness import wait_until
from tasks import shell, until_exists


def states(agent, job):
    return {task["index"]: task["state"] for task in agent.job(job)["tasks"]}


def having(agent, job, state):
    return [index for index, each in states(agent, job).items() if each == state]


def test_a_range_changes_only_its_tasks(agent):
    job = agent.submit("--hold", "-a", "1-19:2", "sleep", "600")
    agent.cli("release", f"{job}.1-10")
    agent.wait_running(job, 7)
    agent.cli("hold", f"{job}.9-11")
    agent.cli("suspend", f"{job}.5,1")
    assert having(agent, job, "suspended") == [1, 5]
    assert "2 held" in agent.cli("why", f"{job}.9-11").stdout
    agent.cli("resume", f"{job}.1-5")
    agent.cli("signal", "KILL", f"{job}.1-3")
    assert agent.cli("wait", f"{job}.1-3", check=False).returncode == 137
    assert having(agent, job, "failed") == [1, 3]
    agent.cli("retry", f"{job}.3-7")
    agent.cli("requeue", "--hold", f"{job}.5-7")
    wait_until(lambda: {5, 7} <= set(having(agent, job, "held")), "the requeued tasks' hold")
    agent.cli("cancel", f"{job}.15-999")
    assert having(agent, job, "cancelled") == [15, 17, 19] and having(agent, job, "failed") == [1]
    assert [task["index"] for task in agent.json("show", f"{job}.13,1-3")["tasks"]] == [1, 3, 13]

    before = having(agent, job, "held")
    for tasks, status, words in [("9,10", 1, "no task 10"), ("5-1", 2, "no job id"),
                                 ("1,", 2, "no job id"), ("", 2, "no job id")]:
        result = agent.cli("cancel", f"{job}.{tasks}", check=False)
        assert result.returncode == status and words in result.stderr
    assert having(agent, job, "held") == before


def test_cancelling_a_range_starts_none_of_it(agent):
    job = agent.submit("-c", "4", "-a", "1-300", "sleep", "600")
    agent.wait_running(job, 1)
    agent.cli("cancel", "--now", f"{job}.1-299")
    agent.wait_running(job, 300)
    assert sum(len(task["attempts"]) for task in agent.job(job)["tasks"]) == 2


def test_wait_and_update_take_filters(agent):
    first, second, other = (agent.submit("--hold", "-J", name, "true")
                            for name in ("sweep-1", "sweep-2", "other"))
    agent.cli("update", "--me", "--named", "sweep-*", "--in-queue", "default", "--name", "renamed")
    assert [job["name"] for job in agent.json("jobs")] == ["renamed", "renamed", "other"]
    assert agent.cli("update", "--name", "all", check=False).returncode == 2
    result = agent.cli("wait", "--name", "renamed", "--timeout", "100ms", check=False)
    assert result.returncode == 124 and f"Job {first} has not ended" in result.stderr
    agent.cli("release", first, second)
    agent.cli("wait", "--name", "renamed")
    assert agent.job(second)["state"] == "succeeded"
    agent.cli("wait", "--timeout", "0", first)
    assert agent.cli("wait", "--timeout", "0", other, check=False).returncode == 124


def test_logs_gives_the_last_lines_and_follows_a_range_to_its_own_end(agent):
    job = agent.submit("-a", "1-3", "sh", "-c",
                       'seq 30000; [ "$CAPSCHED_TASK_INDEX" != 3 ] || exec sleep 600')
    assert agent.cli("logs", "-f", f"{job}.1-2").stdout.split().count("30000") == 2
    lines = [f"{number}\n" for number in range(1, 30001)]
    for count in (0, 1, 20000, 30001):
        assert agent.cli("logs", "--tail", count, f"{job}.1").stdout == \
            "".join(lines[max(30000 - count, 0):])
    job = agent.submit(*shell(f"echo a; echo b; {until_exists('go')}; echo c; printf d"))
    wait_until(lambda: "b" in agent.output(job), "its first lines")
    follower = agent.popen("logs", "-f", "-n", "1", job)
    assert follower.stdout.readline() == "b\n"
    (agent.work / "go").touch()
    assert follower.communicate()[0] == "c\nd" == agent.cli("logs", "-n", "2", job).stdout


def test_failures_are_told_apart_and_listed_alone(agent):
    slow = agent.submit("-t", "1s", "sleep", "600")
    array = agent.submit("-a", "0-1", "sh", "-c", "exit $CAPSCHED_TASK_INDEX")
    mended = agent.submit("--retries", "1", "sh", "-c", "[ $CAPSCHED_ATTEMPT = 2 ]")
    agent.cli("wait", slow, array, check=False)
    assert [line.split()[4] for line in agent.cli("jobs", "-s", "failed").stdout.splitlines()] == \
        ["STATE", "timeout", "failed"]
    rows = csv.DictReader(agent.cli("history", "--state", "failed", "--csv").stdout.splitlines())
    assert [(int(row["job"]), row["task"], row["attempt"]) for row in rows] == \
        [(slow, "0", "1"), (array, "1", "1"), (mended, "0", "1")]


@pytest.mark.fallback
def test_jobs_has_the_use_of_a_large_array_without_cgroups(start_agent):
    agent = start_agent("[node]\ncpus = 100\nmemory = 100G\n")
    job = agent.submit("-a", "1-100", "sleep", "600")
    wait_until(lambda: all(task["attempts"] and task["attempts"][0]["memory"]
                           for task in agent.job(job)["tasks"]), "every task's figures at once")
    assert agent.json("jobs")[0]["used"]["memory"] > 100 * 4096


def test_a_script_comes_on_standard_input(agent):
    for arguments, script, name, output in [
            (["-", "x y"], '#!/bin/sh\r\n#CAPSCHED -J own\r\necho "$1"\r\n', "own", "x y\n"),
            ([], "echo plain", "stdin", "plain\n"),
            ([], "#!/bin/sh\n#SBATCH -J slurm\necho $SLURM_JOB_NAME", "slurm", "slurm\n")]:
        job = agent.submit(*arguments, input=script)
        agent.cli("wait", job)
        assert (agent.job(job)["name"], agent.output(job)) == (name, output)
    for script, words in [("", "needs COMMAND"), ("a\0b", "binary"),
                          ("#CAPSCHED --nonsense\ntrue", "/dev/stdin:1:")]:
        result = agent.cli("submit", "-", input=script, check=False)
        assert result.returncode == 2 and words in result.stderr
