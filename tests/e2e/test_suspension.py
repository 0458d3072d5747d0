"""A reclaim freezes long work instead of killing it, and says so."""

import csv
import re
import signal
import time

import pytest

from borrowing import (FOREVER, assert_unharmed, crash_at_each, reasons_of, require_crash_points,
                       until_told, wait_holding, why)
from clusters import Pulse, config, followers_of, leader_of, wait_all_active
from harness import scaled, wait_until
from tasks import shell, until_exists
from terminal import Shell


def queues(after="0"):
    """All that runs in `default` is borrowed."""
    return (f"[defaults]\nreclaim-within = 0\nsuspend-after = {after}\n"
            "[queue owner]\ncapacity = 100%\n[queue default]\ncapacity = 0%\n")


def claim(agent, cpus=4):
    owner = agent.submit("-q", "owner", "-c", cpus, "--mem", "64M", *FOREVER)
    assert agent.wait_running(owner)["deadline_margin"] is not None
    return owner


def wait_age(attempt, seconds):
    wait_until(lambda: time.time() > attempt["started"] + seconds, f"{seconds} s to have passed")


def metric(agent, name):
    return float(re.search(rf'^capsched_{name}{{queue="default"}} (\S+)',
                           agent.cli("metrics").stdout, re.M)[1])


@pytest.mark.parametrize("after, options, state", [
    ("0", "", "suspended"),
    ("never", "", "waiting"),
    ("0", "--warn-signal TERM", "waiting"),
    ("0", "--on-reclaim requeue", "waiting"),
    ("0", "--on-reclaim cancel", "cancelled"),
    ("never", "--on-reclaim suspend --warn-signal USR1", "suspended"),
])
def test_what_becomes_of_a_victim_also_after_a_restart(start_agent, after, options, state):
    agent = start_agent(queues(after))
    borrower = agent.submit(*options.split(), *FOREVER)
    agent.wait_running(borrower)
    agent.restart()
    claim(agent)
    agent.wait_state(borrower, state)
    assert reasons_of(agent, borrower) == [None if state == "suspended" else "reclaimed"]


def test_old_work_is_kept_and_young_work_is_requeued_and_both_are_shown(start_agent):
    age = scaled(4)
    agent = start_agent(queues(f"{age:g}s"))
    old = agent.submit("-c", 2, "-e", "errors", *until_told(1))
    wait_age(agent.wait_running(old), age)
    young = agent.submit(*shell(until_exists("go")))
    agent.wait_running(young)
    owner = claim(agent)
    assert [agent.job(job)["state"] for job in (old, young)] == ["suspended", "waiting"]
    assert re.search(r"frozen .* ago to make room, and keeps its \S+ of work. It runs on borrowed",
                     why(agent, old))
    wait_until(lambda: f"queue owner needs 4 CPUs back for job {owner}" in agent.log())

    (agent.work / "go").touch()
    agent.cli("cancel", "--now", owner)
    kept = assert_unharmed(agent, old)
    agent.cli("wait", young)
    assert kept["suspensions"] == 1 and kept["suspended_seconds"] > 0
    assert age - 0.1 < kept["kept_seconds"] < kept["ended"] - kept["started"]
    assert re.fullmatch(r"capsched: The task was suspended once, for .* It kept its .* of work\.\n",
                        (agent.work / "errors").read_text())
    assert re.search(r"Suspended +1 time by a reclaim, .* kept", agent.cli("show", old).stdout)

    lost = agent.task(young)["attempts"][0]
    figures = {"kept": 2 * kept["kept_seconds"], "lost": lost["ended"] - lost["started"]}
    account = next(each for each in csv.DictReader(agent.cli("usage", "--csv").stdout.splitlines())
                   if each["queue"] == "default")
    assert (account["suspensions"], account["reclaimed_attempts"]) == ("1", "1")
    for name, seconds in figures.items():
        assert float(account[f"{name}_cpu_hours"]) * 3600 == pytest.approx(seconds, abs=0.01)
        assert metric(agent, f"queue_{name}_cpu_seconds_total") == pytest.approx(seconds, abs=0.01)
    assert "KEPT CPU-H" in agent.cli("usage").stdout


def test_a_frozen_task_spends_no_time_and_goes_before_new_borrowers(start_agent):
    limit = scaled(3)
    agent = start_agent(queues())
    pulse = Pulse(agent.work / "pulse")
    frozen = agent.submit("-c", 4, "--time", f"{limit:g}s", *pulse.command)
    pulse.wait_beating(1)
    owner = claim(agent)
    newcomer = agent.submit("true")
    wait_age(agent.wait_running(owner), 1)
    beats = pulse.beats()
    agent.kill()
    agent.start()
    wait_age(agent.wait_running(owner), limit)
    assert (agent.job(frozen)["state"], pulse.beats()) == ("suspended", beats)

    agent.cli("cancel", "--now", owner)
    attempt = agent.wait_ended(frozen)
    assert attempt["reason"] == "timeout" and len(pulse.beats()) > len(beats)
    assert attempt["suspended_seconds"] >= limit - 0.1
    assert attempt["ended"] - attempt["started"] - attempt["suspended_seconds"] > limit - 0.5
    assert agent.wait_ended(newcomer)["started"] >= attempt["ended"]


