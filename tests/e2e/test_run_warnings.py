"""Whoever sits at a `run` sees that its task has been warned, why, and how long it has left."""

import select

import pytest

from harness import wait_until
from terminal import Shell, Terminal

QUEUES = "[queue owner]\n[queue default]\n"
CONFIG = f"[defaults]\nreclaim-within = 1min\ngrace = 1min\n{QUEUES}"
BRIEF = f"[defaults]\nreclaim-within = 4s\ngrace = 4s\n{QUEUES}"
LEFT = r"will be killed in (1min|5\ds)\."
STUBBORN = "trap '' TERM; echo at-$((1)); exec sleep 600"


def check_a_reclaim(agent):
    command = ("run", "-c", "4", "--pty", "bash", "--norc", "+o", "history")
    with Terminal(agent, *command, env={"PS1": "ready>"}) as terminal:
        terminal.expect("ready>")
        owner = agent.submit("-q", "owner", "true")
        terminal.expect(r"\n.capsched: Job 1 is being reclaimed, and will be killed in [1-4]s\. "
                        ".*queue owner needs")
        agent.call("Cancel", id=owner)
        terminal.expect("Job 1 is spared")
        terminal.type("exit 3\r")
        assert terminal.finish() == 3


def test_a_borrowed_shell_shows_its_warning_and_that_it_is_spared(start_agent):
    check_a_reclaim(start_agent(BRIEF))


def test_the_warning_comes_through_a_cluster(start_cluster):
    check_a_reclaim(start_cluster(BRIEF, nodes=1).node("node1"))


@pytest.mark.parametrize("options, command, warning", [
    ("-t 1s", None, f"has reached its time limit, and {LEFT}"),
    ("", ("cancel", 1), f"was cancelled, and {LEFT}"),
    ("", ("drain", "--timeout", "0"), f"is being stopped for a drain, and {LEFT}.*drained"),
])
def test_the_warning_is_on_the_terminal_once_wherever_the_streams_go(start_agent, options, command,
                                                                     warning):
    agent = start_agent(CONFIG)
    with Shell(agent) as shell:
        shell.enter(f"run {options} sh -c \"{STUBBORN}\" 2>errors")
        shell.expect_next("\nat-1")
        if command:
            agent.cli(*command)
        shell.expect_next(warning)
        agent.restart()
        agent.cli("cancel", "--now", 1)
        shell.expect_next("ready>")
        assert shell.text().count("capsched: Job") == 1


def test_without_a_terminal_the_warning_is_on_standard_error(start_agent):
    agent = start_agent(CONFIG)
    run = agent.popen("run", "sh", "-c", STUBBORN, start_new_session=True)
    run.stdout.readline()
    agent.cli("cancel", 1)
    wait_until(lambda: select.select([run.stderr], [], [], 0)[0], "the warning")
    assert "Job 1 was cancelled, and will be killed in" in run.stderr.readline()
