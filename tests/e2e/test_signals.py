"""Signals to chosen processes of a task, the signal ahead of the time limit, and requeueing."""

import pytest

from borrowing import reasons_of
from harness import wait_until
from tasks import python, shell, until_exists, wait_for_lines

TWO_QUEUES = "[defaults]\nreclaim-within = 3s\ngrace = 2s\n[queue a]\n[queue b]\n"
LISTENER = """\
import os, signal, sys, time
def say(what): os.write(1, f"{sys.argv[1]} {what}\\n".encode())
for number in signal.SIGUSR1, signal.SIGUSR2:
    signal.signal(number, lambda number, _: say(signal.Signals(number).name))
say("ready")
while True: time.sleep(1000)
"""
# A script with a child in its process group, one outside it, and a step.
FAMILY = """\
#!/bin/sh
trap 'echo script SIGUSR1' USR1
trap 'echo script SIGUSR2' USR2
python3 -IS listener.py child &
setsid python3 -IS listener.py apart &
setsid capsched step python3 -IS listener.py step &
while :; do wait; done
"""


def start_family(agent, *options):
    (agent.work / "listener.py").write_text(LISTENER)
    (agent.work / "family").write_text(FAMILY)
    job = agent.submit(*options, "-o", "out", "./family", env=agent.slurm_path())
    wait_for_lines(agent.work / "out", 3)
    return job


def hearers(agent, name):
    lines = (agent.work / "out").read_text().splitlines()
    return sorted(line.split()[0] for line in lines if line.endswith(name))


def hearers_of_usr1(agent, job):
    """A second signal to all of them shows that each has dealt with the first."""
    agent.cli("signal", "--to", "all", "USR2", job)
    wait_until(lambda: len(hearers(agent, "USR2")) == 4, "all to have the second signal")
    return hearers(agent, "USR1")


@pytest.mark.parametrize("target, expected", [
    ("command", ["child", "script"]), ("script", ["script"]), ("steps", ["step"]),
    ("all", ["apart", "child", "script", "step"])])
def test_a_signal_reaches_its_target_alone(agent, target, expected):
    job = start_family(agent)
    agent.cli("signal", "--to", target, "USR1", job)
    assert hearers_of_usr1(agent, job) == expected


def test_a_signal_needs_a_running_task(agent):
    result = agent.cli("signal", "USR1", agent.submit("--hold", "true"), check=False)
    assert result.returncode == 1 and "has no running task" in result.stderr


def test_the_limit_signal_comes_once_and_through_a_restart(agent):
    job = start_family(agent, "-t", "1h", "--limit-signal", "USR1", "--limit-signal-before",
                       "3597s", "--limit-signal-to", "steps")
    agent.restart()
    wait_until(lambda: hearers(agent, "USR1"), "the limit signal")
    agent.restart()
    assert hearers_of_usr1(agent, job) == ["step"]


def test_a_limit_signal_that_is_due_at_the_start_leaves_time_to_set_a_handler(agent):
    job = agent.submit("-t", "3s", "--limit-signal", "USR1", *python(
        "begun = time.time()\nsignal.signal(signal.SIGUSR1, lambda *_: None)\nsignal.pause()\n"
        "print(time.time() - begun)"))
    assert agent.wait_ended(job)["exit_code"] == 0
    assert float(agent.output(job)) > 0


@pytest.mark.parametrize("clustered", [False, True])
def test_a_task_that_requeues_itself_runs_again_however_it_exits(agent, start_cluster, clustered):
    client = start_cluster("", nodes=2).node("node2") if clustered else agent
    job = client.submit("-a", "4", "--variable", "AGAIN=%r", *shell(
        'trap "" TERM; echo "${AGAIN-first}"; [ "$AGAIN" = 2 ] && exit\n'
        'capsched requeue || echo refused; exit ${AGAIN:-0}'), env=client.slurm_path())
    client.cli("wait", job)
    assert reasons_of(client, job) == ["requeued", "requeued", "exited"]
    told = [line for line in client.output(job).splitlines() if "requeued" not in line and line]
    assert told == ["first", "1", "2"]


def test_a_task_may_requeue_itself_when_its_time_is_up(agent):
    job = agent.submit("-t", "1s", *shell(
        '[ $CAPSCHED_ATTEMPT = 2 ] && exit\ntrap "capsched requeue; exit 1" TERM\n'
        "sleep 1000 & wait"), env=agent.slurm_path())
    agent.cli("wait", job)
    assert reasons_of(agent, job) == ["requeued", "exited"]


def test_a_requeue_outlasts_a_restart_and_a_cancel_wins(agent):
    stubborn = shell(f'trap "" TERM; echo up; {until_exists("go")}')
    held, cancelled = agent.submit(*stubborn), agent.submit(*stubborn)
    wait_until(lambda: agent.output(held) and agent.output(cancelled), "both to ignore TERM")
    agent.cli("requeue", "--hold", held, cancelled)
    agent.cli("cancel", cancelled)
    agent.restart()
    (agent.work / "go").touch()
    agent.wait_state(held, "held")
    agent.wait_state(cancelled, "cancelled")
    agent.cli("release", held)
    agent.cli("wait", held)
    assert reasons_of(agent, held) == ["requeued", "exited"]


def test_no_requeue_refuses_a_requeue_and_ends_a_reclaimed_task(start_agent):
    agent = start_agent(TWO_QUEUES)
    job = agent.submit("-q", "a", "-c", 4, "--no-requeue", "sleep", 1000)
    agent.wait_running(job)
    agent.restart()
    assert "never requeued" in agent.cli("requeue", job, check=False).stderr
    agent.cli("wait", agent.submit("-q", "b", "true"))
    agent.wait_state(job, "cancelled")
    assert reasons_of(agent, job) == ["reclaimed"]


def test_no_requeue_still_lets_a_reclaim_freeze_the_task(start_agent):
    agent = start_agent(TWO_QUEUES.replace("grace", "suspend-after = 0\ngrace"))
    job = agent.submit("-q", "a", "-c", 4, "--mem", "1G", "--no-requeue",
                       *shell(until_exists("go")))
    agent.wait_running(job)
    agent.cli("wait", agent.submit("-q", "b", "touch", "go"))
    assert agent.wait_ended(job)["suspensions"] == 1 and reasons_of(agent, job) == ["exited"]


def test_the_reclaim_signal_warns_of_a_reclaim_but_not_of_a_cancel(start_agent):
    agent = start_agent(TWO_QUEUES.replace("grace", "suspend-after = 0\ngrace"))
    job = agent.submit("-q", "a", "-c", 4, "--mem", "1G", "--reclaim-signal", "USR2", *shell(
        'for s in TERM USR2; do trap "echo $s; exit" $s; done; echo up; sleep 1000 & wait'))
    wait_until(lambda: agent.output(job), "its handlers")
    agent.cli("wait", agent.submit("-q", "b", "true"))
    wait_until(lambda: agent.output(job).split().count("up") == 2, "its second attempt")
    agent.cli("cancel", job)
    agent.wait_ended(job)
    assert [line for line in agent.output(job).splitlines() if line.isupper()] == ["USR2", "TERM"]
    assert reasons_of(agent, job) == ["reclaimed", "cancelled"]