def test_a_frozen_task_is_killed_for_memory_that_cannot_be_paged_out(start_agent):
    agent = start_agent(f"[node]\ncpus = 4\nmemory = 4G\nswap = 0\n{queues()}")
    borrower = agent.submit("--mem", "2G", *FOREVER)
    agent.wait_running(borrower)
    advice = " ".join(agent.cli("doctor", check=False).stdout.split())
    assert "2G of swap would protect" in advice and "swap = 0" in advice
    claim(agent, 3.5)
    assert agent.job(borrower)["state"] == "suspended"
    agent.cli("wait", agent.submit("-q", "owner", "-c", 0.5, "--mem", "3G", "true"))
    assert reasons_of(agent, borrower)[0] == "reclaimed"
    assert "which kept" not in agent.cli("show", borrower).stdout
    assert metric(agent, "queue_kept_cpu_seconds_total") == 0


def test_a_users_resume_does_not_thaw_what_a_reclaim_has_frozen(start_agent):
    agent = start_agent(queues())
    borrower = agent.submit(*until_told(1))
    wait_holding(agent, borrower)
    owner = claim(agent)
    agent.cli("suspend", borrower)
    agent.cli("resume", borrower)
    assert agent.job(borrower)["state"] == "suspended"
    agent.cli("cancel", "--now", owner)
    agent.wait_state(borrower, "running")
    (agent.work / "go").touch()
    assert assert_unharmed(agent, borrower)["suspensions"] == 1


@pytest.mark.parametrize("options", ["", "--pty"])
def test_run_says_that_it_is_paused_and_why(start_agent, options):
    agent = start_agent(queues())
    with Shell(agent) as terminal:
        terminal.enter(f"run {options} sh -c 'echo at-$((1)); {until_exists('go')}; exit 3' "
                       "2>errors; echo status-$?")
        terminal.expect_next("at-1")
        owner = claim(agent)
        terminal.expect_next(f"Job 1 is paused, and keeps its work.*owner needs .* job {owner}")
        agent.restart()
        agent.cli("cancel", "--now", owner)
        terminal.expect_next("Job 1 goes on")
        (agent.work / "go").touch()
        terminal.expect_next("status-3")
        assert terminal.text().count("is paused") == 1


def test_ctrl_c_ends_a_paused_run(start_agent):
    agent = start_agent(queues())
    with Shell(agent) as terminal:
        terminal.enter("run sh -c 'echo at-$((1)); exec sleep 1000'")
        terminal.expect_next("at-1")
        claim(agent)
        terminal.expect_next("is paused")
        terminal.type("\x03")
        terminal.expect_next("ready>")
        terminal.enter("echo status-$?")
        terminal.expect_next(f"status-{128 + signal.SIGINT}")
    agent.wait_state(1, "cancelled")


@pytest.mark.crash
def test_a_crash_while_freezing_or_thawing_loses_nothing(start_agent):
    agent = start_agent(queues(), start=False)
    require_crash_points(agent)
    agent.start({"CAPSCHED_CRASH_AT": "node-suspension-recorded"})
    borrower = agent.submit(*until_told(1))
    wait_holding(agent, borrower)
    agent.popen("submit", "-q", "owner", "-c", 4, *shell(until_exists("done")))
    assert agent.wait_exit() == -signal.SIGKILL
    crash_at_each(agent, "node-freeze-begun")
    wait_until(lambda: [job["state"] for job in agent.json("jobs")] == ["suspended", "running"])
    agent.wait_running(borrower + 1)
    agent.kill()
    (agent.work / "done").touch()
    (agent.work / "go").touch()
    crash_at_each(agent, "node-suspension-recorded", "node-thaw-recorded")
    assert assert_unharmed(agent, borrower)["suspensions"] == 1


def test_a_task_that_the_last_release_has_frozen_goes_on(start_agent, programs, previous_programs):
    agent = start_agent(queues().replace("suspend-after = 0\n", ""), programs=previous_programs)
    borrower = agent.submit("--on-reclaim", "suspend", *until_told(1))
    wait_holding(agent, borrower)
    owner = claim(agent)
    agent.programs = programs
    agent.restart()
    assert agent.job(borrower)["state"] == "suspended"
    (agent.work / "go").touch()
    agent.cli("cancel", "--now", owner)
    assert assert_unharmed(agent, borrower)["suspensions"] == 1


def test_a_suspension_outlasts_a_change_of_leader(start_cluster):
    cluster = start_cluster(config(queues()), nodes=2)
    wait_all_active(cluster)
    leader, (node,) = leader_of(cluster), followers_of(cluster)
    node.cli("drain", leader.name)
    borrower = node.submit(*until_told(1))
    wait_holding(node, borrower)
    owner = claim(node, 1)
    kept_seconds = node.wait_running(borrower)["kept_seconds"]
    leader.stop()
    wait_until(lambda: leader_of(cluster, node) is node, "a new leader")
    assert node.job(borrower)["state"] == "suspended" and "keeps its" in why(node, borrower)
    (node.work / "go").touch()
    node.cli("cancel", "--now", owner)
    attempt = assert_unharmed(node, borrower)
    assert (attempt["suspensions"], attempt["kept_seconds"]) == (1, kept_seconds)
    assert "was suspended once" in node.output(borrower)
