"""Attached jobs."""

import os
import signal
import socket
from pathlib import Path

import pytest

from harness import is_alive, wait_until
from terminal import Terminal


def wait_for_job(agent, job, state):
    wait_until(lambda: job in [each["id"] for each in agent.call("ListJobs")["jobs"]], "the job")
    agent.wait_state(job, state)


def knows_its_job(run):
    """It begins to read signals from a descriptor once the agent has answered."""
    return any("signalfd" in os.readlink(path) for path in Path(f"/proc/{run.pid}/fd").iterdir())


def test_streams_and_exit_status_are_the_tasks(agent):
    result = agent.cli("run", "sh", "-c", "cat; echo err >&2; exit 7", input="in\n", check=False)
    assert (result.returncode, result.stdout, result.stderr) == (7, "in\n", "err\n")
    assert agent.cli("run", "sh", "-c", "kill -9 $$", check=False).returncode == 137
    assert not list(agent.work.iterdir())


@pytest.mark.parametrize("closed", [0, 1, 2])
def test_a_closed_stream_does_not_become_the_socket(agent, closed):
    agent.cli("run", "sh", "-c", f"test -c /dev/fd/{closed}", preexec_fn=lambda: os.close(closed))


def test_a_missing_command_exits_127_and_a_refusal_125(agent):
    missing = agent.cli("run", "no-such-command", check=False)
    assert missing.returncode == 127 and "no-such-command" in missing.stderr
    assert agent.cli("run", "-q", "no-such-queue", "true", check=False).returncode == 125


def test_a_script_runs_in_place_with_its_options(agent):
    script = agent.work / "job.sh"
    script.write_text('#!/bin/sh\n#CAPSCHED -c 2 -o ignored\necho "$0" "$CAPSCHED_CPUS"\n')
    script.chmod(0o755)
    assert agent.cli("run", "./job.sh").stdout == "./job.sh 2\n"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert agent.cli("run", "./job.sh").stdout.endswith(" 2\n")


@pytest.mark.parametrize("name", ["INT", "TERM", "USR1"])
def test_signals_reach_the_task(agent, name):
    number = signal.Signals[f"SIG{name}"]
    run = agent.popen("run", "sh", "-c", f"trap 'exit 9' {name}; echo; while :; do sleep 0.1; done",
                      preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    run.stdout.readline()
    run.send_signal(number)
    assert run.wait() == 9


def test_a_signal_before_the_start_cancels_the_job(agent):
    blocker = agent.submit("-c", "4", "sleep", "600")
    run = agent.popen("run", "true")
    wait_for_job(agent, blocker + 1, "waiting")
    run.terminate()
    assert run.wait() == 128 + signal.SIGTERM
    job = agent.job(blocker + 1)
    assert (job["state"], job["tasks"][0]["attempts"]) == ("cancelled", [])


def test_a_signal_ends_a_run_whose_agent_is_stuck(offline):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(offline.socket))
        listener.listen()
        run = offline.popen("run", "true")
        with listener.accept()[0]:
            run.terminate()
            assert run.wait() == 128 + signal.SIGTERM


def test_the_task_stops_and_continues_with_its_caller(agent):
    def is_stopped(pid):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] == "T"

    run = agent.popen("run", "sh", "-c", "echo $$; exec sleep 600",
                      start_new_session=True,
                      preexec_fn=lambda: signal.signal(signal.SIGTSTP, signal.SIG_DFL))
    pid = int(run.stdout.readline())
    wait_until(lambda: knows_its_job(run), "the id")
    run.send_signal(signal.SIGTSTP)
    wait_until(lambda: is_stopped(pid) and is_stopped(run.pid), "both to stop")
    run.send_signal(signal.SIGCONT)
    wait_until(lambda: not is_stopped(pid), "the task to continue")


def test_the_job_ends_with_its_caller(agent):
    run = agent.popen("run", "sh", "-c", "echo $$; exec sleep 600")
    pid = int(run.stdout.readline())
    run.kill()
    agent.wait_state(1, "cancelled")
    assert not is_alive(pid)


def test_a_waiting_and_a_running_job_both_ride_through_a_restart(agent):
    running = agent.popen("run", "-c", "4", "sh", "-c", "echo ready; cat; exit 4", stdin=-1)
    running.stdout.readline()
    waiting = agent.popen("run", "echo", "second")
    wait_for_job(agent, 2, "waiting")
    agent.kill()
    agent.start()
    assert (running.communicate("first\n")[0], running.returncode) == ("first\n", 4)
    assert (waiting.communicate()[0], waiting.returncode) == ("second\n", 0)


def test_a_reclaim_exits_125_with_the_reason(start_agent):
    agent = start_agent("[defaults]\nreclaim-within = 0\n[queue owner]\n[queue default]\n")
    run = agent.popen("run", "-c", "4", "sh", "-c", "echo; exec sleep 600")
    run.stdout.readline()
    agent.submit("-q", "owner", "true")
    assert "reclaimed" in run.communicate()[1]
    assert run.returncode == 125


def test_ctrl_c_ends_run_as_it_ended_the_task_so_that_a_shells_loop_stops(agent):
    with Terminal(agent, "run", "sh", "-c", "echo ready; exec sleep 600") as terminal:
        terminal.expect("ready")
        wait_until(lambda: knows_its_job(terminal.process), "the id")
        terminal.type("\x03")
        assert terminal.finish() == -signal.SIGINT
    assert agent.wait_ended(1)["signal"] == signal.SIGINT


def test_pty_gives_a_shell_its_keys_its_size_and_its_status(agent):
    with Terminal(agent, "run", "--pty", "sh", columns=91, env={"PS1": "ready>"}) as terminal:
        terminal.expect("ready>")
        wait_until(lambda: terminal.modes() != terminal.first_modes, "raw mode")
        terminal.type("stty size\r")
        terminal.expect("24 91")
        terminal.type("until stty size | grep '30 120'; do sleep 0.05; done\r")
        terminal.resize(120, 30)
        terminal.expect("30 120\n")
        terminal.type("sh -c 'echo sleep$((1 + 1)); exec sleep 600'\r")
        terminal.expect("sleep2")
        terminal.type("\x03")
        terminal.expect(r"(?s)sleep2.*ready>")
        terminal.type("exit $(($? - 100))\r")
        assert terminal.finish() == 30
        assert terminal.modes() == terminal.first_modes


def test_pty_passes_on_the_end_of_piped_input_and_all_of_the_output(agent):
    result = agent.cli("run", "--pty", "sh", "-c", "test -t 0 && cat >got && seq 20000",
                       input="no newline")
    assert (agent.work / "got").read_text() == "no newline"
    assert result.stdout.endswith("\n19999\n20000\n")
