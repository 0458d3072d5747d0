"""The agent, its keeper and the tasks go at once, and the node's records with them."""

import contextlib
import os
import signal
import sqlite3

import pytest

from harness import machine, wait_until
from tasks import shell, until_exists, wait_for_lines

FOREVER = ("sleep", "1000")
SAY_ATTEMPT = "echo $CAPSCHED_ATTEMPT"
ONE_CPU = "[node]\ncpus = 1\nmemory = 1G\n"

# Without cgroups, nothing of the earlier boot is left once its processes are gone.
pytestmark = pytest.mark.fallback


def cut_power(agent):
    def all_are_gone():
        pids = agent.keeper_pids() or agent.processes()
        # A shell that outlived its child would write that this was killed.
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGSTOP)
        for pid in pids:
            machine.kill(pid)
        return not agent.processes()

    if agent.process:
        agent.kill()
    wait_until(all_are_gone, "all processes to end")
    (agent.state / "attempts").unlink()


def start_to_crash_at_the_first_start(agent):
    if b"CAPSCHED_CRASH_AT" not in agent.programs.capschedd.read_bytes():
        pytest.skip("needs a build with crash points, as `make test` makes")
    agent.stop()
    agent.start({"CAPSCHED_CRASH_AT": "start-running"})


def test_a_suspended_job_comes_back_held(agent):
    suspended, other = agent.submit(*FOREVER), agent.submit(*FOREVER)
    agent.wait_running(suspended)
    agent.wait_running(other)
    agent.cli("suspend", suspended)
    cut_power(agent)
    agent.start()
    assert agent.wait_running(other)["attempt"] == 2
    assert agent.job(suspended)["state"] == "held"
    agent.restart()
    assert f"capsched resume {suspended}" in agent.cli("why", suspended).stdout
    agent.cli("resume", suspended)
    assert agent.wait_running(suspended)["attempt"] == 2
    assert agent.job(suspended)["state"] == "running"


@pytest.mark.parametrize("verb", ["resume", "release"])
def test_a_suspended_array_starts_no_other_task_in_its_place(agent, verb):
    job = agent.submit("-a", "1-4%2", *FOREVER)
    agent.wait_running(job, 1)
    agent.wait_running(job, 2)
    agent.cli("suspend", job)
    cut_power(agent)
    agent.start()
    agent.cli("wait", agent.submit("true"))
    assert [task["state"] for task in agent.job(job)["tasks"]] == ["held"] * 2 + ["waiting"] * 2
    agent.cli(verb, job)
    assert agent.wait_running(job, 2)["attempt"] == 2


@pytest.mark.parametrize("has_waited", [False, True], ids=["at submission", "after a wait"])
def test_a_start_that_was_not_saved_keeps_its_number_and_its_output(start_agent, has_waited):
    agent = start_agent(ONE_CPU)
    command = ("-o", "out", *shell(f"{SAY_ATTEMPT}; {until_exists('go')}"))
    if has_waited:
        agent.cli("drain")
        agent.submit(*command)
        behind = agent.submit(*shell(SAY_ATTEMPT))
    start_to_crash_at_the_first_start(agent)
    if has_waited:
        agent.cli("undrain", check=False)
    else:
        agent.submit(*command)
    assert agent.wait_exit() == -signal.SIGKILL
    wait_for_lines(agent.work / "out")
    cut_power(agent)
    (agent.work / "go").touch()
    agent.start()
    agent.cli("wait", 1)
    assert agent.output(1) == "1\n2\n"
    if has_waited:
        assert agent.wait_ended(behind)["attempt"] == 1


def test_a_job_that_only_waits_keeps_its_first_number(start_agent):
    def is_announced():
        with contextlib.closing(sqlite3.connect(f"file:{agent.state}/jobs.db?mode=ro",
                                                uri=True)) as database:
            return database.execute("SELECT 1 FROM settings WHERE name = 'announced starts' "
                                    "AND value LIKE '% %'").fetchall()

    agent = start_agent(ONE_CPU)
    running = agent.submit(*FOREVER)
    agent.wait_running(running)
    waiting = agent.submit("true")
    wait_until(lambda: not is_announced(), "the announcements to lapse")
    cut_power(agent)
    agent.start()
    agent.cli("cancel", "--now", running)
    assert agent.wait_ended(waiting)["attempt"] == 1


def test_cuts_among_many_short_tasks_repeat_no_number(agent):
    ran = agent.work / "ran"
    command = ("-o", "/dev/null", *shell(
        "echo $CAPSCHED_JOB_ID.$CAPSCHED_TASK_INDEX.$CAPSCHED_ATTEMPT >>ran"))
    agent.cli("drain")
    jobs = [agent.submit_raw(*command[2:], output="/dev/null") for _ in range(150)]
    jobs.append(agent.submit("-a", "1-300", *command))
    agent.cli("undrain")
    for count in (40, 120, 200, 300):
        wait_for_lines(ran, count)
        cut_power(agent)
        agent.start()
    agent.cli("wait", *jobs)
    lines = ran.read_text().split()
    assert len(lines) == len(set(lines)) >= 450
